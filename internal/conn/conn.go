// Package conn assembles connections: it joins a stream to its state machine, and to a
// link with its protocols for messages and RMA. The domain's lock guards all of it.
package conn

import (
	"bytes"
	"fmt"
	"net/netip"
	"time"

	"github.com/ringfab/ringfab/internal/engine"
	"github.com/ringfab/ringfab/internal/life"
	"github.com/ringfab/ringfab/internal/progress"
	"github.com/ringfab/ringfab/internal/record"
	"github.com/ringfab/ringfab/internal/stream"
	"github.com/ringfab/ringfab/internal/wire"
	"github.com/ringfab/ringfab/internal/xfer"
)

// Env is what the connections of one domain share.
type Env struct {
	Engine engine.Engine
	Mux    *stream.Mux
	Pool   *xfer.Pool
	Memory xfer.Memory
	Clock  progress.Clock
	Log    Log
	// Visit has f called soon with this domain's lock. Its caller may hold another's, and nobody may hold two.
	Visit func(f func())
	stamper
}

// Log hears of a domain's connections.
type Log interface {
	Established(c *Conn)
	Ended(peer netip.AddrPort, cause error)
	Refused(client netip.AddrPort, cause error)
	AcceptFailed(err error)
}

// Setup is what the connections of one endpoint share.
type Setup struct {
	*Env
	Policy life.Policy
	Tuning engine.Tuning
	TLS    *record.Config // for dials; nil for none
	Queue  xfer.RecvQueue
	Window int
	// Implied are the features that the peer has without saying so.
	Implied wire.Features
}

// Owner hears of the turns in a connection's life.
type Owner interface {
	Established(c *Conn)
	// Drained says that the peer has obeyed our Drain, and that its last message has come.
	Drained(c *Conn)
	// ShuttingDown says that either side has begun a shutdown.
	ShuttingDown(c *Conn)
	// Ended comes last. If the handshake had opened the link, its operations have finished
	// or are stranded. If not, it is as it was, and another connection may open it.
	Ended(c *Conn, cause error)
}

// Introducer is an Owner whose dials ask who the server is.
type Introducer interface {
	// Greeting returns what the first request has, once its source port is known.
	Greeting(sourcePort uint16) (data []byte, context uint16)
	// Introduced is life.Host's.
	Introduced(data []byte) []byte
	// Answered must give the connection its Link, and may give it another Owner.
	Answered(c *Conn, data []byte) error
}

// Conn is one connection.
type Conn struct {
	Link    *xfer.Link
	Owner   Owner
	Machine life.Machine

	Local, Remote netip.AddrPort
	PeerData      []byte
	credential    *life.Credential
	PeerDone      bool // its Goodbye has come, and so has all that it sent
	Dialed        bool // by this end

	setup  *Setup
	stream *stream.Stream
	data   []byte // ours, until TCP has connected
	timer  progress.Timer
	heart  *heart // nil unless either end wants heartbeats
	joins  *joins // nil unless either end wants more sockets
}

// New returns a connection for Dial or Accept, whose handshake opens the link.
func New(setup *Setup, link *xfer.Link, owner Owner) *Conn {
	c := &Conn{Link: link, setup: setup, Owner: owner}
	c.Machine = setup.Policy.NewMachine((*host)(c), setup.Window, setup.Queue.Announcements())
	return c
}

// Dial begins to connect. After an error the owner hears nothing.
func (c *Conn) Dial(peer, source netip.AddrPort, data []byte) (err error) {
	if c.stream, err = c.setup.Mux.Dial(peer, source, c.setup.Tuning, (*handler)(c)); err != nil {
		return err
	}
	c.beginDial(peer, data)
	return nil
}

// DialOver is Dial for the connection that has won a stream.Race, which it takes.
func (c *Conn) DialOver(won stream.Detached, peer netip.AddrPort, data []byte) {
	c.stream = c.setup.Mux.DialOver(won, c.setup.Tuning, (*handler)(c))
	c.beginDial(peer, data)
}

func (c *Conn) beginDial(peer netip.AddrPort, data []byte) {
	_, introduce := c.Owner.(Introducer)
	c.Remote, c.Dialed, c.data = peer, true, bytes.Clone(data)
	c.Machine.Dial(introduce)
}

// Accept answers a request, whose connection it takes. After an error the owner
// hears nothing.
func (c *Conn) Accept(r *Request, taken stream.Detached, data []byte) (err error) {
	if c.stream, err = c.setup.Mux.Adopt(taken, c.setup.Tuning, (*handler)(c)); err != nil {
		return err
	}
	c.Local, c.Remote, c.PeerData, c.credential = r.Local, r.Remote, r.Control.Data, r.Credential
	c.Machine.Accept(&r.Control, data)
	return nil
}

// SetConnectDeadline replaces the time that a Dial has for its handshake.
func (c *Conn) SetConnectDeadline(t time.Time) {
	(*host)(c).SetTimer(max(t.Sub(c.setup.Clock.Now()), time.Millisecond))
}

// Undelivered counts the bytes that have not reached the peer's host.
func (c *Conn) Undelivered() int {
	_, unsent, _ := c.Health()
	return unsent
}

// Health returns TCP's view of the connection, and what our stream holds back.
func (c *Conn) Health() (tcp engine.Health, unsent int, paused bool) {
	tcp, unsent, paused = c.stream.Health(), c.stream.Buffered(), c.stream.Paused()
	if b := c.bulk(); b != nil {
		tcp.Add(b.stream.Health())
		unsent, paused = unsent+b.stream.Buffered(), paused || b.stream.Paused()
	}
	return tcp, unsent + tcp.Unacked, paused
}

// Source implements life.Connection.
func (c *Conn) Source() netip.Addr { return c.Local.Addr() }

// Credential implements life.Connection.
func (c *Conn) Credential() *life.Credential { return c.credential }

// secure begins TLS on a socket that we have dialled: the first, or one that must reach the same peer.
func (c *Conn) secure(s *stream.Stream, namedAfter netip.AddrPort) {
	if config := c.setup.TLS; config != nil {
		local, remote := s.Addrs()
		s.Secure(config.Client(local, remote, namedAfter.Addr(), c.credential))
	}
}

// Shutdown implements life.Connection.
func (c *Conn) Shutdown() { c.Machine.Shutdown() }

// Parted implements life.Connection.
func (c *Conn) Parted() bool { return c.Machine.Parted() }

// Probe implements life.Connection. Only a byte that leaves from now on can answer it.
func (c *Conn) Probe() (answered func() bool) {
	s := c.stream
	left := s.Position() - uint64(s.Buffered())
	(*framer)(c).Probe()
	return func() bool {
		tcp := s.Health()
		return s.Open() && tcp.Err == nil && !tcp.HungUp && s.Position() > left+uint64(s.Buffered()+tcp.Unacked)
	}
}

// Abort ends the connection now.
func (c *Conn) Abort(cause error) {
	if c.Link != nil && c.Link.Extended() && c.Link.State() == xfer.ShuttingDown { // the peer may have all that it needs
		c.stream.NotifyClose()
	}
	c.stream.Abort(cause)
	if b := c.bulk(); b != nil { // the first lane had ended, and was waiting for it
		b.stream.Abort(cause)
	}
}

// host is a Conn as its state machine sees it.
type host Conn

func (c *host) SendControl(control *wire.Control) { c.stream.SendControl(control) }
func (c *host) Established()                      { c.Owner.Established((*Conn)(c)) }
func (c *host) StopSends()                        { c.Link.StopSends() }
func (c *host) Drained()                          { c.Owner.Drained((*Conn)(c)) }
func (c *host) Settled() bool                     { return c.Link.Settled() }
func (c *host) CloseWrite()                       { c.stream.CloseWrite() }
func (c *host) Abort(cause error)                 { (*Conn)(c).Abort(cause) }

func (c *host) Notify(frame wire.Op) {
	if frame == wire.Goodbye { // it says that all of our operations have come
		c.Link.Lane.Interlock()
	}
	c.Link.Lane.QueueControl(&wire.Header{Op: frame})
}

func (c *host) Introduced(data []byte) []byte {
	c.stream.ExpectControl()
	return c.Owner.(Introducer).Introduced(data)
}

func (c *host) Answered(data []byte) error {
	if owner, is := c.Owner.(Introducer); is {
		return owner.Answered((*Conn)(c), data)
	}
	return nil
}

func (c *host) Start(peer *wire.Control) {
	terms := xfer.Terms{Features: peer.Features | c.setup.Implied, Swap: peer.Swap}
	terms.Heartbeats = c.setup.Policy.Heartbeat() > 0 && peer.Features&wire.FeatureUpkeep != 0
	terms.Ours.Window, terms.Theirs.Window = c.setup.Window, int(peer.Window)
	if peer.Announcements > 0 {
		terms.Ours.Announcements, terms.Theirs.Announcements = c.setup.Queue.Announcements(), peer.Announcements
	}
	c.Link.Open(terms, c.stream, c.setup.Queue, c.setup.Memory)
	c.stream.Start((*framer)(c), &c.Link.Lane.Sink, terms.Swap)
	if terms.Heartbeats {
		(*Conn)(c).expectHeartbeats(c.setup.Policy.Heartbeat())
	}
}

func (c *host) ShuttingDown() {
	c.Link.Shutdown()
	c.Owner.ShuttingDown((*Conn)(c))
}

func (c *host) SetTimer(delay time.Duration) {
	if c.timer.Stop(); delay > 0 {
		c.timer.Set(c.setup.Clock, delay, c.Machine.Expired)
	}
}

// handler is a Conn as its stream sees it, frames aside.
type handler Conn

func (c *handler) Connected() {
	c.Local, _ = c.stream.Addrs()
	(*Conn)(c).secure(c.stream, c.Remote)
	if owner, is := c.Owner.(Introducer); is {
		c.Machine.Connected(owner.Greeting(c.Local.Port()))
	} else {
		c.Machine.Connected(c.data, 0)
	}
	c.data = nil
}

func (c *handler) Handshake(answer *wire.Control) {
	c.PeerData, c.credential = bytes.Clone(answer.Data), c.stream.Credential()
	c.Machine.Answered(answer)
}

func (c *handler) Ended(end stream.End) {
	if c.heart.stop(); !(*Conn)(c).awaitBulk(end) {
		(*Conn)(c).end(end)
	}
}

// losesAFrame passes over the response to a cancelled read. A shutdown does not wait for
// that, and libfabric stops sending it at our FIN.
func (c *Conn) losesAFrame(end stream.End) bool {
	if !end.InResponse || c.Link.State() != xfer.ShuttingDown {
		return end.CutShort
	}
	read := c.Link.Lane.Fetching()
	return read == nil || read.Role != xfer.Tombstone
}

func (c *Conn) end(end stream.End) {
	cause := end.Cause
	if c.joins != nil {
		c.joins.end(cause)
	}
	if end.Aborted {
		c.Machine.Aborted(cause)
	} else {
		cause = c.Machine.Ended(cause, c.losesAFrame(end))
	}
	if link := c.Link; link != nil && link.Lane.Out == c.stream {
		link.Fail(cause)
		// libfabric's shutdown is a bare FIN, so only TCP can say whether our bytes were there by then.
		allArrived := life.Orderly(cause) && (link.Extended() || !end.Unacked)
		if link.Unconfirmed() && !allArrived {
			link.NoteLoss(fmt.Errorf("earlier sends: %w", xfer.OutcomeUnknown(cause)))
		}
	}
	c.Owner.Ended(c, cause)
}
