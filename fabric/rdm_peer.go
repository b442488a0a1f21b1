package fabric

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"time"

	"github.com/ringfab/ringfab/internal/conn"
	"github.com/ringfab/ringfab/internal/life"
	"github.com/ringfab/ringfab/internal/wire"
	"github.com/ringfab/ringfab/internal/xfer"
	"github.com/ringfab/ringfab/op"
)

var (
	errUndialable = fmt.Errorf("%w: it cannot be dialled, and has no connection to us", op.ErrUnreachable)
	errRestarted  = fmt.Errorf("%w: the peer has connected anew", op.ErrReset)
	errSuperseded = fmt.Errorf("attempt %w: the peer's own came first", op.ErrClosed)
)

// rdmPeer carries out the roster's decisions for one of its entries. The outbox
// has a connection only while the entry is Connected.
type rdmPeer struct {
	outbox
	rdm   *RDM
	entry *life.Entry

	attempt     *conn.Conn // while it is Dialing
	cancelPause func()     // while it is Pausing
	loopback    *conn.Conn // the accepting end of a connection to ourselves
}

func (r *RDM) peerOf(e *life.Entry) *rdmPeer {
	p, made := e.Host.(*rdmPeer)
	if !made {
		p = &rdmPeer{outbox: r.newOutbox(e.Peer), rdm: r, entry: e}
		p.connect, e.Host = p.connectIfIdle, p
	}
	return p
}

// allPeers returns those that have been used.
func (r *RDM) allPeers() (peers []*rdmPeer) {
	for _, e := range r.roster.All() {
		if p, made := e.Host.(*rdmPeer); made {
			peers = append(peers, p)
		}
	}
	return peers
}

func (p *rdmPeer) connectIfIdle() {
	if p.entry.State == life.Idle {
		p.redial()
	}
}

func (p *rdmPeer) redial() {
	if err := p.dial(); err != nil {
		p.fail(err)
	}
}

func (p *rdmPeer) redialIfNeeded() {
	if p.waiting.Len() > 0 || p.rdm.inbox.queue.Find(p.isSource) != nil {
		p.redial()
	} else {
		p.fail(op.ErrShutdown) // all that waited for it has been cancelled
	}
}

func (p *rdmPeer) isSource(recv *xfer.Op) bool { return recv.Peer == p.peer }

// dial makes an attempt. An error is final.
func (p *rdmPeer) dial() error {
	r := p.rdm
	if p.entry.Undialable {
		return errUndialable
	}
	// The peer knows us by the address that we dial from.
	var source netip.AddrPort
	if own := r.Addr().Addr(); !own.IsUnspecified() {
		if own.Is4() != p.entry.Addr.Addr().Is4() {
			return fmt.Errorf("%w: %v is of another IP version than %v", op.ErrUnreachable, p.entry.Addr, own)
		}
		source = netip.AddrPortFrom(own, 0)
	}
	r.roster.Dialing(p.entry, time.Now())
	p.attempt = conn.New(&r.setup, p.peer, p)
	if err := p.attempt.Dial(p.entry.Addr, source, r.roster.Greeting()); err != nil {
		return p.retry(err)
	}
	if !p.entry.Deadline.IsZero() {
		p.attempt.Hurry(time.Until(p.entry.Deadline))
	}
	return nil
}

// retry follows a failed attempt. An error is final.
func (p *rdmPeer) retry(cause error) error {
	p.attempt = nil
	pause, err := p.rdm.roster.Failed(p.entry, cause, time.Now())
	if err != nil {
		p.entry.State = life.Idle
		return fmt.Errorf("connect to %v: %w", p.entry.Addr, err)
	}
	p.cancelPause = p.rdm.domain.after(pause, p.redialIfNeeded)
	return nil
}

// stopDialing gives up an attempt, or the pause before one.
func (p *rdmPeer) stopDialing(cause error) {
	if p.cancelPause != nil {
		p.cancelPause()
	}
	if attempt := p.attempt; attempt != nil {
		p.attempt = nil
		attempt.Abort(cause)
	}
}

// fail ends the operations that wait for this peer.
func (p *rdmPeer) fail(cause error) {
	p.entry.State = life.Idle
	for p.waiting.Len() > 0 {
		p.cancel(p.rdm.domain, p.waiting.Head(), cause)
	}
	p.failReceives(cause)
}

func (p *rdmPeer) failReceives(cause error) {
	p.rdm.inbox.queue.Fail(p.isSource, cause)
	p.rdm.noteEnd(cause)
	p.rdm.wakeSenders()
}

// abandon ends everything that concerns this peer.
func (p *rdmPeer) abandon(cause error) {
	p.stopDialing(cause)
	p.disconnect(cause)
	if p.loopback != nil {
		p.loopback.Abort(cause)
	}
	p.fail(cause)
}

func (p *rdmPeer) disconnect(cause error) {
	if c := p.conn; c != nil {
		p.conn = nil
		c.Abort(cause)
		p.noteLoss(c, cause)
		p.failReceives(cause)
	}
}

func (p *rdmPeer) noteLoss(c *conn.Conn, cause error) {
	p.lost = cmp.Or(p.lost, c.Link.Refused)
	if p.lost == nil && c.Link.Unconfirmed() && !errors.Is(cause, op.ErrShutdown) {
		p.lost = fmt.Errorf("earlier sends to %v: %w", p.entry.Addr, xfer.OutcomeUnknown(cause))
	}
}

func (p *rdmPeer) shutdown() {
	if p.conn != nil {
		p.conn.Shutdown()
	} else if p.waiting.Len() == 0 {
		p.abandon(op.ErrShutdown)
	}
}

// Established implements conn.Owner.
func (p *rdmPeer) Established(c *conn.Conn) {
	r := p.rdm
	if c == p.loopback {
		return
	}
	if c == p.attempt {
		if err := r.roster.Answered(p.entry, c.PeerData); err != nil {
			c.Abort(err)
			return
		}
	}
	p.attempt, p.conn, p.entry.State = nil, c, life.Connected
	r.domain.log.established(c)
	for p.waiting.Len() > 0 {
		c.Link.Post(p.waiting.Pop())
	}
	if r.stopping != nil {
		c.Shutdown()
	}
}

// Ended implements conn.Owner.
func (p *rdmPeer) Ended(c *conn.Conn, cause error) {
	switch c {
	case p.loopback:
		p.loopback = nil
	case p.attempt:
		if err := p.retry(cause); err != nil {
			p.rdm.domain.log.ended(c, err)
			p.fail(err)
		}
	case p.conn:
		p.conn, p.entry.State = nil, life.Idle
		p.rdm.domain.log.ended(c, cause)
		p.noteLoss(c, cause)
		p.failReceives(cause)
		if p.waiting.Len() > 0 { // posted while it was shutting down
			p.redial()
		}
	}
}

// rdmDoorman is an RDM as its acceptor sees it.
type rdmDoorman RDM

func (*rdmDoorman) Lapsed(*conn.Request) {}

func (d *rdmDoorman) AcceptFailed(err error) { d.domain.log.acceptFailed(err) }

func (d *rdmDoorman) Requested(request *conn.Request) {
	r := (*RDM)(d)
	entry, ruling, greeting := r.roster.Rule(&request.Control, request.Remote, request.Local)
	if ruling == life.Refuse {
		request.Refuse(r.setup.Policy.Nack(&request.Control, wire.Rejected, greeting))
		return
	}
	p := r.peerOf(entry)
	c := conn.New(&r.setup, p.peer, p)
	if ruling == life.Loopback {
		if p.loopback != nil {
			p.loopback.Abort(errRestarted)
		}
		p.loopback = c
	} else {
		p.stopDialing(errSuperseded)
		p.disconnect(errRestarted)
	}
	if err := c.Accept(request, request.Take(), greeting); err != nil {
		p.loopback = nil
		p.fail(err)
	}
}
