package fabric_test

import (
	"errors"
	"math"
	"net/netip"
	"testing"

	"github.com/ringfab/ringfab/cm"
	"github.com/ringfab/ringfab/fabric"
	"github.com/ringfab/ringfab/internal/testenv"
	"github.com/ringfab/ringfab/mr"
	"github.com/ringfab/ringfab/msg"
	"github.com/ringfab/ringfab/op"
	"github.com/ringfab/ringfab/rma"
)

func TestAReceiveTriggersTheSendOfWhatItGot(t *testing.T) {
	eachEngine(t, func(t *testing.T, config fabric.Config) {
		ctx, d := bounded(t), openDomain(t, config)
		first, last, arrivals := plainNode(t, config), plainNode(t, config), d.NewCounter()
		cq := must(d.NewCQ(fabric.CQConfig{}))
		relay := must(d.OpenRDM("127.0.0.1:0", fabric.RDMConfig{Queues: fabric.Queues{CQ: cq, Counters: fabric.Counters{Recv: arrivals}}}))
		next := must(relay.Insert(last.Addr()))
		sizes := []int{64, 300 << 10, 1}
		for i, size := range sizes {
			buf := make([]byte, size)
			check(t, relay.PostRecv(buf, 0))
			check(t, relay.Link(next).After(arrivals, uint64(i+1)).PostSendMsg(msg.Send{Bufs: [][]byte{buf}}))
		}
		for i, size := range sizes { // the relay's program does no more
			check(t, first.Send(ctx, must(first.Insert(relay.Addr())), pattern(size, uint64(i))))
			got := make([]byte, size)
			_, _, err := last.Recv(ctx, got)
			check(t, err)
			wantSame(t, got, pattern(size, uint64(i)))
		}
		expectAll(t, cq, 2*len(sizes))
	})
}

func TestTriggersFireByValueAndThenByPost(t *testing.T) {
	testenv.CheckLeaks(t)
	ctx, client, server := bounded(t), newEnd(t, fabric.Config{}), newEnd(t, fabric.Config{})
	counter := client.domain.NewCounter()
	client.config.Counters.Write = counter
	connectEnds(t, client, server)
	words, got := make([]uint64, 2), make([]uint64, 2)
	remote, injected := must(server.Register(mr.Bytes(words), anyAccess)).Remote(), []uint64{7}
	check(t, errors.Join(
		client.After(counter, 2).PostReadMsg(rma.Read{Bufs: [][]byte{mr.Bytes(got)}, Remotes: []mr.Remote{remote}, ID: 3}),
		client.After(counter, 1).PostWriteMsg(rma.Write{Bufs: [][]byte{mr.Bytes(injected)}, Remotes: []mr.Remote{remote}, Inject: true, ID: 1}),
		client.After(counter, 1).PostAtomic(rma.Atomic{Op: rma.Multiply, Operand: 6, Remote: slice(remote, 0, 8), ID: 2}),
	))
	injected[0] = 0
	wantErr(t, client.Write(ctx, []byte{1}, anyRemote), op.ErrBadKey)
	check(t, client.Flush(ctx))
	expectNone(t, client.cq) // a failure fires nothing

	counter.Add(1) // and the write's success fires the read
	expect(t, client.cq, op.Write, 1)
	expect(t, client.cq, op.Atomic, 2)
	if expect(t, client.cq, op.Read, 3); got[0] != 42 {
		t.Errorf("the word is %d", got[0])
	}
	check(t, client.After(counter, 2).PostSendMsg(msg.Send{ID: 4}))
	expect(t, client.cq, op.Send, 4)
	check(t, client.After(counter, 1000).PostSendMsg(msg.Send{ID: 5}))
	counter.Add(math.MaxUint64)
	expect(t, client.cq, op.Send, 5)
	check(t, counter.Wait(ctx, math.MaxUint64))
	wantErr(t, client.After(server.domain.NewCounter(), 1).PostSendMsg(msg.Send{}), op.ErrInvalid)
	wantErr(t, client.After(nil, 1).PostSendMsg(msg.Send{}), op.ErrInvalid)
}

func TestAPostThatIsNeverTriggeredEndsOnce(t *testing.T) {
	for name, tc := range map[string]struct {
		end  func(client, server *end) error
		want error
	}{
		"cancel":            {func(c, _ *end) error { c.Cancel(1); return nil }, op.ErrCanceled},
		"close":             {func(c, _ *end) error { return c.Close() }, op.ErrCanceled},
		"its domain closes": {func(c, _ *end) error { return c.domain.Close() }, op.ErrCanceled},
		"shutdown":          {func(c, _ *end) error { return c.Shutdown(bounded(t)) }, op.ErrShutdown},
		"peer's shutdown":   {func(_, s *end) error { return s.Shutdown(bounded(t)) }, op.ErrShutdown},
		"peer's drain":      {func(_, s *end) error { return s.Drain(bounded(t)) }, op.ErrDraining},
		"peer's death":      {func(_, s *end) error { return s.Close() }, op.ErrReset},
	} {
		t.Run(name, func(t *testing.T) {
			testenv.CheckLeaks(t)
			client, server := newPair(t, fabric.Config{})
			counter := client.domain.NewCounter()
			check(t, client.After(counter, 1).PostSendMsg(msg.Send{Bufs: [][]byte{{1}}, ID: 1, Silent: true}))
			check(t, tc.end(client, server))
			wantErr(t, nextCompletion(t, client.cq).Err, tc.want, op.ErrNotSent)
			counter.Add(1)
			expectNone(t, client.cq)
			if _, out := client.domain.Records(); out != 0 || server.Stats().HeldMessages != 0 {
				t.Errorf("%d records are out, and the peer has %+v", out, server.Stats())
			}
		})
	}
}

func TestATriggerKeepsAnRDMDiallingButNotFromShuttingDown(t *testing.T) {
	testenv.CheckLeaks(t)
	ctx, server := bounded(t), plainNode(t, fabric.Config{})
	client := newNode(t, fabric.Config{}, "127.0.0.1:0", fabric.RDMConfig{Conn: cm.Options{ConnectTimeout: -1}})
	addr, counter := server.Addr(), client.domain.NewCounter()
	check(t, server.Close())
	check(t, client.Link(must(client.Insert(addr))).After(counter, 1).PostSendMsg(msg.Send{ID: 1}))
	check(t, client.Link(must(client.Insert(netip.AddrPortFrom(netip.MustParseAddr("127.0.0.9"), addr.Port())))).After(counter, 2).PostSendMsg(msg.Send{ID: 2}))
	for syscalls := client.domain.Stats().Syscalls; client.domain.Stats().Syscalls < syscalls+50; {
		client.domain.Progress() // through a few attempts
	}
	server = newNode(t, fabric.Config{}, addr.String(), fabric.RDMConfig{})
	eventually(t, "it has connected", func() bool { return server.Stats().Connections == 1 })
	counter.Add(1)
	expect(t, client.cq, op.Send, 1)
	check(t, client.Shutdown(ctx))
	wantErr(t, nextCompletion(t, client.cq).Err, op.ErrShutdown, op.ErrNotSent)
}
