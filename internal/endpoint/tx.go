package endpoint

import (
	"cmp"
	"fmt"

	"github.com/ringfab/ringfab/cm"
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

func (b *Base) newTxQueue(peer op.Peer) TxQueue {
	return TxQueue{Peer: peer, Quota: cq.Quota{CQ: b.SendCQ, Depth: b.SendDepth}}
}

// Tx finds where operations for a peer go, or says why they cannot.
func (b *Base) Tx(to op.Peer) (*TxQueue, error) {
	if b.refusal != nil {
		return nil, b.refusal
	}
	if tx := b.peers.txQueue(to); tx != nil {
		return tx, nil
	}
	return nil, op.ErrUnknownPeer
}

func (tx *TxQueue) isOpen() bool { return tx.link != nil && tx.link.State() == xfer.Open }

// Submit accepts an outgoing operation, or leaves it to the caller with an error.
func (b *Base) Submit(to op.Peer, o *xfer.Op) (*TxQueue, error) {
	tx := b.openTx(to)
	if tx == nil {
		return b.submitForLater(to, o)
	}
	if err := checkSupport(tx.link, o); err != nil {
		return nil, err
	}
	if err := o.Admit(&tx.Quota, b.Stats); err != nil {
		return nil, err
	}
	b.sends.Add(o)
	tx.link.Post(o)
	return tx, nil
}

func (b *Base) submitForLater(to op.Peer, o *xfer.Op) (*TxQueue, error) {
	tx, err := b.Tx(to)
	if err == nil {
		err = o.Admit(&tx.Quota, b.Stats)
	}
	if err != nil {
		return nil, err
	}
	b.sends.Add(o)
	b.peers.hold(tx, o)
	return tx, nil
}

// checkSupport spares the caller a completion for what is known to fail.
func checkSupport(link *xfer.Link, o *xfer.Op) error {
	var needed wire.Features
	if o.Tagged {
		needed = wire.FeatureTagged
	} else if o.Role == xfer.Atomic {
		needed = wire.FeatureAtomics
	}
	if link.Features&needed != needed {
		return fmt.Errorf("%w: this peer lacks the capability %q", op.ErrUnsupported, cm.Caps(needed))
	}
	return nil
}

// openTx is a quicker Tx, which returns nil unless the peer has an open link. None
// has once the endpoint refuses sends.
func (b *Base) openTx(to op.Peer) *TxQueue {
	if tx := b.lastTx; tx != nil && tx.Peer == to && tx.isOpen() {
		return tx
	}
	return b.lookUpOpenTx(to)
}

func (b *Base) lookUpOpenTx(to op.Peer) *TxQueue {
	if b.lastTx, _ = b.Tx(to); b.lastTx != nil && b.lastTx.isOpen() {
		return b.lastTx
	}
	return nil
}

// SendFast queues a small Local send on the spot, if nothing is in its way. It
// leaves every error to Submit.
func (b *Base) SendFast(to op.Peer, payload []byte, tag uint64, tagged bool) bool {
	tx := b.openTx(to)
	return tx != nil && tx.link.Messages().SendFast(payload, tag, tagged)
}

// PostFast is SendFast for a post.
func (b *Base) PostFast(to op.Peer, payload []byte, id, tag uint64, tagged, silent bool) bool {
	tx := b.openTx(to)
	if tx == nil || !tx.Quota.Admits() || !tx.link.Messages().SendFast(payload, tag, tagged) {
		return false
	}
	if !silent {
		tx.Quota.Reserve()
		xfer.Describe(tx.Quota.Commit(), op.Send, id, to, len(payload), tag)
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

// wakeSenders has those who wait for room in the CQ see that they may be refused.
func (b *Base) wakeSenders() {
	if b.SendCQ != nil {
		b.SendCQ.Space.Raise()
	}
}
