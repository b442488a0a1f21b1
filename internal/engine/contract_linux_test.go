package engine_test

import (
	"net/netip"
	"os"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/ringfab/ringfab/internal/engine"
	"github.com/ringfab/ringfab/internal/testenv"
	"github.com/ringfab/ringfab/op"
)

// The contract tests hold both engines to what engine.go promises. This file has
// the life of a socket, and its events.

func TestDialAndAccept(t *testing.T) {
	eachEngine(t, func(t *testing.T, r *rig) {
		ln, addr := r.listen()
		r.Accept(ln, 1)
		r.expectQuiet()
		source := netip.MustParseAddrPort("127.0.0.2:0")
		client := r.own(r.Dial(addr, source, engine.Tuning{}))
		check(t, r.await(client, engine.Connected).Err)
		accepted := r.await(ln, engine.Accepted)
		check(t, accepted.Err)
		server := r.own(r.Adopt(accepted.FD), nil)

		clientLocal, clientPeer := r.Addrs(client)
		serverLocal, serverPeer := r.Addrs(server)
		if clientLocal.Addr() != source.Addr() || clientPeer != addr || serverLocal != addr || serverPeer != clientLocal {
			t.Fatalf("%v to %v was accepted as %v to %v, at %v", clientLocal, clientPeer, serverPeer, serverLocal, addr)
		}
		wantResult(t, r.send(client, []byte("hello")), 5, true)
		r.ask(server, engine.Readable)
		r.expectText(server, "hello")
	})
}

// refusingAddr is bound but not listening, so no other program can take the port.
func refusingAddr(t *testing.T) netip.AddrPort {
	fd, err := unix.Socket(unix.AF_INET, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	check(t, err)
	t.Cleanup(func() { unix.Close(fd) })
	check(t, unix.Bind(fd, &unix.SockaddrInet4{Addr: anyPort.Addr().As4()}))
	name, err := unix.Getsockname(fd)
	check(t, err)
	return netip.AddrPortFrom(anyPort.Addr(), uint16(name.(*unix.SockaddrInet4).Port))
}

func TestRefusedDialFailsInItsEvent(t *testing.T) {
	eachEngine(t, func(t *testing.T, r *rig) {
		s := r.own(r.Dial(refusingAddr(t), netip.AddrPort{}, engine.Tuning{}))
		wantErr(t, r.await(s, engine.Connected).Err, op.ErrNoListener, syscall.ECONNREFUSED)
	})
}

func TestFailedCallsKeepNoDescriptor(t *testing.T) {
	eachEngine(t, func(t *testing.T, r *rig) {
		_, taken := r.listen()
		_, err := r.Listen(taken, engine.Tuning{})
		wantErr(t, err, syscall.EADDRINUSE)
		_, err = r.Dial(taken, taken, engine.Tuning{})
		wantErr(t, err, syscall.EADDRINUSE)
		_, err = r.Dial(netip.AddrPort{}, netip.AddrPort{}, engine.Tuning{})
		wantErr(t, err, op.ErrInvalid)

		notSocket, err := os.Open(os.DevNull)
		check(t, err)
		defer notSocket.Close()
		_, err = r.ListenFile(notSocket)
		wantErr(t, err, op.ErrInvalid)
	})
}

func TestListenerOutlivesItsOriginal(t *testing.T) {
	eachEngine(t, func(t *testing.T, r *rig) {
		ln, addr := r.listen()
		file, err := r.File(ln)
		check(t, err)
		r.CloseSocket(ln)
		heir := r.own(r.ListenFile(file))
		check(t, file.Close())
		p := dialPeer(t, addr)
		r.Discard(r.ask(heir, engine.Accepted).FD)
		p.expectEOF()
	})
}

func TestAcceptIsAnsweredOnce(t *testing.T) {
	eachEngine(t, func(t *testing.T, r *rig) {
		ln, addr := r.listen()
		for range 3 {
			dialPeer(t, addr)
		}
		for range 3 {
			r.expectQuiet()
			r.Discard(r.ask(ln, engine.Accepted).FD)
		}
		r.Accept(ln, 1)
		r.expectQuiet()
		dialPeer(t, addr)
		r.Discard(r.await(ln, engine.Accepted).FD)
	})
}

func TestAcceptTakesABatchWithinItsRoom(t *testing.T) {
	eachEngine(t, func(t *testing.T, r *rig) {
		ln, addr := r.listen()
		for range 5 {
			dialPeer(t, addr)
		}
		eventually(t, "all are in the queue", func() bool {
			info, err := unix.GetsockoptTCPInfo(ln.FD, unix.IPPROTO_TCP, unix.TCP_INFO)
			return err == nil && info.Unacked == 5
		})
		r.Accept(ln, 3)
		r.Accept(ln, 0)
		r.expectQuiet()
		for _, want := range []int{3, 2} {
			r.Accept(ln, 3)
			if r.pass(); len(r.events) != want {
				t.Fatalf("got the events %+v, want %d", r.events, want)
			}
			for range want {
				r.Discard(r.await(ln, engine.Accepted).FD)
			}
		}
	})
}

func TestArmGivesOneEvent(t *testing.T) {
	eachEngine(t, func(t *testing.T, r *rig) {
		s, p := r.connect()
		r.deliver(p, s, "a")
		for _, kind := range []engine.Kind{engine.Readable, engine.Writable} {
			for range 3 { // it stays ready, so each request is answered
				r.expectQuiet()
				r.ask(s, kind)
				r.deliver(p, s, "b")
			}
		}
	})
}

func TestReadableAgainAfterEachDrain(t *testing.T) {
	eachEngine(t, func(t *testing.T, r *rig) {
		s, p := r.connect()
		for _, spin := range []bool{false, true, false, true} {
			if spin {
				r.spinOn(s)
			}
			r.Arm(s, engine.Readable)
			p.write("after")
			r.await(s, engine.Readable)
			eventually(t, "the bytes arrive", func() bool { return r.Health(s).Unread > 0 })
			r.expectText(s, "after")

			r.deliver(p, s, "before")
			r.ask(s, engine.Readable)
			r.expectText(s, "before")
		}
	})
}

func TestPendingEventComesFromRun(t *testing.T) {
	eachEngine(t, func(t *testing.T, r *rig) {
		s, p := r.connect()
		r.deliver(p, s, "a")
		r.ask(s, engine.Readable)
		if r.Pending() {
			t.Fatal("work is pending with nothing armed")
		}
		// The kernel has no more news, so the engine must answer from what it knows.
		r.Arm(s, engine.Readable)
		if !r.Pending() {
			t.Fatal("no work is pending for a socket that is armed and known to be ready")
		}
		r.run()
		if _, found := r.claim(s, engine.Readable); !found || r.Pending() {
			t.Fatalf("after Run: event %t, Pending %t", found, r.Pending())
		}
	})
}

func TestBusyPollStillFindsEvents(t *testing.T) {
	eachEngine(t, func(t *testing.T, r *rig) {
		s, p := r.connect()
		r.Arm(s, engine.Readable)
		r.Poll(false)
		p.write("a")
		eventually(t, "a busy Poll gives the event", func() bool {
			r.events = append(r.events, r.Poll(false)...)
			_, found := r.claim(s, engine.Readable)
			return found
		})
	})
}

func TestWritableAfterAFullSocket(t *testing.T) {
	eachEngine(t, func(t *testing.T, r *rig) {
		s, p := r.connect()
		for range 2 {
			sent := r.fill(s)
			r.Arm(s, engine.Writable)
			p.expect(sent)
			check(t, r.await(s, engine.Writable).Err)
			wantResult(t, r.send(s, []byte("more")), 4, true)
			p.expect([]byte("more"))
		}
	})
}

func TestHungUp(t *testing.T) {
	for name, hangUp := range map[string]func(peer){"FIN": func(p peer) { p.Close() }, "RST": peer.reset} {
		t.Run(name, func(t *testing.T) {
			eachEngine(t, func(t *testing.T, r *rig) {
				s, p := r.connect()
				r.Arm(s, engine.HungUp)
				r.deliver(p, s, "unread")
				r.expectQuiet()
				hangUp(p)
				r.await(s, engine.HungUp)
				r.expectQuiet()
				r.ask(s, engine.HungUp)
			})
		})
	}
}

func TestCloseWriteLeavesTheOtherDirection(t *testing.T) {
	eachEngine(t, func(t *testing.T, r *rig) {
		s, p := r.connect()
		sent := r.fill(s)
		r.CloseWrite(s)
		p.expect(sent)
		p.expectEOF()
		r.deliver(p, s, "reply")
		r.expectText(s, "reply")
	})
}

func TestDetachedSocketMovesToAnotherEngine(t *testing.T) {
	for _, to := range engines {
		t.Run("to "+to.name, func(t *testing.T) {
			eachEngine(t, func(t *testing.T, r *rig) {
				other := newRig(t, to.open)
				s, p := r.connect()
				r.spinOn(s)
				r.Arm(s, engine.Readable)
				r.Arm(s, engine.HungUp)
				r.deliver(p, s, "kept")
				moved := other.own(other.Adopt(r.Detach(s)), nil)
				if s.Owner != nil {
					t.Fatal("a detached socket has an owner")
				}
				other.ask(moved, engine.Readable)
				other.expectText(moved, "kept")
				wantResult(t, other.send(moved, []byte("back")), 4, true)
				p.expect([]byte("back"))

				// With no shutdown, the peer sees the end only if the first engine kept no reference.
				check(t, unix.Close(other.Detach(moved)))
				p.expectEOF()
				r.expectQuiet()
			})
		})
	}
}

func TestDiscardAfterClose(t *testing.T) {
	for _, each := range engines {
		t.Run(each.name, func(t *testing.T) {
			testenv.CheckLeaks(t)
			e, err := each.open(engine.Options{})
			check(t, err)
			fd, p := (&rig{Engine: e, t: t}).accept()
			check(t, e.Close())
			e.Discard(fd)
			p.expectEOF()
		})
	}
}

func TestNoEventsAfterCloseSocket(t *testing.T) {
	eachEngine(t, func(t *testing.T, r *rig) {
		s, p := r.connect()
		r.deliver(p, s, "a")
		r.ask(s, engine.Readable)
		ln, addr := r.listen()
		dialPeer(t, addr)
		dialing := r.own(r.Dial(addr, netip.AddrPort{}, engine.Tuning{}))
		gone, goneAddr := r.listen()
		r.CloseSocket(gone)
		refused := r.own(r.Dial(goneAddr, netip.AddrPort{}, engine.Tuning{}))

		r.Accept(ln, 1)
		for _, kind := range []engine.Kind{engine.Readable, engine.Writable, engine.HungUp} {
			r.Arm(s, kind)
		}
		for _, closing := range []*engine.Socket{s, dialing, refused, ln} {
			if r.CloseSocket(closing); closing.Owner != nil {
				t.Fatal("a closed socket has an owner")
			}
		}
		// These reuse the descriptors' numbers, and must inherit no request.
		next, nextPeer := r.connect()
		r.deliver(nextPeer, next, "b")
		r.expectQuiet()
	})
}

func TestCloseSocketEndsInOrder(t *testing.T) {
	eachEngine(t, func(t *testing.T, r *rig) {
		s, p := r.connect()
		r.spinOn(s)
		sent := r.fill(s)
		r.CloseSocket(s)
		p.expect(sent)
		p.expectEOF()
	})
}

func TestHealth(t *testing.T) {
	eachEngine(t, func(t *testing.T, r *rig) {
		s, p := r.connect()
		r.ProbeEvery(s, time.Second)
		if h := r.Health(s); h.Unread+h.Unacked+h.Retransmits > 0 || h.Err != nil || h.Unanswered > 0 || h.RTT <= 0 {
			t.Fatalf("a new connection has the health %+v", h)
		}
		r.deliver(p, s, "12345")
		var sent []byte
		var h engine.Health
		eventually(t, "the peer's host takes no more", func() bool {
			sent = append(sent, r.fill(s)...)
			h = r.Health(s)
			return h.Unacked > 0
		})
		if h.Unread != 5 || h.Unacked > len(sent) || h.Err != nil {
			t.Fatalf("got %+v, want 5 bytes unread and some of %d unacknowledged", h, len(sent))
		}
		r.expectText(s, "12345")
		p.expect(sent)
		eventually(t, "nothing is outstanding", func() bool { return r.Health(s).Unacked+r.Health(s).Unread == 0 })

		p.reset()
		var err error
		eventually(t, "the reset shows", func() bool {
			err = r.Health(s).Err
			return err != nil
		})
		wantErr(t, err, op.ErrReset)
	})
}
