package fabric

import (
	"math"

	"github.com/ringfab/ringfab/internal/cq"
	"github.com/ringfab/ringfab/internal/life"
)

const (
	defaultSendDepth   = 1024
	defaultSharedDepth = 4 * defaultSendDepth
	defaultRecvDepth   = 16384
	defaultBacklog     = 4 << 20
	defaultMaxHeld     = 256 << 20
)

// Queues says where an endpoint's operations wait and complete. The zero value
// serves blocking calls.
type Queues struct {
	_ [0]func()

	// CQ takes the completions of posts. RecvCQ, if set, takes those of receives
	// and the [op.RemoteWrite] entries instead. With neither, those entries are
	// only counted.
	CQ, RecvCQ *CQ
	// RecvQueue, if set, is shared with other endpoints in place of a queue of the
	// endpoint's own. Receives then complete on its CQ.
	RecvQueue *RecvQueue
	// SendQueue, if set, bounds the outgoing posts of all that share it, on top of SendDepth.
	SendQueue *SendQueue
	Counters  Counters

	// SendDepth is how many outgoing posts may be pending, per peer: 1,024 by default.
	SendDepth int
	// RecvDepth is how many receives may be posted: 16,384 by default.
	RecvDepth int
	// Backlog is how many bytes of unmatched messages are held, per peer, before
	// its sends must wait: 4 MiB by default, at least 16 KiB. Each message counts
	// 128 bytes more than its length. Those that cancelled receives leave behind
	// come on top, and so do up to 64 tagged ones from a libfabric peer.
	Backlog int
}

func (q *Queues) check(d *Domain) error {
	switch {
	case q.SendDepth < 0 || q.RecvDepth < 0:
		return invalid("queue depths of %d and %d", q.SendDepth, q.RecvDepth)
	case q.Backlog != 0 && (q.Backlog < life.MinWindow || q.Backlog > math.MaxInt32):
		return invalid("a Backlog of %d bytes, want %d to %d", q.Backlog, life.MinWindow, math.MaxInt32)
	case q.CQ.foreignTo(d) || q.RecvCQ.foreignTo(d) || q.SendQueue.foreignTo(d) || (q.RecvQueue != nil && q.RecvQueue.domain != d):
		return invalid("a queue of another domain")
	case q.RecvQueue != nil:
		return q.RecvQueue.base.Rx.Err()
	}
	return nil
}

func (q *CQ) foreignTo(d *Domain) bool { return q != nil && q.domain != d }

// inner returns nil for a nil CQ.
func (q *CQ) inner() *cq.CQ {
	if q == nil {
		return nil
	}
	return q.queue
}
