// Package stream carries frames over TCP connections. A Stream gathers frames
// out and splits frames in; a Mux serves all of a domain's streams with one
// engine call per round. The domain's lock guards both.
package stream

import (
	"cmp"
	"errors"
	"io"
	"net/netip"
	"os"
	"time"

	"github.com/ringfab/ringfab/internal/engine"
	"github.com/ringfab/ringfab/internal/life"
	"github.com/ringfab/ringfab/internal/mem"
	"github.com/ringfab/ringfab/internal/progress"
	"github.com/ringfab/ringfab/internal/record"
	"github.com/ringfab/ringfab/internal/wire"
	"github.com/ringfab/ringfab/op"
)

// lastBytes allows for a few lost packets, or for a slow disk.
const lastBytes = 2 * time.Second

// Handler takes what a stream has before frames flow.
type Handler interface {
	Connected()
	// Handshake takes the peer's control message, whose data is only lent.
	Handshake(c *wire.Control)
	// Ended is its last call.
	Ended(end End)
}

// End is how a stream has ended.
type End struct {
	// Cause is io.EOF if the peer closed.
	Cause error
	// Aborted says that Cause is what was given to Abort, or a failure of TLS, and needs no explaining.
	Aborted bool
	// CutShort says that a frame, in either direction, has not got through the socket.
	CutShort bool
	// InResponse says that the only such frame is a read's response that was arriving.
	InResponse bool
	// Unacked says that the peer closed before its host had taken all of our bytes, or left some unread.
	Unacked bool
}

// Detached is an open connection that belongs to no mux.
type Detached struct {
	fd      int
	channel *record.Channel // nil without TLS
	custom  bool
}

// state is how far a stream is towards its end. It only moves forward.
type state uint8

const (
	open      state = iota
	finishing       // FIN follows the last byte
	finished        // FIN is out
	hungUp          // nothing can leave, but what the peer sent is still read
	ended
)

// Framer takes and makes a stream's frames.
type Framer interface {
	// BeginFrame and EndFrame enclose a frame's payload. An error ends the stream.
	BeginFrame(h *wire.Header) (wire.Verdict, error)
	EndFrame(h *wire.Header) error
	// RecvFast may take a frame that has arrived whole, in place of those two.
	RecvFast(h *wire.Header, payload []byte) bool
	// RecvRun may take the small messages at the start of p, and returns how many bytes they have.
	RecvRun(p []byte) int
	// Pump queues frames while there is room, and reports whether more wait.
	Pump() bool
	// Sent says that nothing before a position is needed any more.
	Sent(position uint64)
	// SendFaulted says that the memory referred to at a position cannot be read.
	SendFaulted(position uint64)
	// Released follows Ended, if the kernel still held memory from a zero-copy send.
	Released()
	// HangUp says that only so many more bytes will arrive, and none can leave.
	HangUp(unread int)
	// Probe queues a frame that has no effect, so that the peer's host must answer.
	Probe()
	// CarriesBulk comes once, with the first large payload in either direction.
	CarriesBulk()
}

// Stream is one connection.
type Stream struct {
	mux     *Mux
	socket  *engine.Socket
	handler Handler
	framer  Framer // nil until Start
	state   state
	fault   error  // why the connection failed, if it is known
	rails   *rails // nil until it has one
	load    load
	grace   progress.Timer

	outbound
	inbound
	liveness
}

// Dial starts a stream that reports Connected, then the peer's Handshake.
func (m *Mux) Dial(peer, source netip.AddrPort, t engine.Tuning, h Handler) (*Stream, error) {
	socket, err := m.engine.Dial(peer, source, t)
	if err != nil {
		return nil, err
	}
	return m.newStream(socket, t, h), nil
}

// DialOver is Dial for the connection that has won a Race.
func (m *Mux) DialOver(won Detached, t engine.Tuning, h Handler) *Stream {
	s := m.newStream(m.adopt(won), t, h)
	m.engine.Arm(s.socket, engine.Connected)
	return s
}

// Greet starts a stream, on the descriptor of an Accepted event, that reports the peer's Handshake.
func (m *Mux) Greet(accepted engine.Event, h Handler) *Stream {
	s := m.newStream(m.adopt(Detached{fd: accepted.FD, custom: accepted.Socket.Custom}), engine.Tuning{}, h)
	s.wantRead()
	return s
}

// Adopt starts a stream on a connection from Detach.
func (m *Mux) Adopt(d Detached, t engine.Tuning, h Handler) (*Stream, error) {
	s := m.newStream(m.adopt(d), t, h)
	if err := m.engine.Tune(s.socket, t); err != nil {
		m.engine.CloseSocket(s.socket)
		return nil, err
	}
	m.engine.Attach(s.socket, d.channel)
	s.phase = awaitingStart
	return s, nil
}

// Discard closes such a connection instead. It works after Close too.
func (m *Mux) Discard(d Detached) { m.engine.Discard(d.fd) }

func (m *Mux) adopt(d Detached) *engine.Socket {
	socket := m.engine.Adopt(d.fd)
	socket.Custom = d.custom
	return socket
}

func (m *Mux) newStream(socket *engine.Socket, t engine.Tuning, h Handler) *Stream {
	s := &Stream{mux: m, socket: socket, handler: h}
	s.peerTimeout, s.zeroCopy = t.PeerTimeout, m.options.ZeroCopyFrom > 0
	socket.Owner = s
	return s
}

// Secure puts all that follows inside TLS. It comes first, as soon as TCP has connected.
func (s *Stream) Secure(session *record.Session) { s.mux.engine.Secure(s.socket, session) }

// BeganTLS reports whether a TLS handshake has begun.
func (s *Stream) BeganTLS() bool { return s.mux.engine.Began(s.socket) }

// Credential returns nil unless a TLS handshake has succeeded, and the stream has not ended.
func (s *Stream) Credential() *life.Credential { return s.mux.engine.Credential(s.socket) }

// Start lets frames flow, after the handshake.
func (s *Stream) Start(f Framer, sink *mem.Sink, swap bool) {
	s.framer, s.sink, s.swap, s.phase = f, sink, swap, awaitingHeader
	s.zeroCopy = s.zeroCopy && !s.socket.Secured
	s.wantRead()
}

// Health returns TCP's view of the connection, which is zero once it has ended.
func (s *Stream) Health() engine.Health {
	if s.state == ended {
		return engine.Health{}
	}
	health := s.mux.engine.Health(s.socket)
	if s.rails != nil {
		s.rails.addHealth(&health)
	}
	s.fault = cmp.Or(s.fault, health.Err) // the kernel says it only once, and after that a reset reads as EOF
	health.Err = s.fault
	return health
}

// CheckHangUp ends a stream whose peer has gone, without waiting for a pass to find that out.
// What the peer sent last is lost.
func (s *Stream) CheckHangUp() {
	if health := s.Health(); health.HungUp || health.Err != nil {
		s.end(cmp.Or(health.Err, io.EOF))
	}
}

// Addrs returns both ends' addresses.
func (s *Stream) Addrs() (local, peer netip.AddrPort) { return s.mux.engine.Addrs(s.socket) }

// File returns a copy of the socket's descriptor.
func (s *Stream) File() (*os.File, error) { return s.mux.engine.File(s.socket) }

// Handle takes an event from the engine.
func (s *Stream) Handle(e engine.Event) {
	switch {
	case e.Kind == engine.Released:
		s.released(e.Copied)
	case s.state == ended:
	case errors.Is(e.Err, op.ErrInvalid): // such as a hook's error, which may match anything else too
		s.Abort(e.Err)
	case e.Err != nil:
		s.end(e.Err)
	case e.Kind == engine.Readable:
		s.wantRead()
	case e.Kind == engine.Writable:
		s.blocked = false
		s.Wake()
		if s.socket.Secured { // more of its records may be written
			s.reportSent()
		}
	case e.Kind == engine.HungUp && s.phase == awaitingRail: // whose bytes may be on their way still
		s.WindDown(nil)
	case e.Kind == engine.HungUp:
		s.hangUp(nil)
	case e.Kind == engine.Connected:
		s.wantRead()
		s.handler.Connected()
	}
}

// WindDown is for a stream whose peer has gone, as another socket has shown. It stops sending, and is
// read until it ends too or has been silent for lastBytes.
func (s *Stream) WindDown(fault error) {
	s.Resume() // it may wait for that other
	if s.state >= hungUp || s.grace.Running() {
		return
	}
	s.CloseWrite()
	heard := s.lastData
	s.grace.Set(s.mux.options.Clock, lastBytes, func() {
		if s.lastData != heard || s.Behind() {
			s.WindDown(fault)
		} else {
			s.hangUp(fault)
		}
	})
}

// hangUp stops sending. What the peer sent before it went is still read.
func (s *Stream) hangUp(fault error) {
	s.fault = cmp.Or(s.fault, fault)
	if s.state >= hungUp {
		return
	}
	health := s.Health()
	s.state = hungUp
	if s.framer != nil {
		s.framer.HangUp(len(s.leftover) + health.Unread)
	}
	s.Resume()
	s.wantRead()
}

// Abort closes the socket at once and tells the handler, unless it has ended already.
func (s *Stream) Abort(cause error) { s.close(End{Cause: cause, Aborted: true}) }

// end is Abort for what the network or the peer has done.
func (s *Stream) end(cause error) {
	end := End{Cause: cmp.Or(cause, op.ErrReset)}
	switch {
	case errors.Is(cause, op.ErrTLS): // a callback's error may match anything else too
		end.Aborted = true
	case s.state != ended && s.framer != nil && errors.Is(cause, io.EOF):
		health := s.mux.engine.Health(s.socket)
		end.Unacked = health.Unacked > 1 || health.Err != nil // our FIN counts as a byte
		s.NotifyClose()
	}
	s.close(end)
}

// NotifyClose lets a peer under TLS tell our end from a cut. Nothing may be sent after it.
func (s *Stream) NotifyClose() { s.mux.engine.NotifyClose(s.socket) }

func (s *Stream) close(end End) {
	if s.state == ended {
		return
	}
	end.CutShort = s.phase > awaitingHeader || len(s.leftover) > 0 || s.written() < s.queued
	end.InResponse = s.phase == awaitingPayload && s.header.Op == wire.ReadResponse && s.written() == s.queued
	handler := s.handler
	s.mux.engine.CloseSocket(s.socket)
	s.closeRails()
	s.forget()
	handler.Ended(end)
}

// Detach ends the stream in silence, and leaves its connection open.
func (s *Stream) Detach() Detached {
	s.forget()
	channel := s.mux.engine.Release(s.socket)
	return Detached{fd: s.mux.engine.Detach(s.socket), channel: channel, custom: s.socket.Custom}
}

// forget lets go of all that the stream refers to, since the mux may list it for another pass.
func (s *Stream) forget() {
	s.state = ended
	s.grace.Stop()
	if s.unwatch(); s.mux.lastBulk == s {
		s.mux.lastBulk = nil
	}
	for i := range s.segments {
		s.mux.pool.Put(s.segments[i].pooled)
	}
	s.segments, s.tail = nil, nil
	// The leftover goes to the collector: a frame in it may be what ended the stream.
	s.mux.readAhead -= cap(s.leftoverBuf)
	s.leftover, s.leftoverBuf = nil, nil
	if s.handler, s.sink = nil, nil; len(s.zeroCopySends) > 0 {
		s.socket.Owner = s // for their notices
	} else {
		s.framer = nil
	}
}
