package endpoint

import (
	"cmp"
	"fmt"
	"net/netip"
	"time"

	"github.com/ringfab/ringfab/internal/conn"
	"github.com/ringfab/ringfab/internal/life"
	"github.com/ringfab/ringfab/internal/xfer"
	"github.com/ringfab/ringfab/op"
)

var errLoopbackReplaced = fmt.Errorf("%w: this endpoint has connected to itself anew", op.ErrReset)

// rosterHost is an RDM as its roster sees it. It carries out decisions, and makes none.
type rosterHost RDM

func (h *rosterHost) peerOf(e life.Entry) *rdmPeer { return (*RDM)(h).peerOf(e) }

func (h *rosterHost) Dial(e life.Entry, source netip.AddrPort, deadline time.Time) (life.Connection, error) {
	p := h.peerOf(e)
	p.markPresent()
	c := conn.New(&h.Setup, nil, p)
	if err := c.Dial(e.Addr().AddrPort, source, nil); err != nil {
		return nil, err
	}
	if !deadline.IsZero() {
		c.SetConnectDeadline(deadline)
	}
	return c, nil
}

func (h *rosterHost) Accept(e life.Entry, r life.Request, greeting []byte) error {
	p, request := h.peerOf(e), r.(*conn.Request)
	return conn.New(&h.Setup, p.nextLink(), p).Accept(request, request.Take(), greeting)
}

// AcceptLoopback needs no error: if it fails, so does the attempt that made the request.
func (h *rosterHost) AcceptLoopback(e life.Entry, r life.Request, greeting []byte) {
	p, request := h.peerOf(e), r.(*conn.Request)
	if p.loopback != nil {
		p.loopback.Abort(errLoopbackReplaced)
	}
	p.loopback = conn.New(&h.Setup, h.newLink(p.Peer), p)
	if p.loopback.Accept(request, request.Take(), greeting) != nil {
		p.loopback = nil
	}
}

func (h *rosterHost) Waiting(e life.Entry) (sends, recvs bool) {
	link := h.peerOf(e).waitingLink()
	return link != nil && !link.Settled(), h.Rx.awaits(e.Peer())
}

func (h *rosterHost) Connected(e life.Entry, connection life.Connection) {
	p, c := h.peerOf(e), connection.(*conn.Conn)
	p.conn = c
	if len(p.rails) > 0 {
		c.SetRails(p.rails, e.Addr().AddrPort)
	}
	p.markPresent()
	h.observer.Connected(p.Peer)
	if !p.ownsConn() {
		p.share(c.Link)
		return
	}
	if e.Rendezvous() && !c.Link.Extended() && !c.Link.Swap {
		c.Link.RendezvousFrom = h.rendezvousFrom
	}
	h.noteConnected(c)
}

// share moves an alias's operations to its primary's link, if that takes them.
func (p *rdmPeer) share(link *xfer.Link) {
	if link.State() != xfer.Open {
		return
	}
	if waiting := p.waitingLink(); waiting != nil {
		link.TakeOver(waiting)
	}
	p.link = link
}

func (h *rosterHost) Lost(e life.Entry, connection life.Connection, cause error) {
	p, c := h.peerOf(e), connection.(*conn.Conn)
	if loss := c.Link.Loss(); loss != nil {
		p.lost = cmp.Or(p.lost, fmt.Errorf("peer %v: %w", e.Addr(), loss))
	} else if c.Link.Unconfirmed() && !c.Link.Extended() {
		p.doubt = fmt.Errorf("peer %v: earlier sends: %w", e.Addr(), xfer.OutcomeUnknown(cause))
	}
	if p.ownsConn() {
		h.noteEnded(c, cause)
	}
	if p.conn = nil; p.link == c.Link {
		p.link = nil
	}
	p.failRecvs(cause)
	p.fallQuiet()
	h.observer.Lost(p.Peer, cause)
	h.noteIdle(cause)
}

func (h *rosterHost) Failed(e life.Entry, cause error) {
	h.peerOf(e).fail(cause)
	if !life.Orderly(cause) {
		h.NoteFailed(e.Addr().AddrPort, cause)
	}
	h.noteIdle(cause)
}

// noteIdle follows the end of a connection, or of the attempts at one.
func (h *rosterHost) noteIdle(cause error) {
	if h.state != Open && !life.Orderly(cause) {
		h.failure = cmp.Or(h.failure, cause)
	}
	h.Changed.Raise()
}

func (h *rosterHost) Renamed(e life.Entry) {
	primary := e.Primary()
	if h.Queue.Redirect(e.Peer(), primary); primary == e.Peer() {
		primary = op.AnyPeer
	}
	h.regions.Alias(e.Peer(), primary)
}

// Removed lets what the peer has left in the receive queue be evicted.
func (h *rosterHost) Removed(e life.Entry, cause error) {
	h.peerOf(e).retire(cause)
	h.used[life.IndexOf(e.Peer())] = nil
	h.Queue.Depart(e.Peer())
	h.observer.Removed(e.Peer())
}
