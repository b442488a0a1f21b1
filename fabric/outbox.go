package fabric

import (
	"cmp"
	"fmt"

	"github.com/ringfab/ringfab/cm"
	"github.com/ringfab/ringfab/internal/conn"
	"github.com/ringfab/ringfab/internal/wire"
	"github.com/ringfab/ringfab/internal/xfer"
	"github.com/ringfab/ringfab/op"
)

// outbox is where the operations for one peer go.
type outbox struct {
	peer    op.Peer
	account xfer.Account
	conn    *conn.Conn // nil while there is none to take them
	// Meanwhile they wait here, and connect is called.
	waiting xfer.Queue
	connect func()
	// lost is what an ended connection has left for the next Flush or Shutdown to report.
	lost error
}

func (p *port) newOutbox(peer op.Peer) outbox {
	return outbox{peer: peer, account: xfer.Account{CQ: p.setup.SendCQ, Depth: p.sendDepth}}
}

// unsupported spares the caller a completion for what is known to fail.
func (b *outbox) unsupported(o *xfer.Op) error {
	if (!o.Tagged && o.Kind != op.Atomic) || b.conn == nil || !b.conn.Started {
		return nil
	}
	needed := wire.FeatureTagged
	if o.Kind == op.Atomic {
		needed = wire.FeatureAtomics
	}
	if b.conn.Link.Features&needed == 0 {
		return fmt.Errorf("%w: this peer lacks the capability %q", op.ErrUnsupported, cm.Caps(needed))
	}
	return nil
}

func (b *outbox) cancel(d *Domain, o *xfer.Op, cause error) {
	switch o.Queue() {
	case &d.pool.Stranded:
	case &b.waiting:
		b.waiting.Remove(o)
		d.pool.Finish(o, xfer.NotSent(cause))
	default:
		b.conn.Cancel(o, cause)
	}
}

// withdraw cancels a blocking operation, and returns once it is done.
func (b *outbox) withdraw(d *Domain, o *xfer.Op, cause error) {
	b.cancel(d, o, cause)
	d.awaitStranded(func(stranded *xfer.Op) bool { return stranded == o })
}

func (b *outbox) cancelPost(d *Domain, id uint64) bool {
	var o *xfer.Op
	if b.conn != nil {
		o = b.conn.Link.Find(postWithID(id))
	}
	if o = cmp.Or(o, b.waiting.Find(postWithID(id))); o != nil {
		b.cancel(d, o, op.ErrCanceled)
	}
	return o != nil
}
