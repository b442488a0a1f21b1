package fabric_test

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/ringfab/ringfab/cm"
	"github.com/ringfab/ringfab/fabric"
	"github.com/ringfab/ringfab/internal/engine"
	"github.com/ringfab/ringfab/internal/testlink"
	"github.com/ringfab/ringfab/internal/wire"
	"github.com/ringfab/ringfab/op"
)

// watchedEngine is a real engine that counts passes, and whose sockets' silence the test decides.
type watchedEngine struct {
	engine.Engine
	passes  atomic.Int64
	polled  bool          // and not yet run
	flushes atomic.Int64  // runs that send, other than the first of a pass
	queued  time.Duration // how long every client seems to have been silent
}

func watchEngine(kind fabric.Engine) *watchedEngine {
	open := engine.NewURing
	if kind == fabric.Epoll {
		open = engine.NewEpoll
	}
	return &watchedEngine{Engine: must(open(engine.Options{}))}
}

func (e *watchedEngine) Run(transfers []engine.Transfer) []engine.Event {
	if !e.polled && len(transfers) > 0 && transfers[0].Send {
		e.flushes.Add(1)
	}
	e.polled = false
	return e.Engine.Run(transfers)
}

func (e *watchedEngine) Poll(bool) []engine.Event {
	e.passes.Add(1)
	e.polled = true
	return e.Engine.Poll(true)
}

func (e *watchedEngine) Health(s *engine.Socket) engine.Health {
	h := e.Engine.Health(s)
	h.SinceData = e.queued
	return h
}

// door is a listener whose passes and time are the test's.
type door struct {
	*fabric.Listener
	t      *testing.T
	engine *watchedEngine
	clock  testlink.Clock
	domain *fabric.Domain
	eq     *fabric.EQ
}

func eachDoor(t *testing.T, listen fabric.ListenConfig, test func(t *testing.T, d *door)) {
	eachEngine(t, func(t *testing.T, config fabric.Config) {
		d := &door{t: t, engine: watchEngine(config.Engine)}
		d.domain = fabric.OpenSimulated(fabric.Config{ManualProgress: true}, d.engine, &d.clock)
		t.Cleanup(func() { check(t, d.domain.Close()) })
		d.eq = must(d.domain.NewEQ())
		listen.EQ = d.eq
		d.Listener = must(d.domain.Listen("127.0.0.1:0", listen))
		test(t, d)
	})
}

// knock returns clients that have said their piece, once they all are in the kernel's queue.
func (d *door) knock(n int, piece []byte) (clients []*rawPeer) {
	for range n {
		p := rawDial(d.t, d.Addr())
		p.say(piece)
		clients = append(clients, p)
	}
	return clients
}

// say returns once the other host has the bytes.
func (p *rawPeer) say(b []byte) {
	p.write(b)
	eventually(p.t, "the bytes are acknowledged", func() bool { return p.tcpInfo().Unacked == 0 })
}

func (p *rawPeer) tcpInfo() (info *unix.TCPInfo) {
	check(p.t, must(p.conn.SyscallConn()).Control(func(fd uintptr) {
		info = must(unix.GetsockoptTCPInfo(int(fd), unix.IPPROTO_TCP, unix.TCP_INFO))
	}))
	return info
}

// wait lets time pass, and returns the requests that have come.
func (d *door) wait(duration time.Duration) (requests []*fabric.Request) {
	events := make([]fabric.Event, 256)
	for range 16 {
		d.clock.Advance(duration)
		duration = 0
		d.domain.Progress()
	}
	for _, event := range events[:must(d.eq.Poll(events))] {
		requests = append(requests, event.Request)
	}
	return requests
}

func (d *door) expectRequests(within time.Duration, want int) (requests []*fabric.Request) {
	d.t.Helper()
	if requests = d.wait(within); len(requests) != want {
		d.t.Fatalf("%d requests came, want %d", len(requests), want)
	}
	return requests
}

func TestSlowClientsAreNotDroppedForNewcomers(t *testing.T) {
	eachDoor(t, fabric.ListenConfig{MaxHandshakes: 4}, func(t *testing.T, d *door) {
		clients := d.knock(12, nil)
		d.expectRequests(0, 0)
		d.expectRequests(1900*time.Millisecond, 0)
		for _, p := range clients {
			p.say(rawRequest(rawExtended))
		}
		d.expectRequests(time.Second, len(clients)) // the time is up, but they have spoken
	})
}

func TestAnOverdueClientIsDroppedOnlyForANewcomer(t *testing.T) {
	eachDoor(t, fabric.ListenConfig{MaxHandshakes: 2}, func(t *testing.T, d *door) {
		late := d.knock(2, nil)
		d.expectRequests(0, 0)
		d.expectRequests(10*time.Second, 0)
		d.knock(1, rawRequest(rawExtended))
		d.expectRequests(0, 1)
		late[0].expectHangUp()
		late[1].say(rawRequest(rawExtended))
		d.expectRequests(0, 1)
	})
}

func TestSilenceInTheKernelsQueueCounts(t *testing.T) {
	eachDoor(t, fabric.ListenConfig{MaxHandshakes: 4}, func(_ *testing.T, d *door) {
		d.engine.queued = 2 * time.Second
		d.knock(12, nil)
		d.knock(1, rawRequest(rawExtended))
		d.expectRequests(0, 1)
	})
}

func TestATrickleOfBytesKeepsNoClientOut(t *testing.T) {
	eachDoor(t, fabric.ListenConfig{MaxHandshakes: 1}, func(_ *testing.T, d *door) {
		request := rawRequest(rawExtended)
		stranger := d.knock(1, nil)[0]
		d.knock(1, request)
		for i := range 2 {
			stranger.say(request[i : i+1])
			d.expectRequests(0, 0)
			d.expectRequests(time.Second, i)
		}
	})
}

func TestRefusedClientsGiveWayFirstAndGetTheirNack(t *testing.T) {
	eachDoor(t, fabric.ListenConfig{MaxHandshakes: 3, Conn: cm.Options{Require: cm.Tagged}}, func(_ *testing.T, d *door) {
		slow := d.knock(1, nil)[0]
		refused := d.knock(8, rawRequest(rawStock))
		d.knock(1, rawRequest(rawExtended))
		d.expectRequests(0, 1)
		for _, p := range refused {
			p.expectControl(wire.Nack)
		}
		slow.say(rawRequest(rawExtended))
		d.expectRequests(0, 1)
	})
}

func TestManyClientsAreAcceptedInAPass(t *testing.T) {
	const clients = 100
	eachDoor(t, fabric.ListenConfig{}, func(t *testing.T, d *door) {
		d.knock(clients, rawRequest(rawExtended))
		events := make([]fabric.Event, clients)
		for got := 0; got < clients; {
			for _, event := range events[:must(d.eq.Poll(events))] {
				must(event.Request.Accept(bounded(t), nil, fabric.EndpointConfig{}))
				got++
			}
		}
		if passes := d.engine.passes.Load(); passes > 5 {
			t.Errorf("%d clients took %d passes", clients, passes)
		}
	})
}

func TestAnAnswerLeavesWithTheNextPassOfABusyDomain(t *testing.T) {
	eachEngine(t, func(t *testing.T, config fabric.Config) {
		watched := watchEngine(config.Engine)
		d := fabric.OpenOn(fabric.Config{Spin: patience}, watched) // whoever drives stays awake
		defer d.Close()
		ln := must(d.Listen("127.0.0.1:0", fabric.ListenConfig{}))
		p := rawDial(t, ln.Addr())
		p.write(rawRequest(rawExtended))
		request := must(ln.NextRequest(bounded(t)))
		before := watched.passes.Load()
		eventually(t, "somebody drives", func() bool { return watched.passes.Load() > before })
		must(request.Accept(bounded(t), nil, fabric.EndpointConfig{}))
		if p.expectControl(wire.Response); watched.flushes.Load() > 0 {
			t.Error("the answer had a trip to the kernel of its own")
		}
	})
}

func TestAcceptNoticesWithoutAPassThatTheClientHasGone(t *testing.T) {
	eachDoor(t, fabric.ListenConfig{}, func(t *testing.T, d *door) {
		for _, die := range rawDeaths {
			p := d.knock(1, rawRequest(rawExtended))[0]
			request := d.expectRequests(0, 1)[0]
			fd := socketTo(t, p.conn.LocalAddr().String())
			die(p)
			eventually(t, "the kernel knows", func() bool {
				return must(unix.GetsockoptTCPInfo(fd, unix.IPPROTO_TCP, unix.TCP_INFO)).State != unix.BPF_TCP_ESTABLISHED
			})
			wantErr(t, errOf(request.Accept(bounded(t), nil, fabric.EndpointConfig{})), op.ErrReset)
		}
	})
}

func TestAnRDMDropsNoneOfThousandsOfClients(t *testing.T) {
	if !inOwnProcess(t) {
		return
	}
	eachEngine(t, func(t *testing.T, config fabric.Config) {
		server := must(openDomain(t, config).OpenRDM("127.0.0.1:0", fabric.RDMConfig{}))
		client := newEnd(t, config)
		// Connected endpoints stand in for RDMs, which would hide a drop by dialling again.
		client.config.Data = (&wire.Greeting{Undialable: true, PID: 1}).Encode()
		dialAtOnce(t, client, server.Addr(), shortOr(300, 3000))
	})
}

// dialAtOnce fails unless every dial succeeds.
func dialAtOnce(t *testing.T, client *end, addr netip.AddrPort, dials int) {
	t.Helper()
	for range dials {
		must(client.domain.PostDial(addr, client.config))
	}
	for ctx, events := bounded(t), make([]fabric.Event, 256); dials > 0; {
		for _, event := range events[:must(client.eq.Wait(ctx, events))] {
			if dials--; event.Kind != fabric.EventConnected {
				t.Fatalf("a client got %v: %v", event.Kind, event.Err)
			}
		}
	}
}

func TestListenFileTakesAnMPTCPSocket(t *testing.T) {
	eachEngine(t, func(t *testing.T, config fabric.Config) {
		var listen net.ListenConfig
		listen.SetMultipathTCP(true)
		plain := must(listen.Listen(t.Context(), "tcp", "127.0.0.1:0"))
		file := must(plain.(*net.TCPListener).File())
		ln := must(openDomain(t, config).ListenFile(file, fabric.ListenConfig{Conn: cm.Options{SYNRetries: 2}}))
		check(t, errors.Join(plain.Close(), file.Close()))
		for _, multipath := range []bool{false, true} {
			var dialer net.Dialer
			dialer.SetMultipathTCP(multipath)
			p := newRawPeer(t, must(dialer.Dial("tcp", ln.Addr().String())))
			if multipath && !must(p.conn.MultipathTCP()) {
				t.Skip("this kernel has no MPTCP")
			}
			p.write(rawRequest(rawExtended))
			must(ln.Accept(bounded(t), fabric.EndpointConfig{}))
			p.expectControl(wire.Response)
			p.flush()
		}
	})
}

func TestASharedListenerInBlockingModeHoldsUpNothing(t *testing.T) {
	eachEngine(t, func(t *testing.T, config fabric.Config) {
		ctx, d := bounded(t), openDomain(t, config)
		ln := must(d.Listen("127.0.0.1:0", fabric.ListenConfig{}))
		file := must(ln.File())
		defer file.Close()
		// Only this would end an accept that waits, and let the test fail.
		defer context.AfterFunc(ctx, func() { _ = syscall.Shutdown(int(file.Fd()), syscall.SHUT_RDWR) })()
		for range 3 {
			check(t, syscall.SetNonblock(int(file.Fd()), false))
			rawDial(t, ln.Addr()).write(rawRequest(rawExtended))
			must(ln.NextRequest(ctx))
			check(t, ctx.Err())
		}
	})
}
