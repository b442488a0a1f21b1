// Package stream carries frames over TCP connections. A Stream gathers frames
// out and splits frames in; a Mux serves all of a domain's streams with one
// engine call per pass. The domain's lock guards both.
package stream

import (
	"cmp"
	"net/netip"
	"time"

	"github.com/ringfab/ringfab/internal/engine"
	"github.com/ringfab/ringfab/internal/wire"
	"github.com/ringfab/ringfab/internal/xfer"
	"github.com/ringfab/ringfab/op"
)

// Handler takes what a stream has before frames flow.
type Handler interface {
	Connected()
	// Handshake takes the peer's control message, whose data is only lent.
	Handshake(c *wire.Control)
	// Ended is its last call. The error is io.EOF if the peer closed.
	Ended(cause error)
}

// Framer takes and makes a stream's frames.
type Framer interface {
	// Begin and End enclose a frame's payload. An error ends the stream.
	Begin(h *wire.Header) (xfer.Verdict, error)
	End(h *wire.Header) error
	// Deliver may take a frame that has arrived whole, in place of those two.
	Deliver(h *wire.Header, payload []byte) bool
	// Pump queues frames while there is room, and reports whether more wait.
	Pump() bool
	// Sent says that nothing before a position is needed any more.
	Sent(position uint64)
	// SendFaulted says that the lent memory at a position cannot be read.
	SendFaulted(position uint64)
	// Released follows Ended, if the kernel still held memory from a zero-copy send.
	Released()
	// HungUp says that only so many more bytes will arrive, and none can leave.
	HungUp(unread int)
}

// Stream is one connection. It implements [xfer.Outlet].
type Stream struct {
	mux     *Mux
	socket  *engine.Socket
	handler Handler
	framer  Framer // nil until Start
	ended   bool

	hungUp bool
	fault  error // why the connection failed, if it is known

	outbound
	inbound

	peerTimeout time.Duration
	checkDue    time.Time // zero unless the mux watches it
	probing     bool
}

// Dial starts a stream that reports Connected, then the peer's Handshake.
func (m *Mux) Dial(peer, source netip.AddrPort, t engine.Tuning, h Handler) (*Stream, error) {
	socket, err := m.engine.Dial(peer, source, t)
	if err != nil {
		return nil, err
	}
	return m.newStream(socket, t, h), nil
}

// Greet starts a stream, on an accepted descriptor, that reports the peer's Handshake.
func (m *Mux) Greet(fd int, h Handler) *Stream {
	s := m.newStream(m.engine.Adopt(fd), engine.Tuning{}, h)
	s.wantRead()
	return s
}

// Adopt starts a stream on a descriptor from Detach.
func (m *Mux) Adopt(fd int, t engine.Tuning, h Handler) (*Stream, error) {
	s := m.newStream(m.engine.Adopt(fd), t, h)
	if err := m.engine.Tune(s.socket, t); err != nil {
		m.engine.CloseSocket(s.socket)
		return nil, err
	}
	s.phase = awaitingStart
	return s, nil
}

func (m *Mux) newStream(socket *engine.Socket, t engine.Tuning, h Handler) *Stream {
	s := &Stream{mux: m, socket: socket, handler: h, peerTimeout: t.PeerTimeout}
	s.zeroCopy = m.options.ZeroCopyFrom > 0
	socket.Owner = s
	return s
}

// Start lets frames flow, after the handshake.
func (s *Stream) Start(f Framer, landing *xfer.Landing, swap bool) {
	s.framer, s.landing, s.swap, s.phase = f, landing, swap, awaitingHeader
	s.wantRead()
}

// Addrs returns both ends' addresses.
func (s *Stream) Addrs() (local, peer netip.AddrPort) { return s.mux.engine.Addrs(s.socket) }

// Handle takes an event from the engine.
func (s *Stream) Handle(e engine.Event) {
	switch {
	case e.Kind == engine.Released:
		s.released(e.Copied)
	case s.ended:
	case e.Err != nil:
		s.End(e.Err)
	case e.Kind == engine.Readable:
		s.wantRead()
	case e.Kind == engine.Writable:
		s.blocked = false
		s.Wake()
	case e.Kind == engine.HungUp:
		s.hangUp(nil)
	case e.Kind == engine.Connected:
		s.wantRead()
		s.handler.Connected()
	}
}

// hangUp stops sending. What the peer sent before it went is still read.
func (s *Stream) hangUp(fault error) {
	s.fault = cmp.Or(s.fault, fault)
	if s.hungUp {
		return
	}
	health := s.mux.engine.Health(s.socket)
	s.hungUp, s.fault = true, cmp.Or(s.fault, health.Err)
	if s.framer != nil {
		s.framer.HungUp(len(s.backlog) + health.Unread)
	}
	s.Resume()
	s.wantRead()
}

// End closes the socket at once and tells the handler, unless it has ended already.
func (s *Stream) End(cause error) {
	if !s.ended {
		s.mux.engine.CloseSocket(s.socket)
		s.forget()
		if len(s.loans) > 0 {
			s.socket.Owner = s // for their notices
		}
		s.handler.Ended(cmp.Or(cause, op.ErrReset))
	}
}

// CutShort reports whether a frame, in either direction, has not got through.
func (s *Stream) CutShort() bool { return s.phase > awaitingHeader || s.sent < s.queued }

// Detach ends the stream in silence, and returns its open descriptor.
func (s *Stream) Detach() int {
	s.forget()
	return s.mux.engine.Detach(s.socket)
}

func (s *Stream) forget() {
	s.ended = true
	for i := range s.segments {
		s.mux.pool.Put(s.segments[i].pooled)
	}
	s.segments, s.tail = nil, nil
	// The backlog goes to the collector: a frame in it may be what ended the stream.
	s.backlog, s.backlogBuf = nil, nil
}
