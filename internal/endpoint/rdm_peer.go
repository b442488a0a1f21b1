package endpoint

import (
	"cmp"
	"fmt"
	"net/netip"

	"github.com/ringfab/ringfab/internal/conn"
	"github.com/ringfab/ringfab/internal/life"
	"github.com/ringfab/ringfab/internal/progress"
	"github.com/ringfab/ringfab/internal/xfer"
	"github.com/ringfab/ringfab/op"
)

var (
	errUndialable = fmt.Errorf("%w: it cannot be dialled, and has no connection to us", op.ErrUnreachable)
	errRestarted  = fmt.Errorf("%w: the peer has connected anew", op.ErrReset)
	errSuperseded = fmt.Errorf("attempt %w: the peer's own came first", op.ErrClosed)
)

// rdmPeer carries out the roster's decisions for one of its entries. What is posted while
// its connection shuts down waits in a new link, for the next one.
type rdmPeer struct {
	TxQueue
	rdm   *RDM
	entry *life.Entry

	conn     *conn.Conn     // while it is Connected
	attempt  *conn.Conn     // while it is Dialing
	pause    progress.Timer // while it is Pausing
	loopback *conn.Conn     // the accepting end of a connection to ourselves
}

// nextLink returns the link that the next connection will open.
func (p *rdmPeer) nextLink() *xfer.Link {
	if p.link == nil || p.link.State() != xfer.Connecting {
		p.link = p.rdm.newLink(p.Peer)
	}
	return p.link
}

// sendsWait reports whether operations wait for the next connection.
func (p *rdmPeer) sendsWait() bool {
	return p.link != nil && p.link.State() == xfer.Connecting && !p.link.Settled()
}

func (p *rdmPeer) redial() {
	if err := p.dial(); err != nil {
		p.fail(err)
	}
}

func (p *rdmPeer) redialIfNeeded() {
	if p.sendsWait() || p.rdm.Rx.recvs.Naming(p.Peer) != nil {
		p.redial()
	} else {
		p.fail(op.ErrShutdown) // all that waited for it has been cancelled
	}
}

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
	r.Roster.Dialing(p.entry, r.Clock.Now())
	p.attempt = conn.New(&r.Setup, p.nextLink(), p)
	if err := p.attempt.Dial(p.entry.Addr, source, r.Roster.Greeting()); err != nil {
		return p.retry(err)
	}
	if !p.entry.Deadline.IsZero() {
		p.attempt.SetConnectDeadline(p.entry.Deadline)
	}
	return nil
}

// retry follows a failed attempt. An error is final.
func (p *rdmPeer) retry(cause error) error {
	r := p.rdm
	p.attempt = nil
	pause, err := r.Roster.Failed(p.entry, cause, r.Clock.Now())
	if err != nil {
		r.Roster.Disconnected(p.entry)
		return fmt.Errorf("connect to %v: %w", p.entry.Addr, err)
	}
	p.pause.Set(r.Clock, pause, p.redialIfNeeded)
	return nil
}

// stopDialing gives up an attempt, or the pause before one.
func (p *rdmPeer) stopDialing(cause error) {
	p.pause.Stop()
	if attempt := p.attempt; attempt != nil {
		p.attempt = nil
		attempt.Abort(cause)
	}
}

// accept takes the peer's request, in place of any connection or attempt.
func (p *rdmPeer) accept(request *conn.Request, greeting []byte) {
	p.stopDialing(errSuperseded)
	p.disconnect(errRestarted)
	if err := conn.New(&p.rdm.Setup, p.nextLink(), p).Accept(request, request.Take(), greeting); err != nil {
		p.fail(err)
	}
}

// acceptLoopback takes our own request. If that fails, so does the attempt that made it.
func (p *rdmPeer) acceptLoopback(request *conn.Request, greeting []byte) {
	if p.loopback != nil {
		p.loopback.Abort(errRestarted)
	}
	p.loopback = conn.New(&p.rdm.Setup, p.rdm.newLink(p.Peer), p)
	if p.loopback.Accept(request, request.Take(), greeting) != nil {
		p.loopback = nil
	}
}

// fail ends the operations that wait for this peer, which has no connection or attempt.
func (p *rdmPeer) fail(cause error) {
	if link := p.link; link != nil && link.State() == xfer.Connecting {
		link.Fail(cause)
	}
	p.link = nil
	p.becomeIdle(cause)
}

func (p *rdmPeer) becomeIdle(cause error) {
	p.rdm.Roster.Disconnected(p.entry)
	p.rdm.Rx.failFrom(p.Peer, cause)
	p.rdm.noteEnd(cause)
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
		p.disconnected(c, cause)
	}
}

func (p *rdmPeer) disconnected(c *conn.Conn, cause error) {
	if loss := c.Link.TakeLoss(); loss != nil {
		p.lost = cmp.Or(p.lost, fmt.Errorf("peer %v: %w", p.entry.Addr, loss))
	} else if c.Link.Unconfirmed() && !c.Link.Extended() {
		p.doubt = fmt.Errorf("peer %v: earlier sends: %w", p.entry.Addr, xfer.OutcomeUnknown(cause))
	}
	if p.link == c.Link {
		p.link = nil
	}
	p.becomeIdle(cause)
}

func (p *rdmPeer) shutdown() {
	if p.conn != nil {
		p.conn.Machine.Shutdown()
	} else if !p.sendsWait() {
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
		if err := r.Roster.Answered(p.entry, c.PeerData); err != nil {
			c.Abort(err)
			return
		}
	}
	p.attempt, p.conn = nil, c
	r.Roster.Connected(p.entry)
	if p.entry.Rendezvous && !c.Link.Extended() && !c.Link.Swap {
		c.Link.RendezvousFrom = r.rendezvousFrom
	}
	r.log.Established(c)
	if r.state != Open {
		c.Machine.Shutdown()
	}
}

// ShuttingDown implements conn.Owner.
func (*rdmPeer) ShuttingDown(*conn.Conn) {}

// Ended implements conn.Owner.
func (p *rdmPeer) Ended(c *conn.Conn, cause error) {
	switch c {
	case p.loopback:
		p.loopback = nil
	case p.attempt:
		if err := p.retry(cause); err != nil {
			p.rdm.log.Ended(c, err)
			p.fail(err)
		}
	case p.conn:
		p.conn = nil
		p.rdm.log.Ended(c, cause)
		if p.disconnected(c, cause); p.sendsWait() {
			p.redial()
		}
	}
}
