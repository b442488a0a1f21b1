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
	"github.com/ringfab/ringfab/internal/stream"
	"github.com/ringfab/ringfab/internal/wire"
	"github.com/ringfab/ringfab/internal/xfer"
	"github.com/ringfab/ringfab/op"
)

// Env is what the connections of one domain share.
type Env struct {
	Engine engine.Engine
	Mux    *stream.Mux
	Pool   *xfer.Pool
	Memory xfer.Memory
	Clock  progress.Clock
}

// Setup is what the connections of one endpoint share.
type Setup struct {
	*Env
	Policy life.Policy
	Tuning engine.Tuning
	Queue  xfer.RecvQueue
	Window int
	// Implied are the features that the peer has without saying so.
	Implied wire.Features
}

// Owner hears of the turns in a connection's life.
type Owner interface {
	Established(c *Conn)
	// ShuttingDown says that either side has begun a shutdown.
	ShuttingDown(c *Conn)
	// Ended comes last. If the handshake had opened the link, its operations have finished
	// or are stranded. If not, it is as it was, and another connection may open it.
	Ended(c *Conn, cause error)
}

// Conn is one connection.
type Conn struct {
	Link    *xfer.Link
	Machine life.Machine

	Local, Remote netip.AddrPort
	PeerData      []byte
	PeerDone      bool // its Goodbye has come, and so has all that it sent

	setup  *Setup
	owner  Owner
	stream *stream.Stream
	timer  progress.Timer
}

// New returns a connection for Dial or Accept, whose handshake opens the link.
func New(setup *Setup, link *xfer.Link, owner Owner) *Conn {
	c := &Conn{Link: link, setup: setup, owner: owner}
	c.Machine = setup.Policy.NewMachine((*host)(c), setup.Window, setup.Queue.Announcements())
	return c
}

// Dial begins to connect. After an error the owner hears nothing.
func (c *Conn) Dial(peer, source netip.AddrPort, data []byte) (err error) {
	if c.stream, err = c.setup.Mux.Dial(peer, source, c.setup.Tuning, (*handler)(c)); err != nil {
		return err
	}
	c.Remote = peer
	c.Machine.Dial(data)
	return nil
}

// Accept answers a request, whose connection it takes. After an error the owner
// hears nothing.
func (c *Conn) Accept(r *Request, taken stream.Detached, data []byte) (err error) {
	if c.stream, err = c.setup.Mux.Adopt(taken, c.setup.Tuning, (*handler)(c)); err != nil {
		return err
	}
	c.Local, c.Remote, c.PeerData = r.Local, r.Remote, r.Control.Data
	c.Machine.Accept(&r.Control, data)
	return nil
}

// SetConnectDeadline replaces the time that a Dial has for its handshake.
func (c *Conn) SetConnectDeadline(t time.Time) {
	(*host)(c).SetTimer(max(t.Sub(c.setup.Clock.Now()), time.Millisecond))
}

// Undelivered counts the bytes that have not reached the peer's host.
func (c *Conn) Undelivered() int { return c.stream.Undelivered() }

// Abort ends the connection now.
func (c *Conn) Abort(cause error) { c.stream.Abort(cause) }

// host is a Conn as its state machine sees it.
type host Conn

func (c *host) SendControl(control *wire.Control) { c.stream.SendControl(control) }
func (c *host) Notify(frame wire.Op)              { c.Link.QueueControl(&wire.Header{Op: frame}) }
func (c *host) Established()                      { c.owner.Established((*Conn)(c)) }
func (c *host) Settled() bool                     { return c.Link.Settled() }
func (c *host) CloseWrite()                       { c.stream.CloseWrite() }
func (c *host) Abort(cause error)                 { c.stream.Abort(cause) }

func (c *host) Start(peer *wire.Control) {
	terms := xfer.Terms{Features: peer.Features | c.setup.Implied, Swap: peer.Swap}
	terms.Ours.Window, terms.Theirs.Window = c.setup.Window, int(peer.Window)
	if peer.Announcements > 0 {
		terms.Ours.Announcements, terms.Theirs.Announcements = c.setup.Queue.Announcements(), peer.Announcements
	}
	c.Link.Open(terms, c.stream, c.setup.Queue, c.setup.Memory)
	c.stream.Start((*framer)(c), &c.Link.Lane.Sink, terms.Swap)
}

func (c *host) ShuttingDown() {
	c.Link.Shutdown()
	c.owner.ShuttingDown((*Conn)(c))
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
	if c.Local == c.Remote { // TCP can join a socket to itself when nobody listens
		c.stream.Abort(op.ErrNoListener)
		return
	}
	c.Machine.Connected()
}

func (c *handler) Handshake(answer *wire.Control) {
	c.PeerData = bytes.Clone(answer.Data)
	c.Machine.Answered(answer)
}

func (c *handler) Ended(end stream.End) {
	cause := end.Cause
	if end.Aborted {
		c.Machine.Aborted(cause)
	} else {
		cause = c.Machine.Ended(cause, end.CutShort)
	}
	if link := c.Link; link.Lane.Out == c.stream {
		link.Fail(cause)
		// libfabric's shutdown is a bare FIN, so only TCP can say whether our bytes were there by then.
		allArrived := life.Orderly(cause) && (link.Extended() || !end.Unacked)
		if link.Unconfirmed() && !allArrived {
			link.NoteLoss(fmt.Errorf("earlier sends: %w", xfer.OutcomeUnknown(cause)))
		}
	}
	c.owner.Ended((*Conn)(c), cause)
}
