package msg

import (
	"fmt"
	"sync/atomic"

	"github.com/ringfab/ringfab/internal/xfer"
	"github.com/ringfab/ringfab/op"
)

// A probe matches as a receive does, but only claims its message. That stays held, with its
// memory and its credit, on a side of its own where no pattern finds it.

var errClaimGone = fmt.Errorf("%w: the claimed message is not here: it was received, or its sender has cancelled it or gone", op.ErrCanceled)

// lastClaim is the whole process's, so that one queue's claim means nothing to another.
var lastClaim atomic.Uint64

// claim ends a probe with m, which may have yet to be held.
func (q *queue) claim(m *message, probe *xfer.Op) {
	if q.ownRare().byClaim == nil {
		q.rare.byClaim = map[uint64]*message{}
	}
	if probe.Stage() == xfer.Posted {
		q.side(m.tagged).posted.remove(probe)
	}
	held := m.isHeld()
	if held {
		q.unhold(m)
	}
	if m.claim = lastClaim.Add(1); held {
		q.hold(m)
	}
	q.rare.byClaim[m.claim] = m
	probe.Claim, probe.Placed = m.claim, m.length
	m.from.attribute(probe, m.tag, m.data, m.hasData)
	q.pool.Finish(probe, nil)
}

// claimed returns the held message that has a claim, or nil.
func (q *queue) claimed(number uint64) *message {
	if m := q.ownRare().byClaim[number]; m != nil && m.isHeld() {
		return m
	}
	return nil
}
