package fabric_test

import (
	"bytes"
	"context"
	"errors"
	"sync"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/ringfab/ringfab/fabric"
	"github.com/ringfab/ringfab/internal/wire"
	"github.com/ringfab/ringfab/mr"
	"github.com/ringfab/ringfab/msg"
	"github.com/ringfab/ringfab/op"
	"github.com/ringfab/ringfab/rma"
)

// reclaimedByte fills a buffer that its owner has back.
const reclaimedByte = 0xdb

func scribble(buf []byte) {
	if len(buf) > 0 {
		buf[0] = reclaimedByte
	}
	for n := 1; n < len(buf); n *= 2 {
		copy(buf[n:], buf[:n])
	}
}

func isScribbled(buf []byte) bool { return bytes.Count(buf, []byte{reclaimedByte}) == len(buf) }

// unmappable returns memory outside the heap. Once it is freed, any use of it is
// a crash in the library or an EFAULT in the kernel.
func unmappable(t testing.TB, n int) *mr.Buffer {
	buf := must(mr.Alloc(n))
	t.Cleanup(func() { buf.Free() })
	return buf
}

func TestEveryWayOutOfEveryPhaseReturnsTheBufferOnce(t *testing.T) {
	ways := map[string]func(*end) error{
		"cancel": func(e *end) error {
			if !e.Cancel(1) || e.Cancel(1) {
				return errors.New("want one Cancel to find the operation, and not a second")
			}
			return nil
		},
		"close":        func(e *end) error { return e.Close() },
		"domain close": func(e *end) error { return e.domain.Close() },
	}
	eachEngine(t, func(t *testing.T, config fabric.Config) {
		for _, phase := range stalledPhases {
			for name, takeBack := range ways {
				t.Run(phase.name+"/"+name, func(t *testing.T) {
					e, buf := newEnd(t, config), make([]byte, phase.size)
					p := connectRaw(t, e, rawExtended)
					phase.reach(t, e, p, buf)
					check(t, takeBack(e))
					select {
					case <-e.cq.Ready():
					default:
						t.Fatal("the call returned before the completion was ready")
					}
					phase.expectCutOff(t, e.cq, op.ErrCanceled)

					scribble(buf)
					_, _ = p.conn.Write(make([]byte, 64)) // more of its frame, unless the connection is gone
					_ = p.conn.CloseWrite()
					p.expectHangUp()
					expectNone(t, e.cq)
					if !isScribbled(buf) {
						t.Error("the buffer was written to after it came back")
					}
				})
			}
		}
	})
}

func TestBlockingCallLeavesAFrozenPeer(t *testing.T) {
	send := func(level op.Level) func(context.Context, *end, []byte) error {
		return func(ctx context.Context, e *end, buf []byte) error {
			return e.SendMsg(ctx, msg.Send{Bufs: [][]byte{buf[:100], buf[100:]}, Level: level})
		}
	}
	rows := []struct {
		name  string
		frame wire.Op
		call  func(ctx context.Context, e *end, buf []byte) error
		want  []error // none: it goes on from a copy, which is a Local success
	}{
		{"Local send", wire.Msg, send(op.Local), nil},
		{"Delivered send", wire.Msg, send(op.Delivered), []error{context.Canceled, op.ErrOutcomeUnknown}},
		{"write", wire.Write, func(ctx context.Context, e *end, buf []byte) error { return e.Write(ctx, buf, rawRemote) },
			[]error{context.Canceled, op.ErrOutcomeUnknown}},
	}
	eachEngine(t, func(t *testing.T, config fabric.Config) {
		for _, config.ManualProgress = range []bool{false, true} {
			for _, row := range rows {
				t.Run(row.name, func(t *testing.T) {
					e, buf, sent := newEnd(t, config), unmappable(t, stallSize), pattern(stallSize, 1)
					copy(buf.Bytes(), sent)
					p := connectRaw(t, e, rawExtended)
					ctx, cancel := context.WithCancel(bounded(t))
					returned := background(func() error { return row.call(ctx, e, buf.Bytes()) })
					p.expect(row.frame)
					cancel()
					if err := returned(); row.want == nil {
						check(t, err)
					} else {
						wantErr(t, err, row.want...)
					}
					check(t, buf.Free())

					// When the peer thaws, the frame is whole and the connection sound.
					received := background(func() error { _, err := e.Recv(bounded(t), nil); return err })
					if !bytes.Equal(p.read(stallSize), sent) {
						t.Error("the frame does not hold the bytes that were posted")
					}
					if row.want != nil {
						p.send(wire.Header{Op: wire.Ack}, nil)
					}
					p.send(wire.Header{Op: wire.Msg}, nil)
					check(t, received())
				})
			}
		}
	})
}

func TestTakingBackAFrameTooLargeToCopyAborts(t *testing.T) {
	eachEngine(t, func(t *testing.T, config fabric.Config) {
		e, buf := newEnd(t, config), unmappable(t, 128<<20)
		p, withinLimit := connectRaw(t, e, rawExtended), limitHeap(t, 8<<20)
		stallWrite(t, e, p, buf.Bytes())
		e.Cancel(1)
		wantErr(t, nextCompletion(t, e.cq).Err, op.ErrCanceled, op.ErrOutcomeUnknown)
		check(t, buf.Free())
		withinLimit()
		expectEvent(t, e.eq, fabric.EventShutdown)
		p.expectHangUp()
	})
}

// The kernel sends pinned memory in place, and holds it for as long as the peer does not read.
func TestPinnedBufferComesBackFromAFrozenPeer(t *testing.T) {
	ways := map[string]func(*end){
		"cancel":       func(e *end) { e.Cancel(1) },
		"close":        func(e *end) { e.Close() },
		"domain close": func(e *end) { e.domain.Close() },
	}
	eachEngine(t, func(t *testing.T, config fabric.Config) {
		for name, takeBack := range ways {
			t.Run(name, func(t *testing.T) {
				e, buf := newEnd(t, config), unmappable(t, stallSize).Bytes()
				must(e.domain.RegisterWith(buf, 0, mr.Options{Pin: true}))
				p := connectRaw(t, e, rawExtended)
				// A child process that is being started holds such a copy of each descriptor.
				held := must(unix.FcntlInt(uintptr(socketTo(t, e.PeerAddr().String())), unix.F_DUPFD_CLOEXEC, 0))
				stallWrite(t, e, p, buf)
				rescue := time.AfterFunc(patience/20, p.reset) // a hang here would hold the domain's lock
				takeBack(e)
				if check(t, unix.Close(held)); !rescue.Stop() {
					t.Fatal("the call waited for the peer")
				}
				wantErr(t, nextCompletion(t, e.cq).Err, op.ErrCanceled, op.ErrOutcomeUnknown)
				scribble(buf)
				var arrived bytes.Buffer
				_ = p.conn.CloseWrite()
				_, _ = arrived.ReadFrom(p.conn) // a reset ends it as well as a FIN
				if bytes.IndexByte(arrived.Bytes(), reclaimedByte) >= 0 {
					t.Error("bytes left the buffer after it came back")
				}
			})
		}
	})
}

func TestCanceledReadDiscardsTheRestOfItsResponse(t *testing.T) {
	const size = 1 << 18
	eachEngine(t, func(t *testing.T, config fabric.Config) {
		e, first, second := newEnd(t, config), unmappable(t, size), make([]byte, 8)
		p := connectRaw(t, e, rawExtended)
		stallHalfResponse(t, e, p, first.Bytes())
		check(t, e.PostReadMsg(rma.Read{Bufs: [][]byte{second}, Remotes: []mr.Remote{rawRemote}, ID: 2}))
		p.expect(wire.ReadRequest)
		e.Cancel(1)
		wantErr(t, nextCompletion(t, e.cq).Err, op.ErrCanceled)
		check(t, first.Free())
		p.write(make([]byte, size/2))
		p.send(wire.Header{Op: wire.ReadResponse, Payload: 8}, []byte("the next"))
		if expect(t, e.cq, op.Read, 2); string(second) != "the next" {
			t.Errorf("the next read got %q", second)
		}
	})
}

func TestHalfReceivedMessagePassesToTheNextReceive(t *testing.T) {
	const size = 1 << 18
	eachEngine(t, func(t *testing.T, config fabric.Config) {
		e, first, second, sent := newEnd(t, config), unmappable(t, size), make([]byte, size), pattern(size, 1)
		p := connectRaw(t, e, rawExtended)
		stallHalfMessage(t, e, p, first.Bytes())
		e.Cancel(1)
		wantErr(t, nextCompletion(t, e.cq).Err, op.ErrCanceled)
		check(t, first.Free())
		p.write(sent[size/2:])
		if n := must(e.Recv(bounded(t), second)); !bytes.Equal(second[:n], sent) {
			t.Error("the next receive did not get the message")
		}
	})
}

func TestCloseEndsEveryBlockedCall(t *testing.T) {
	eachEngine(t, func(t *testing.T, config fabric.Config) {
		for _, config.ManualProgress = range []bool{false, true} {
			e, ctx := newEnd(t, config), context.Background()
			connectRaw(t, e, rawExtended)
			ln := must(e.domain.Listen("127.0.0.1:0", fabric.ListenConfig{}))
			rdm := must(e.domain.OpenRDM("127.0.0.1:0", fabric.RDMConfig{}))
			shared, counter := must(e.domain.NewRecvQueue(fabric.RecvQueueConfig{})), e.domain.NewCounter()
			_, silent := rawListen(t)
			peer := must(rdm.Insert(silent))
			var calls sync.WaitGroup
			for name, call := range map[string]func() error{
				"Recv":           func() error { _, err := e.Recv(ctx, nil); return err },
				"Read":           func() error { return e.Read(ctx, nil, rawRemote) },
				"Flush":          func() error { return e.Flush(ctx) },
				"RDM.Send":       func() error { return rdm.Send(ctx, peer, nil) },
				"RDM.Recv":       func() error { _, _, err := rdm.Recv(ctx, nil); return err },
				"RecvQueue.Recv": func() error { _, err := shared.Recv(ctx, nil); return err },
				"Accept":         func() error { _, err := ln.Accept(ctx, fabric.EndpointConfig{}); return err },
				"Dial":           func() error { _, err := e.domain.Dial(ctx, silent.String(), fabric.EndpointConfig{}); return err },
				"CQ.Wait":        func() error { _, err := e.cq.Wait(ctx, make([]op.Completion, 1)); return err },
				"EQ.Wait":        func() error { _, err := e.eq.Wait(ctx, make([]fabric.Event, 1)); return err },
				"Counter.Wait":   func() error { return counter.Wait(ctx, 1) },
			} {
				calls.Go(func() {
					if err := call(); !errors.Is(err, op.ErrClosed) {
						t.Errorf("%s returned %v, want %q", name, err, op.ErrClosed)
					}
				})
			}
			eventually(t, "the transfers are pending", func() bool {
				s := e.domain.Stats()
				return s.SendsPending == 3 && s.RecvsPosted == 3
			})
			check(t, e.domain.Close())
			calls.Wait()
		}
	})
}
