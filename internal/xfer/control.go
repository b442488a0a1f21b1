package xfer

import (
	"github.com/ringfab/ringfab/internal/mem"
	"github.com/ringfab/ringfab/internal/wire"
)

// controlFrame is a header that has no payload, tag or ranges.
type controlFrame struct {
	op           wire.Op
	code         uint8
	flags        wire.Flags
	value, count uint64
}

// controlQueue holds the control frames that wait for room.
type controlQueue struct {
	frames mem.FIFO[controlFrame]
	popped int

	// How many of the frames the peer has called for. Its announcements have a limit of
	// their own, and our cancels and deferrals are not its doing.
	replies, clears int32

	// The numbers, from 1, of the last frames that later ones can be added to.
	lastCredit, lastRefusal int
}

func (q *controlQueue) push(h *wire.Header) {
	// Nothing limits credits, or the refusals of Local writes, so they must not pile up.
	// A merged refusal loses its key, and is therefore the last resort.
	isRefusal := h.Op == wire.Refuse && !h.WantsAck()
	if (h.Op == wire.Credit && q.addTo(q.lastCredit, h)) || (isRefusal && q.replies >= maxAwaited && q.addTo(q.lastRefusal, h)) {
		return
	}
	*q.frames.Push() = controlFrame{h.Op, h.Code, h.Flags, h.Value, h.Count}
	q.count(h.Op, 1)
	if h.Op == wire.Credit {
		q.lastCredit = q.popped + q.frames.Len()
	} else if isRefusal {
		q.lastRefusal = q.popped + q.frames.Len()
	}
}

// addTo adds h's count to a frame, if that still waits.
func (q *controlQueue) addTo(number int, h *wire.Header) bool {
	if number <= q.popped {
		return false
	}
	q.frames.At(number - q.popped - 1).count += h.Count
	return true
}

func (q *controlQueue) pop() wire.Header {
	f := *q.frames.Head()
	q.frames.Pop()
	q.popped++
	q.count(f.op, -1)
	return wire.Header{Op: f.op, Code: f.code, Flags: f.flags, Value: f.value, Count: f.count}
}

func (q *controlQueue) count(frame wire.Op, change int32) {
	if frame == wire.Clear {
		q.clears += change
	} else if frame != wire.Withdraw && frame != wire.Abandon && frame != wire.Defer {
		q.replies += change
	}
}
