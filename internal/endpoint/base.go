// Package endpoint is the life of endpoints, and the way of an operation from its caller
// to a link or a receive queue. Nothing here waits. The domain's lock guards all of it.
package endpoint

import (
	"net/netip"

	"github.com/ringfab/ringfab/internal/conn"
	"github.com/ringfab/ringfab/internal/cq"
	"github.com/ringfab/ringfab/internal/progress"
	"github.com/ringfab/ringfab/internal/xfer"
	"github.com/ringfab/ringfab/op"
)

// Config is an endpoint's configuration, checked and with its defaults filled in.
type Config struct {
	conn.Setup     // its Queue is filled in from Rx
	Rx             *RxQueue
	Stats          *cq.Stats
	SendCQ, RecvCQ *cq.CQ // either may be nil
	SendDepth      int
	SharedDepth    *cq.SharedDepth // or nil
}

// Base is what a connected endpoint, an RDM and a shared receive queue have in common.
type Base struct {
	Config
	// Changed is raised when the state changes, and when an RDM's connection ends.
	Changed progress.Signal

	state   State
	sendErr error // why it takes no more sends
	recvErr error // why no more messages will come
	cause   error // why it has ended

	peers peers // nil for a shared queue
	// only is the one peer whose messages it takes from a shared queue.
	only   op.Peer
	sends  xfer.Pending
	lastTx *TxQueue // that was asked for; if it is stale, it has no open link
}

// peers is how an endpoint reaches its one peer, or its many.
type peers interface {
	// txQueue returns nil for a peer that is not the endpoint's.
	txQueue(to op.Peer) *TxQueue
	// hold takes an operation for a peer that has no open link.
	hold(tx *TxQueue, o *xfer.Op)
	// aim turns the peer that a directed receive names into the one whose messages it takes.
	aim(o *xfer.Op)
	// hears reports whether a receive that names a peer needs neither aim nor checkSource.
	hears(from op.Peer) bool
	// checkSource returns an error for a directed receive whose peer is not the endpoint's,
	// or else, as gone, why no more messages can come from there.
	checkSource(o *xfer.Op) (gone, err error)
}

func (b *Base) init(config Config, state State, p peers) {
	b.Config, b.state, b.peers, b.lastTx = config, state, p, &noTx
	b.Queue = b.Rx.queue
	if b.Rx.owner == nil {
		b.Rx.owner = b
	}
}

// SharesRx reports whether the receive queue is a shared one's.
func (b *Base) SharesRx() bool { return b.Rx.owner != b }

func (b *Base) newLink(peer op.Peer) *xfer.Link {
	link := xfer.NewLink(xfer.Env{Pool: b.Pool, Clock: b.Clock, Stats: b.Stats, SendCQ: b.SendCQ, RecvCQ: b.RecvCQ}, peer)
	link.HoldsUntilSent = b.SharedDepth != nil
	return link
}

// Owns reports whether a pending operation was posted here.
func (b *Base) Owns(o *xfer.Op) bool { return o.Stats == b.Stats }

// noteConnected and noteEnded keep the statistics and the log.
func (b *Base) noteConnected(c *conn.Conn) {
	if c.Dialed {
		b.Stats.Count(cq.Dialed)
	} else {
		b.Stats.Count(cq.Accepted)
	}
	b.Log.Established(c)
}

func (b *Base) noteEnded(c *conn.Conn, cause error) {
	b.Stats.Ended(cause)
	b.Log.Ended(c.Remote, cause)
}

// NoteFailed follows a dial or an accept that has made no connection.
func (b *Base) NoteFailed(peer netip.AddrPort, cause error) {
	b.Stats.Failed(cause)
	b.Log.Ended(peer, cause)
}

// close is the last step of an endpoint that has ended.
func (b *Base) close(sendErr error) {
	b.become(Closed, sendErr)
	if !b.SharesRx() && b.Rx.Feeders == 0 {
		b.Queue.DropHeld()
	}
}
