package fabric_test

import (
	"bytes"
	"context"
	"errors"
	"runtime"
	"testing"
	"time"

	"github.com/ringfab/ringfab/fabric"
	"github.com/ringfab/ringfab/internal/testenv"
	"github.com/ringfab/ringfab/internal/wire"
	"github.com/ringfab/ringfab/msg"
	"github.com/ringfab/ringfab/op"
)

// rawRDMPeer connects to an RDM as a peer that reads nothing unless told to.
func rawRDMPeer(t *testing.T, n *node, features wire.Features) (*rawPeer, op.Peer) {
	p := rawDial(t, n.Addr())
	greeting := wire.Greeting{Version: wire.RDMRendezvous, Port: 1, PID: 1, Undialable: true}
	p.write((&wire.Control{Type: wire.Request, Features: features, Window: rawWindow, Data: greeting.Encode()}).Append(nil))
	p.expectControl(wire.Response)
	p.send(wire.Header{Op: wire.Msg}, nil)
	_, from, err := n.Recv(bounded(t), nil)
	check(t, err)
	return p, from
}

func TestShutdownReportsEverySendThatMayBeLost(t *testing.T) {
	canceled := func(m msg.Send) func(*testing.T, *node, op.Peer) {
		return func(t *testing.T, n *node, to op.Peer) {
			check(t, n.PostSendMsg(to, m))
			n.Cancel(0)
			expect(t, n.cq, op.Send, 0)
		}
	}
	sends := map[string]struct {
		features wire.Features
		send     func(*testing.T, *node, op.Peer)
	}{
		"fast":                   {rawExtended, func(t *testing.T, n *node, to op.Peer) { check(t, n.Send(bounded(t), to, nil)) }},
		"general":                {rawExtended, func(t *testing.T, n *node, to op.Peer) { check(t, n.Send(bounded(t), to, make([]byte, 10<<10))) }},
		"cancelled half way":     {rawExtended, canceled(msg.Send{Bufs: [][]byte{make([]byte, stallSize)}})},
		"announced to libfabric": {rawStock, canceled(msg.Send{Bufs: [][]byte{make([]byte, stallSize)}, Tagged: true})},
	}
	eachEngine(t, func(t *testing.T, config fabric.Config) {
		for name, row := range sends {
			for _, ending := range []string{"reset", "removed"} {
				t.Run(name+"/"+ending, func(t *testing.T) {
					rdmConfig := fabric.RDMConfig{RendezvousFrom: 1}
					rdmConfig.Conn.SendBuffer = rawSocketBuffer
					n := newNode(t, config, "127.0.0.1:0", rdmConfig)
					p, to := rawRDMPeer(t, n, row.features)
					if row.send(t, n, to); ending == "removed" {
						check(t, n.Remove(to))
					}
					p.reset()
					eventually(t, "the connection has ended", func() bool { return n.Stats().Connections == 0 })
					wantErr(t, n.Shutdown(bounded(t)), op.ErrOutcomeUnknown)
				})
			}
		}
	})
}

func TestFlushDoubtsWhatLibfabricHasNotAcked(t *testing.T) {
	eachEngine(t, func(t *testing.T, config fabric.Config) {
		n := newNode(t, config, "127.0.0.1:0", fabric.RDMConfig{Conn: asStock})
		other := newNode(t, config, "127.0.0.1:0", fabric.RDMConfig{})
		ctx, to := bounded(t), must(n.Insert(other.Addr()))
		check(t, n.Send(ctx, to, nil))
		_, _, err := other.Recv(ctx, nil)
		check(t, errors.Join(err, other.Shutdown(ctx)))
		eventually(t, "the connection has ended", func() bool { return n.Stats().Connections == 0 })
		newNode(t, config, other.Addr().String(), fabric.RDMConfig{})
		wantErr(t, n.Flush(ctx, to), op.ErrOutcomeUnknown)
		check(t, n.Flush(ctx, to))
	})
}

// Such a cause is what another endpoint's Context has.
func TestShutdownThatIsCutShortFailsWhateverItsCause(t *testing.T) {
	eachEngine(t, func(t *testing.T, config fabric.Config) {
		e := newEnd(t, config)
		connectRaw(t, e, rawExtended)
		ctx, cancel := context.WithCancelCause(bounded(t))
		if cancel(op.ErrShutdown); e.Shutdown(ctx) == nil {
			t.Error("Shutdown succeeded, although the peer never answered")
		}
	})
}

func TestAShutdownTowardsLibfabricNeedsNoResponseToACanceledRead(t *testing.T) {
	eachEngine(t, func(t *testing.T, config fabric.Config) {
		for _, cancel := range []bool{true, false} {
			e := newEnd(t, config)
			p := connectRaw(t, e, rawStock)
			check(t, e.PostRead(make([]byte, 100), rawRemote, 1))
			if p.expect(wire.ReadRequest); cancel {
				e.Cancel(1)
			}
			check(t, e.PostShutdown())
			p.send(wire.Header{Op: wire.ReadResponse, Payload: 100}, make([]byte, 50))
			p.hangUp()
			if err := e.Shutdown(bounded(t)); (err == nil) != cancel {
				t.Errorf("the read was cancelled: %t, and Shutdown says %v", cancel, err)
			}
		}
	})
}

func TestReceivesThatGiveUpTogetherLoseNothing(t *testing.T) {
	const count, size, maxHeld = 64, 100 << 10, 1 << 20
	eachEngine(t, func(t *testing.T, config fabric.Config) {
		config.ManualProgress = true
		client, server := newEnd(t, config), newEnd(t, config)
		server.config.Backlog = 64 << 10
		server.config.RecvQueue = must(server.domain.NewRecvQueue(fabric.RecvQueueConfig{CQ: server.cq, MaxHeld: maxHeld}))
		connectEnds(t, client, server)
		for i := range uint64(count) {
			check(t, client.PostSendMsg(tagged(i, pattern(size, i))))
		}
		client.domain.Progress()
		eventually(t, "all are announced", func() bool { server.domain.Progress(); return server.domain.Stats().HeldMessages == count })
		for i := range uint64(count) {
			check(t, server.PostRecvMsg(forTag(i, 0, i, make([]byte, size))))
		}
		for i := range uint64(count) {
			if server.Cancel(i); errors.Is(nextCompletion(t, server.cq).Err, op.ErrTruncated) {
				t.Fatalf("message %d is lost", i)
			}
		}
		ctx, stop := context.WithCancel(bounded(t))
		served := background(func() error { return client.domain.NewCounter().Wait(ctx, 1) })
		for i := uint64(count); i > 0; i-- {
			got := make([]byte, size)
			if must(server.RecvMsg(ctx, forTag(i-1, 0, 0, got))); !bytes.Equal(got, pattern(size, i-1)) {
				t.Fatalf("message %d is corrupt", i-1)
			}
			if held := server.domain.Stats().HeldBytes; held > 2*maxHeld {
				t.Fatalf("%d bytes are held", held)
			}
		}
		stop()
		wantErr(t, served(), context.Canceled)
	})
}

func TestReceiveThatKeepsGivingUpCopiesItsMessageOnce(t *testing.T) {
	const size, steps = 8 << 20, 32
	eachEngine(t, func(t *testing.T, config fabric.Config) {
		e := newEnd(t, config)
		p, sent, got := connectRaw(t, e, rawStock), pattern(size, 1), make([]byte, size)
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		p.send(wire.Header{Op: wire.Msg, Payload: size}, nil)
		for step := range steps {
			check(t, e.PostRecv(got, 1))
			if p.write(sent[step*size/steps:][:size/steps]); step < steps-1 {
				p.awaitTaken(e.domain)
				e.Cancel(1)
				wantErr(t, nextCompletion(t, e.cq).Err, op.ErrCanceled)
			}
		}
		expect(t, e.cq, op.Recv, 1)
		if runtime.ReadMemStats(&after); !bytes.Equal(got, sent) || after.TotalAlloc-before.TotalAlloc > 3*size {
			t.Errorf("the message is corrupt, or took %d bytes of memory", after.TotalAlloc-before.TotalAlloc)
		}
	})
}

// nosy is a context, and its cause, whose every method takes the domain's lock.
type nosy struct {
	context.Context
	domain *fabric.Domain
}

func (n nosy) Done() <-chan struct{} { n.domain.Stats(); return n.Context.Done() }
func (n nosy) Err() error            { n.domain.Stats(); return n.Context.Err() }
func (n nosy) Value(key any) any     { n.domain.Stats(); return n.Context.Value(key) }

type nosyError struct{ domain *fabric.Domain }

func (n nosyError) Error() string { n.domain.Stats(); return "nosy" }
func (n nosyError) Is(error) bool { n.domain.Stats(); return false }

func TestNoneOfTheProgramsCodeRunsUnderTheLock(t *testing.T) {
	calls := map[string]func(context.Context, *end) error{
		"Send":     func(ctx context.Context, e *end) error { return e.Send(ctx, make([]byte, announcedSize)) },
		"Recv":     func(ctx context.Context, e *end) error { _, err := e.Recv(ctx, nil); return err },
		"Read":     func(ctx context.Context, e *end) error { return e.Read(ctx, make([]byte, 8), rawRemote) },
		"Flush":    func(ctx context.Context, e *end) error { return e.Flush(ctx) },
		"Shutdown": func(ctx context.Context, e *end) error { return e.Shutdown(ctx) },
		"CQ.Wait": func(ctx context.Context, e *end) error {
			_, err := e.cq.Wait(ctx, make([]op.Completion, 1))
			return err
		},
		"EQ.Wait":      func(ctx context.Context, e *end) error { _, err := e.eq.Wait(ctx, make([]fabric.Event, 1)); return err },
		"Counter.Wait": func(ctx context.Context, e *end) error { return e.domain.NewCounter().Wait(ctx, 1) },
	}
	for name, call := range calls {
		t.Run(name, func(t *testing.T) {
			testenv.CheckLeaks(t)
			e := newEnd(t, fabric.Config{})
			connectRaw(t, e, rawExtended)
			cause := nosyError{e.domain}
			ctx, cancel := context.WithTimeoutCause(context.Background(), 2*time.Millisecond, cause)
			defer cancel()
			wantErr(t, call(nosy{ctx, e.domain}, e), cause)
		})
	}
}
