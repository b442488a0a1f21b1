package endpoint

import (
	"cmp"

	"github.com/ringfab/ringfab/internal/conn"
	"github.com/ringfab/ringfab/internal/cq"
	"github.com/ringfab/ringfab/internal/wire"
	"github.com/ringfab/ringfab/internal/xfer"
	"github.com/ringfab/ringfab/op"
)

// TxQueue is where the operations for one peer go.
type TxQueue struct {
	Peer  op.Peer
	Quota cq.Quota
	link  *xfer.Link // nil while an RDM has no use for one
	// lost is what ended connections have left for the next Flush or Shutdown to report.
	lost error
	// doubt is for Flush alone. A libfabric peer has shut down with our sends at its host,
	// which is as well as it can end, but does not show that its library has them.
	doubt error
}

// Outlook is how the outgoing operations for one peer stand.
type Outlook struct {
	Conn    *conn.Conn // nil without one
	Pending int
	Oldest  *xfer.Op // nil if none is pending
}

// noTx stands for the queue of a peer that cannot be reached. It is never changed.
var noTx TxQueue

func (b *Base) newTxQueue(peer op.Peer) TxQueue {
	return TxQueue{Peer: peer, Quota: cq.Quota{CQ: b.SendCQ, Depth: b.SendDepth, Shared: b.SharedDepth, Total: &b.Stats.Totals.Sends}}
}

// Tx finds where operations for a peer go, or says why they cannot.
func (b *Base) Tx(to op.Peer) (*TxQueue, error) {
	if b.sendErr != nil {
		return nil, b.sendErr
	}
	if tx := b.peers.txQueue(to); tx != nil {
		b.lastTx = tx
		return tx, nil
	}
	return nil, op.ErrUnknownPeer
}

func (tx *TxQueue) isOpen() bool { return tx.link != nil && tx.link.State() == xfer.Open }

// Submit accepts an outgoing operation, or leaves it to the caller with an error.
func (b *Base) Submit(to op.Peer, o *xfer.Op) (tx *TxQueue, err error) {
	tx = b.recentTx(to)
	open := tx.isOpen() // none is, once the endpoint refuses sends
	if !open {
		if tx, err = b.Tx(to); err != nil {
			return nil, err
		}
	}
	if open && o.Role == xfer.Send && tx.link.PeerDrains() {
		err = op.ErrDraining
	} else if open && !tx.link.Supports(o) {
		err = tx.link.WhyNot(o)
	}
	if err == nil {
		err = o.Admit(&tx.Quota, b.Stats)
	}
	if err != nil {
		return nil, err
	}
	o.Named, o.Began = tx.Peer, b.Stamp()
	if b.sends.Add(o); open {
		tx.link.Post(o)
	} else {
		b.peers.hold(tx, o)
	}
	return tx, nil
}

// recentTx is a quicker Tx. Instead of an error, it returns a queue with no open link.
func (b *Base) recentTx(to op.Peer) *TxQueue {
	if b.lastTx.Peer == to {
		return b.lastTx
	}
	return b.lookUpTx(to)
}

//go:noinline // so that recentTx is inlined
func (b *Base) lookUpTx(to op.Peer) *TxQueue {
	if _, err := b.Tx(to); err != nil {
		b.lastTx = &noTx
	}
	return b.lastTx
}

// SendFast queues a small Local send on the spot, if nothing is in its way. It
// leaves every error to Submit.
func (b *Base) SendFast(to op.Peer, payload []byte, tag uint64, tagged bool) bool {
	link := b.recentTx(to).link
	return link != nil && link.MaySendFast() && link.Messages().SendFast(payload, tag, tagged)
}

// PostFast is SendFast for a post.
func (b *Base) PostFast(to op.Peer, payload []byte, id, tag uint64, tagged, silent bool) bool {
	tx := b.recentTx(to)
	if link := tx.link; link == nil || !tx.Quota.Admits() || !link.MaySendFast() || !link.Messages().SendFast(payload, tag, tagged) {
		return false
	}
	if !silent {
		xfer.Describe(tx.Quota.ReserveAndCommit(), op.Send, id, to, len(payload), tag)
	}
	return true
}

// PostWriteFast is PostFast for a small Local write.
func (b *Base) PostWriteFast(to op.Peer, payload []byte, remote wire.IOV, id uint64, silent bool) bool {
	tx := b.recentTx(to)
	if link := tx.link; link == nil || !tx.Quota.Admits() || !link.MaySendFast() || !link.WriteFast(payload, remote) {
		return false
	}
	if !silent {
		xfer.Describe(tx.Quota.ReserveAndCommit(), op.Write, id, to, len(payload), 0)
	}
	return true
}

// TakeLoss returns, once, what a flush on one of the peer's links must report.
func (tx *TxQueue) TakeLoss(flushed *xfer.Link) error {
	err := cmp.Or(tx.lost, tx.doubt)
	if tx.lost, tx.doubt = nil, nil; err == nil {
		err = flushed.TakeLoss()
	}
	return err
}

// SendsPending counts the outgoing operations, to all peers.
func (b *Base) SendsPending() int { return b.sends.Len() }

// FindSend returns the oldest outgoing post with an id, or nil.
func (b *Base) FindSend(id uint64) *xfer.Op { return b.sends.WithID(b.Stats, id) }

// wakeSenders has those who wait for room in the CQ, or in a shared depth, see that they may be refused.
func (b *Base) wakeSenders() {
	if b.SendCQ != nil {
		b.SendCQ.Space.Raise()
	}
	if b.SharedDepth != nil {
		b.SharedDepth.Space.Raise()
	}
}
