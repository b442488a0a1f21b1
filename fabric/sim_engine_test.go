package fabric_test

import (
	"net/netip"
	"os"
	"slices"
	"time"

	"github.com/ringfab/ringfab/internal/engine"
	"github.com/ringfab/ringfab/op"
)

// simEngine is one domain's engine.Engine on a simNetwork.
type simEngine struct {
	notices []engine.Event // of loans that are over already
	network *simNetwork
	device  *simDevice
	handles []*simHandle
	closing []*simHandle // closed, but the kernel still holds their loans
	out, in []byte
	runs    uint64
	sleep   func() // what happens while a blocking call sleeps
}

// simHandle is an open socket, with the events that its owner has asked for.
type simHandle struct {
	*simSocket
	public *engine.Socket
	armed  [engine.Released]bool
}

func (e *simEngine) find(s *engine.Socket) *simHandle {
	for _, h := range e.handles {
		if h.public == s {
			return h
		}
	}
	panic("the library used a socket that it had closed or detached")
}

func (e *simEngine) Adopt(fd int) *engine.Socket {
	h := &simHandle{simSocket: e.network.sockets[fd], public: &engine.Socket{FD: fd}}
	e.handles = append(e.handles, h)
	return h.public
}

func (e *simEngine) Dial(peer, source netip.AddrPort, _ engine.Tuning) (*engine.Socket, error) {
	client, err := e.network.connect(peer, source.Addr())
	if err != nil {
		return nil, err
	}
	s := e.Adopt(client.fd)
	e.Arm(s, engine.Connected)
	return s, nil
}

func (e *simEngine) Listen(addr netip.AddrPort, _ engine.Tuning) (*engine.Socket, error) {
	s := e.network.newSocket(addr, netip.AddrPort{})
	s.listening = true
	return e.Adopt(s.fd), nil
}

func (e *simEngine) Detach(s *engine.Socket) int {
	h := e.find(s)
	e.handles = slices.DeleteFunc(e.handles, func(other *simHandle) bool { return other == h })
	s.FD, s.Owner = -1, nil
	return h.fd
}

func (e *simEngine) CloseSocket(s *engine.Socket) {
	if h := e.find(s); len(h.loans) > 0 {
		e.closing = append(e.closing, h)
	}
	e.Discard(e.Detach(s))
}

func (e *simEngine) Discard(fd int)                         { e.network.close(e.network.sockets[fd]) }
func (e *simEngine) CloseWrite(s *engine.Socket)            { e.find(s).sentFIN = true }
func (e *simEngine) Arm(s *engine.Socket, kind engine.Kind) { e.find(s).armed[kind] = true }
func (e *simEngine) Accept(s *engine.Socket, room int)      { e.find(s).armed[engine.Accepted] = room > 0 }

func (e *simEngine) Addrs(s *engine.Socket) (local, peer netip.AddrPort) {
	h := e.find(s)
	return h.local, h.peer
}

func (e *simEngine) Health(s *engine.Socket) engine.Health {
	h := e.find(s)
	health := engine.Health{Unread: h.arrived.Len(), Unacked: h.flyingBytes, HungUp: h.gotFIN}
	if e.network.sinceData != nil {
		health.SinceData = e.network.sinceData()
	}
	if h.reset {
		health.Err = errSimReset
	}
	return health
}

func (e *simEngine) SetLowWater(s *engine.Socket, bytes int) { e.find(s).lowWater = bytes }
func (e *simEngine) Unacked(s *engine.Socket) int            { return e.find(s).flyingBytes }

func (e *simEngine) Run(transfers []engine.Transfer) []engine.Event {
	e.runs++
	if len(transfers) > engine.MaxBatch {
		e.network.misused("%d transfers in one Run", len(transfers))
	}
	for i := range transfers {
		e.transfer(&transfers[i])
	}
	e.network.tick()
	events := e.notices
	e.notices = nil
	for _, h := range e.closing {
		for len(h.loans) > 0 && !e.network.delays() {
			e.network.release(h.simSocket)
			events = append(events, engine.Event{Socket: h.public, Kind: engine.Released})
		}
	}
	e.closing = slices.DeleteFunc(e.closing, func(h *simHandle) bool { return len(h.loans) == 0 })
	for _, h := range e.handles {
		events = e.appendEvents(events, h)
	}
	e.network.moves += len(events)
	return events
}

// Poll sometimes reports what would otherwise wait for the next Run.
func (e *simEngine) Poll(bool) []engine.Event {
	if e.network.random.IntN(4) > 0 {
		return nil
	}
	return e.Run(nil)
}

func (e *simEngine) transfer(t *engine.Transfer) {
	n, s, bufs := e.network, e.find(t.Socket).simSocket, t.Bufs
	if t.Piped > 0 {
		bufs = append(bufs, e.device.Piped(int(t.Pipe), t.Piped))
		defer func() { e.device.Unpipe(int(t.Pipe), t.N) }()
	}
	if len(bufs) == 0 || len(bufs) > engine.MaxBufs || (t.ZeroCopy && len(bufs) > 1) ||
		slices.ContainsFunc(bufs, func(p []byte) bool { return len(p) == 0 }) {
		n.misused("a malformed transfer, of %d bytes in %d buffers", simTotal(bufs), len(bufs))
		return
	}
	bufs = bufs[:n.shorten(len(bufs))]
	if t.Send {
		t.N, t.Err = n.send(s, bufs, t.ZeroCopy)
	} else {
		t.N, t.Err = n.receive(s, bufs)
	}
	t.Full, t.Lent = t.N == simTotal(bufs), t.ZeroCopy && t.Err == nil
	if t.Lent && t.N == 0 { // the kernel gives notice of these too, at once
		e.notices = append(e.notices, engine.Event{Socket: t.Socket, Kind: engine.Released, Copied: true})
	}
	n.moves += t.N
}

func (e *simEngine) appendEvents(events []engine.Event, h *simHandle) []engine.Event {
	n := e.network
	for h.mayRelease() && !n.delays() {
		n.release(h.simSocket)
		events = append(events, engine.Event{Socket: h.public, Kind: engine.Released, Copied: n.CopiesLoans})
	}
	spurious := !n.calm && n.random.IntN(32) == 0
	ready := [...]bool{
		engine.Readable:  h.arrived.Len() >= max(h.lowWater, 1) || h.hungUp() || spurious,
		engine.Writable:  h.flyingBytes < n.SocketBuffer || spurious,
		engine.HungUp:    h.hungUp(),
		engine.Connected: true,
		engine.Accepted:  len(h.unaccepted) > 0,
	}
	for kind := range engine.Released {
		if !h.armed[kind] || !ready[kind] || n.delays() {
			continue
		}
		h.armed[kind] = false
		event := engine.Event{Socket: h.public, Kind: kind}
		if kind == engine.Accepted {
			event.FD, h.unaccepted = h.unaccepted[0].fd, h.unaccepted[1:]
		}
		events = append(events, event)
	}
	return events
}

func (e *simEngine) Close() error {
	if len(e.handles) > 0 || len(e.closing) > 0 {
		e.network.misused("the engine was closed with %d sockets open and %d lending", len(e.handles), len(e.closing))
	}
	return nil
}

func (e *simEngine) Sleep() {
	if e.sleep == nil {
		panic("a domain slept although no call blocks")
	}
	e.sleep()
}

// Pending keeps a call that waits for loans from sleeping.
func (e *simEngine) Pending() bool { return len(e.closing) > 0 }

func (e *simEngine) Staging() (out, in []byte) { return e.out, e.in }
func (e *simEngine) RecordStaging() []byte     { return make([]byte, engine.RecordStagingSize) }
func (e *simEngine) Syscalls() uint64          { return e.runs }

func (*simEngine) ListenFile(*os.File) (*engine.Socket, error) { return nil, op.ErrUnsupported }
func (*simEngine) File(*engine.Socket) (*os.File, error)       { return nil, op.ErrUnsupported }
func (*simEngine) Tune(*engine.Socket, engine.Tuning) error    { return nil }
func (*simEngine) ProbeEvery(*engine.Socket, time.Duration)    {}
func (*simEngine) ExpectBulk(*engine.Socket)                   {}
func (*simEngine) LimitUnsent(*engine.Socket, int)             {}
func (*simEngine) Pace(*engine.Socket, uint32) uint32          { return 0 }
func (*simEngine) Unpace(*engine.Socket, uint32)               {}
func (*simEngine) YieldToNetpoller()                           {}
func (*simEngine) PrepareSleep()                               {}
func (*simEngine) Wake()                                       {}
func (*simEngine) Pin([]byte) (unpin func())                   { return func() {} }
func (*simEngine) CanLend([]byte) bool                         { return true }
func (*simEngine) Features() []engine.Feature                  { return nil }
