package endpoint

import (
	"cmp"

	"github.com/ringfab/ringfab/internal/cq"
	"github.com/ringfab/ringfab/internal/xfer"
	"github.com/ringfab/ringfab/op"
)

// RxQueue is a receive queue with its bound. It is one endpoint's, or shared.
type RxQueue struct {
	Quota   cq.Quota
	Feeders int // endpoints that can still bring messages

	owner           *Base
	queue           xfer.RecvQueue
	recvs, discards *xfer.Pending
}

// NewRxQueue returns a queue that belongs to the first endpoint to be given it.
func NewRxQueue(queues xfer.RecvQueues, quota cq.Quota, limits xfer.RecvLimits) *RxQueue {
	q := &RxQueue{Quota: quota}
	q.queue = queues.New(&q.Quota, limits)
	q.recvs, q.discards = q.queue.Pending()
	return q
}

// Err returns why no more endpoints can share the queue, or nil.
func (q *RxQueue) Err() error {
	if q.owner == nil || q.owner.state != Closed {
		return nil
	}
	return q.owner.sendErr
}

// fail cancels the receives and the discards that find picks.
func (q *RxQueue) fail(cause error, find func(*xfer.Pending) *xfer.Op) {
	for _, pending := range [...]*xfer.Pending{q.recvs, q.discards} {
		for o := find(pending); o != nil; o = find(pending) {
			q.queue.Cancel(o, cause)
		}
	}
}

// failFrom cancels the receives that are directed at a peer.
func (q *RxQueue) failFrom(peer op.Peer, cause error) {
	q.queue.Promote()
	q.fail(cause, func(p *xfer.Pending) *xfer.Op { return p.Naming(peer) })
}

// awaits reports whether a receive is directed at a peer.
func (q *RxQueue) awaits(peer op.Peer) bool {
	q.queue.Promote()
	return q.recvs.Naming(peer) != nil
}

// failRecvs cancels the receives that were posted here.
func (b *Base) failRecvs(cause error) {
	b.promote()
	b.Rx.fail(cause, func(p *xfer.Pending) *xfer.Op { return p.OwnedBy(b.Stats) })
}

// endRecvs says that the peers have obeyed a drain. The messages that are held can still be received.
func (b *Base) endRecvs() {
	if b.recvErr == nil {
		b.recvErr = op.ErrDraining
		b.failRecvs(op.ErrDraining)
	}
	b.Changed.Raise()
}

// promote gives a record to each of the endpoint's fast receives, if it can have any.
func (b *Base) promote() {
	if b.only == op.AnyPeer {
		b.Queue.Promote()
	}
}

// MayRecvFast reports whether a receive needs none of Recv's checks.
func (b *Base) MayRecvFast(from op.Peer) bool {
	return b.recvErr == nil && b.only == op.AnyPeer && (from == op.AnyPeer || (b.peers != nil && b.peers.hears(from)))
}

// direct narrows o to the peers that it may hear. It returns, as gone, why it cannot
// wait for a message.
func (b *Base) direct(o *xfer.Op) (gone, err error) {
	if b.state == Closed {
		return nil, b.sendErr
	}
	if o.Peer|b.only != op.AnyPeer && b.peers != nil {
		gone, err = b.peers.checkSource(o)
	}
	if gone == nil {
		gone = b.recvErr
	}
	return gone, err
}

// Recv accepts a receive, or leaves it to the caller with an error.
func (b *Base) Recv(o *xfer.Op) error {
	gone, err := b.direct(o)
	if err != nil {
		return err
	}
	if gone != nil {
		if _, held := b.Queue.Peek(o); !held {
			return gone
		}
	}
	if err := o.Admit(&b.Rx.Quota, b.Stats); err != nil {
		return err
	}
	from := o.Name()
	b.Queue.Post(o)
	switch { // a multi-receive has taken all that there will ever be
	case gone == nil:
	case b.recvErr != nil:
		b.failRecvs(gone)
	default:
		b.Rx.failFrom(from, gone)
	}
	return nil
}

// Discard accepts an operation of that role, or leaves it to the caller with an error.
func (b *Base) Discard(o *xfer.Op) error {
	gone, err := b.direct(o)
	if err != nil {
		return err
	}
	if gone != nil {
		if _, held := b.Queue.Peek(o); !held {
			b.Pool.Put(o)
			return nil
		}
	}
	o.Stats = b.Stats
	b.Queue.Post(o)
	return nil
}

// Peek describes the message that o would match.
func (b *Base) Peek(o *xfer.Op) (op.Completion, bool) {
	if b.state == Closed {
		return op.Completion{}, false
	}
	if o.Peer = cmp.Or(b.only, o.Peer); o.Peer != op.AnyPeer && b.peers != nil {
		b.peers.aim(o)
	}
	return b.Queue.Peek(o)
}

// CancelRecv takes back the oldest receive with an id that was posted here.
func (b *Base) CancelRecv(id uint64) bool {
	b.promote()
	o := b.Rx.recvs.WithID(b.Stats, id)
	if o != nil {
		b.Queue.Cancel(o, op.ErrCanceled)
	}
	return o != nil
}
