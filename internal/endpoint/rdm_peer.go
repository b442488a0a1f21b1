package endpoint

import (
	"cmp"
	"context"

	"github.com/ringfab/ringfab/internal/conn"
	"github.com/ringfab/ringfab/internal/life"
	"github.com/ringfab/ringfab/internal/xfer"
	"github.com/ringfab/ringfab/op"
)

// rdmPeer has the operations that name one entry of the roster, and tells the entry what
// happens to its connections. What is posted while one shuts down waits in a new link,
// for the next.
type rdmPeer struct {
	TxQueue
	rdm   *RDM
	entry life.Entry

	conn       *conn.Conn // while it is Connected or Sharing
	loopback   *conn.Conn // the accepting end of a connection to ourselves
	rails      []conn.Rail
	drainState drainState

	gone      error           // why its last connection or attempts ended, until there are new ones
	ctx       context.Context // made on demand
	cancelCtx context.CancelCauseFunc
}

// PeerContext returns a context that ends with the peer's present connection or attempts.
func (r *RDM) PeerContext(e life.Entry) context.Context {
	p := r.peerOf(e)
	if p.ctx == nil {
		p.ctx, p.cancelCtx = context.WithCancelCause(context.Background())
		if gone := cmp.Or(p.gone, r.cause); gone != nil {
			p.cancelCtx(gone)
		}
	}
	return p.ctx
}

// SetRails names the rails for a peer's connections.
func (r *RDM) SetRails(peer op.Peer, rails []conn.Rail) error {
	e := r.Roster.Lookup(peer)
	if e == nil {
		return cmp.Or(r.cause, op.ErrUnknownPeer)
	}
	p := r.peerOf(e)
	if p.rails = rails; p.conn != nil {
		p.conn.SetRails(rails, e.Addr().AddrPort)
	}
	return nil
}

func (p *rdmPeer) markGone(cause error) {
	if p.gone = cause; p.ctx != nil {
		p.cancelCtx(cause)
	}
}

func (p *rdmPeer) markPresent() {
	if p.gone != nil {
		p.gone, p.ctx, p.cancelCtx = nil, nil, nil
	}
}

func (p *rdmPeer) ownsConn() bool { return p.conn != nil && p.conn.Owner == p }

// waitingLink returns the link in which operations wait for the next connection, or nil.
func (p *rdmPeer) waitingLink() *xfer.Link {
	if p.link == nil || p.link.State() != xfer.Connecting {
		return nil
	}
	return p.link
}

// nextLink returns the link that the next connection will open.
func (p *rdmPeer) nextLink() *xfer.Link {
	if p.waitingLink() == nil {
		p.link = p.rdm.newLink(p.Peer)
	}
	return p.link
}

// fail ends the operations that wait for this peer, which has no connection or attempt.
func (p *rdmPeer) fail(cause error) {
	if link := p.waitingLink(); link != nil {
		link.Fail(cause)
	}
	p.link = nil
	p.failRecvs(cause)
}

func (p *rdmPeer) failRecvs(cause error) {
	p.markGone(cause)
	p.rdm.Rx.failFrom(p.Peer, cause)
	p.rdm.wakeSenders()
}

// retire follows the peer's removal, or the end of its RDM.
func (p *rdmPeer) retire(cause error) {
	r := p.rdm
	if p.loopback != nil {
		p.loopback.Abort(cause)
	}
	if p.conn != nil { // it was an alias, and its primary keeps the connection
		p.conn = nil
		r.observer.Lost(p.Peer, cause)
		for _, o := range r.sends.AllNaming(p.Peer) {
			if o.Named == p.Peer && o.Stage() != xfer.Done { // an earlier cancel may have aborted the connection
				o.Link().Cancel(o, cause)
			}
		}
	}
	p.fail(cause)
	r.regions.Alias(p.Peer, op.AnyPeer)
	r.failure = cmp.Or(r.failure, p.lost)
}

// Greeting implements conn.Introducer.
func (p *rdmPeer) Greeting(sourcePort uint16) ([]byte, uint16) {
	return p.entry.Greeting(sourcePort), p.entry.Addr().Context
}

// Introduced implements conn.Introducer.
func (p *rdmPeer) Introduced(data []byte) []byte { return p.entry.Introduced(data) }

// Answered implements conn.Introducer.
func (p *rdmPeer) Answered(c *conn.Conn, data []byte) error {
	e, err := p.entry.Answered(data)
	if err == nil {
		primary := p.rdm.peerOf(e)
		c.Owner, c.Link = primary, primary.nextLink()
	}
	return err
}

// Established implements conn.Owner.
func (p *rdmPeer) Established(c *conn.Conn) {
	if c != p.loopback {
		p.entry.Established(c)
	}
}

// Drained implements conn.Owner.
func (p *rdmPeer) Drained(*conn.Conn) { p.fallQuiet() }

// ShuttingDown implements conn.Owner.
func (*rdmPeer) ShuttingDown(*conn.Conn) {}

// Ended implements conn.Owner.
func (p *rdmPeer) Ended(c *conn.Conn, cause error) {
	if c == p.loopback {
		p.loopback = nil
	} else {
		p.entry.Ended(c, cause)
	}
}
