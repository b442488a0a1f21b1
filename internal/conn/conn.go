// Package conn assembles connections: it joins a stream to its state machine and
// to the protocols for messages and RMA. The domain's lock guards all of it.
package conn

import (
	"bytes"
	"fmt"
	"net/netip"
	"time"

	"github.com/ringfab/ringfab/internal/engine"
	"github.com/ringfab/ringfab/internal/life"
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
	// After calls f, with the domain's lock held, after a delay.
	After func(delay time.Duration, f func()) (cancel func())
}

// Setup is what the connections of one endpoint share.
type Setup struct {
	*Env
	Policy         life.Policy
	Tuning         engine.Tuning
	Queue          xfer.RecvQueue
	Ledger         *xfer.Ledger
	SendCQ, RecvCQ *xfer.CQ
	Window         int
	// Implied are the features that the peer has without saying so.
	Implied wire.Features
}

// Owner hears of the two turns in a connection's life.
type Owner interface {
	Established(c *Conn)
	// Ended comes last, after the connection's operations have finished or are stranded.
	Ended(c *Conn, cause error)
}

// Conn is one connection.
type Conn struct {
	Link    xfer.Link
	Machine life.Machine

	Local, Remote netip.AddrPort
	PeerData      []byte
	Started       bool // the handshake has settled the features
	Draining      bool // either side has begun a shutdown
	PeerDone      bool // its Goodbye has come, and so has all that it sent

	setup       *Setup
	owner       Owner
	stream      *stream.Stream
	messages    xfer.Messenger
	memory      xfer.Protocol
	receiving   xfer.Protocol // that took the present frame, if either did
	cancelTimer func()
}

// New returns a connection for Dial or Accept.
func New(setup *Setup, peer op.Peer, owner Owner) *Conn {
	c := &Conn{setup: setup, owner: owner}
	c.Link = xfer.Link{Pool: setup.Pool, Ledger: setup.Ledger, SendCQ: setup.SendCQ, RecvCQ: setup.RecvCQ, Peer: peer}
	c.Machine = setup.Policy.NewMachine((*host)(c), setup.Window)
	return c
}

// Dial begins to connect. After an error the owner hears nothing.
func (c *Conn) Dial(peer, source netip.AddrPort, data []byte) (err error) {
	if c.stream, err = c.setup.Mux.Dial(peer, source, c.setup.Tuning, (*handler)(c)); err != nil {
		return err
	}
	c.Link.Out, c.Remote = c.stream, peer
	c.Machine.Dial(data)
	return nil
}

// Accept answers a request, whose descriptor it takes. After an error the owner
// hears nothing.
func (c *Conn) Accept(r *Request, fd int, data []byte) (err error) {
	if c.stream, err = c.setup.Mux.Adopt(fd, c.setup.Tuning, (*handler)(c)); err != nil {
		return err
	}
	c.Link.Out, c.Local, c.Remote, c.PeerData = c.stream, r.Local, r.Remote, r.Control.Data
	c.Machine.Accept(&r.Control, data)
	return nil
}

// SendNow is xfer.Messenger's, while the connection is open.
func (c *Conn) SendNow(payload []byte, tag uint64, tagged bool) bool {
	return c.Started && !c.Draining && c.messages.SendNow(payload, tag, tagged)
}

// Hurry shortens the time that a Dial has for its handshake.
func (c *Conn) Hurry(left time.Duration) { (*host)(c).SetTimer(max(left, time.Millisecond)) }

// Shutdown begins the orderly end.
func (c *Conn) Shutdown() {
	c.Draining = true
	c.Machine.Shutdown()
}

// Undelivered counts the bytes that have not reached the peer's host.
func (c *Conn) Undelivered() int { return c.stream.Undelivered() }

// Abort ends the connection now.
func (c *Conn) Abort(cause error) { c.stream.End(cause) }

// Cancel takes back one of the connection's outgoing operations.
func (c *Conn) Cancel(o *xfer.Op, cause error) {
	c.Link.Cancel(o, cause)
	c.progressed()
}

func (c *Conn) progressed() {
	if c.Draining {
		c.Machine.Progressed()
	}
}

// host is a Conn as its state machine sees it.
type host Conn

func (c *host) SendControl(control *wire.Control) { c.stream.SendControl(control) }
func (c *host) Notify(frame wire.Op)              { c.Link.Reply(&wire.Header{Op: frame}) }
func (c *host) Established()                      { c.owner.Established((*Conn)(c)) }
func (c *host) Settled() bool                     { return c.Link.Settled() }
func (c *host) CloseWrite()                       { c.stream.CloseWrite() }
func (c *host) Abort(cause error)                 { c.stream.End(cause) }

func (c *host) Start(terms *wire.Control) {
	c.Started, c.Link.Features, c.Link.Swap = true, terms.Features|c.setup.Implied, terms.Swap
	c.messages = c.setup.Queue.Attach(&c.Link, c.setup.Window, int(terms.Window))
	c.memory = c.setup.Memory.Attach(&c.Link)
	c.Link.Open(c.messages, c.memory)
	c.stream.Start((*handler)(c), &c.Link.Landing, terms.Swap)
}

func (c *host) SetTimer(delay time.Duration) {
	if c.cancelTimer != nil {
		c.cancelTimer()
		c.cancelTimer = nil
	}
	if delay > 0 {
		c.cancelTimer = c.setup.After(delay, c.Machine.Expired)
	}
}

// handler is a Conn as its stream sees it.
type handler Conn

func (c *handler) Connected() {
	c.Local, _ = c.stream.Addrs()
	if c.Local == c.Remote { // TCP can join a socket to itself when nobody listens
		c.stream.End(op.ErrNoListener)
		return
	}
	c.Machine.Connected()
}

func (c *handler) Handshake(answer *wire.Control) {
	c.PeerData = bytes.Clone(answer.Data)
	c.Machine.Answered(answer)
}

func (c *handler) Ended(cause error) {
	cause = c.Machine.Ended(cause, c.stream.CutShort())
	c.Link.Fail(cause)
	c.owner.Ended((*Conn)(c), cause)
}

func (c *handler) HungUp(unread int) { c.Link.HungUp, c.Link.Unread = true, unread }

func (c *handler) Pump() bool {
	more := c.Link.Pump()
	(*Conn)(c).progressed()
	return more
}

func (c *handler) Sent(position uint64) {
	c.Link.Sent(position)
	(*Conn)(c).progressed()
}

func (c *handler) SendFaulted(position uint64) { c.Link.SendFaulted(position) }
func (c *handler) Released()                   { c.Link.Released() }

func (c *handler) Deliver(h *wire.Header, payload []byte) bool {
	return h.Op <= wire.Tag && c.messages.Deliver(h, payload)
}

func (c *handler) Begin(h *wire.Header) (xfer.Verdict, error) {
	if h.Op.Extension() && !c.Link.Extended() {
		return xfer.Pause, fmt.Errorf("%w: frame op %d from a peer without the extensions", op.ErrProtocol, h.Op)
	}
	c.receiving = nil
	switch h.Op {
	case wire.Msg, wire.Tag, wire.Announce, wire.Clear, wire.Body, wire.Credit, wire.Withdraw:
		c.receiving = c.messages
	case wire.Write, wire.ReadRequest, wire.ReadResponse, wire.Atomic, wire.Answer, wire.Refuse:
		c.receiving = c.memory
	case wire.Ack:
		return c.Link.ExpectAck()
	case wire.Goodbye, wire.Farewell, wire.Confirm:
		return xfer.Proceed, nil
	}
	return c.receiving.Begin(h)
}

func (c *handler) End(h *wire.Header) (err error) {
	switch {
	case c.receiving != nil:
		err = c.receiving.End(h)
	case h.Op == wire.Ack:
		c.Link.Acked(nil)
	default:
		if h.Op == wire.Goodbye {
			c.Draining, c.PeerDone = true, true
		}
		err = c.Machine.Notified(h.Op)
	}
	(*Conn)(c).progressed()
	return err
}
