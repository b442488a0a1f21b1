package fabric_test

import (
	"errors"
	"net/netip"
	"testing"

	"github.com/ringfab/ringfab/fabric"
	"github.com/ringfab/ringfab/internal/testenv"
	"github.com/ringfab/ringfab/mr"
	"github.com/ringfab/ringfab/msg"
	"github.com/ringfab/ringfab/op"
	"github.com/ringfab/ringfab/rma"
)

func errOf[T any](_ T, err error) error { return err }

func TestBadArgumentsAreRefused(t *testing.T) {
	testenv.CheckLeaks(t)
	e, other := newPair(t, fabric.Config{})
	ctx, d, one, five := bounded(t), e.domain, [][]byte{{1}}, make([][]byte, 5)
	dial := func(q fabric.Queues) error {
		return errOf(d.Dial(ctx, "127.0.0.1:1", fabric.EndpointConfig{Queues: q}))
	}
	rdm := must(d.OpenRDM("127.0.0.1:0", fabric.RDMConfig{}))
	for name, err := range map[string]error{
		"five buffers":             e.PostSendMsg(msg.Send{Bufs: five}),
		"five receive buffers":     e.PostRecvMsg(msg.Recv{Bufs: five}),
		"five ranges":              e.PostReadMsg(rma.Read{Remotes: make([]mr.Remote, 5)}),
		"a range too short":        e.PostWrite([]byte{1, 2}, mr.Remote{Len: 1}, 0),
		"no range":                 e.ReadMsg(ctx, rma.Read{Bufs: one}),
		"an unknown level":         e.PostSendMsg(msg.Send{Level: 9}),
		"a large inject":           e.PostSendMsg(msg.Send{Bufs: [][]byte{make([]byte, msg.MaxInject+1)}, Inject: true}),
		"Tag without Tagged":       e.PostSendMsg(msg.Send{Tag: 1}),
		"Ignore without Tagged":    e.PostRecvMsg(msg.Recv{Ignore: 1}),
		"Data without HasData":     e.PostWriteMsg(rma.Write{Data: 1}),
		"a blocking multi-receive": errOf(e.RecvMsg(ctx, msg.Recv{Bufs: one, Multi: true})),
		"a negative MinFree":       e.PostRecvMsg(msg.Recv{Bufs: one, Multi: true, MinFree: -1}),
		"an atomic of 2 bytes":     e.PostAtomic(rma.Atomic{Op: rma.Add, Remote: mr.Remote{Len: 2}}),
		"no atomic operation":      e.PostAtomic(rma.Atomic{Remote: mr.Remote{Len: 8}}),
		"a post without a CQ":      rdm.PostRecv(nil, 0),
		"a wait without room":      errOf(e.cq.Wait(ctx, nil)),
		"unknown rights":           errOf(d.Register(nil, 0x80)),
		"Key without UseKey":       errOf(d.RegisterWith(nil, 0, mr.Options{Key: 1})),
		"a negative CQ":            errOf(d.NewCQ(fabric.CQConfig{Size: -1})),
		"a tiny shared queue":      errOf(d.NewRecvQueue(fabric.RecvQueueConfig{MaxHeld: 1})),
		"another domain's CQ":      dial(fabric.Queues{CQ: other.cq}),
		"another domain's counter": dial(fabric.Queues{Counters: fabric.Counters{Send: other.domain.NewCounter()}}),
		"a tiny backlog":           dial(fabric.Queues{Backlog: 1}),
		"PostDial without an EQ":   errOf(d.PostDial(e.PeerAddr(), fabric.EndpointConfig{})),
		"a wildcard as a peer":     errOf(rdm.Insert(netip.MustParseAddrPort("0.0.0.0:1"))),
		"a backward port range":    errOf(d.Listen("127.0.0.1:9", fabric.ListenConfig{LastPort: 8})),
		"no file":                  errOf(d.ListenFile(nil, fabric.ListenConfig{})),
		"an unknown engine":        errOf(fabric.Open(fabric.Config{Engine: 9})),
	} {
		if !errors.Is(err, op.ErrInvalid) {
			t.Errorf("%s: got %v", name, err)
		}
	}
	expectNone(t, e.cq)
	check(t, e.Flush(ctx))
}

func TestEverythingIsRefusedAfterTheDomainCloses(t *testing.T) {
	eachEngine(t, func(t *testing.T, config fabric.Config) {
		e, _ := newPair(t, config)
		ctx, d := bounded(t), e.domain
		ln, rdm := must(d.Listen("127.0.0.1:0", fabric.ListenConfig{})), must(d.OpenRDM("127.0.0.1:0", fabric.RDMConfig{}))
		queue, region := must(d.NewRecvQueue(fabric.RecvQueueConfig{})), must(d.RegisterWith(make([]byte, 1), 0, mr.Options{Pin: true}))
		peer := must(rdm.Insert(ln.Addr()))
		check(t, e.PostRecv(nil, 1))
		check(t, d.Close())
		wantErr(t, nextCompletion(t, e.cq).Err, op.ErrCanceled)
		for i, err := range []error{
			e.Send(ctx, nil), errOf(e.Recv(ctx, nil)), e.Flush(ctx), e.Shutdown(ctx), e.Confirm(), e.WaitSendSpace(ctx),
			errOf(e.cq.Poll(nil)), errOf(e.cq.Wait(ctx, make([]op.Completion, 1))), errOf(e.eq.Wait(ctx, make([]fabric.Event, 1))),
			errOf(ln.Accept(ctx, e.config)), errOf(ln.File()), errOf(queue.Recv(ctx, nil)),
			rdm.Send(ctx, peer, nil), errOf(rdm.RecvMsg(ctx, msg.Recv{From: peer})), errOf(rdm.Insert(ln.Addr())), rdm.Shutdown(ctx),
			errOf(d.NewCQ(fabric.CQConfig{})), errOf(d.Register(nil, 0)), errOf(d.Dial(ctx, "127.0.0.1:1", fabric.EndpointConfig{})),
		} {
			if !errors.Is(err, op.ErrClosed) {
				t.Errorf("call %d: got %v", i, err)
			}
		}
		d.Progress()
		<-e.cq.Ready()
		check(t, errors.Join(e.Close(), ln.Close(), rdm.Close(), queue.Close(), region.Close(), e.cq.Close(), e.eq.Close()))
		if s := d.Stats(); s.Connections != 0 || d.Info().Engine != config.Engine {
			t.Errorf("a closed domain has %+v", s)
		}
	})
}
