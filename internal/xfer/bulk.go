package xfer

import (
	"fmt"
	"time"

	"github.com/ringfab/ringfab/internal/progress"
	"github.com/ringfab/ringfab/internal/wire"
	"github.com/ringfab/ringfab/op"
)

// This file has a link's second lane, which takes the loose operations that are large.
//
// Each lane keeps its own order, and answers come on the lane that asked. Between the two,
// an Interlock has the peer wait with one lane until so many frames of the other have taken effect.
//
//   - The bulk lane follows all that the first has framed.
//   - The first follows what its callers have seen the end of: the sends and writes that
//     have completed at Local, or were cut off.
//
// An Interlock names only frames that were queued before it, so two never wait for each other.

// LargeFrom is the least size of those. Below it, the interlocks would cost more than a tenth of the rate.
const LargeFrom = 128 << 10

// ErrLaneEnded ends the rest of a connection.
var ErrLaneEnded = fmt.Errorf("%w: one of its lanes has ended", op.ErrReset)

// bulkState is how far a link has got with its bulk lane.
type bulkState uint8

const (
	noBulkYet bulkState = iota
	bulkWanted
	bulkSought // it is being opened, or cannot be
	bulkOpen
)

// interlocks is what a Lane knows of the order between it and the other.
type interlocks struct {
	other *Lane // nil unless the link has two

	// Our last Interlock named so many of the other's frames, and was our frame number interlockedAt.
	interlocked, interlockedAt uint64
	cutOff                     uint64 // the last frame about an operation that was taken back

	arrived uint64 // the frames that have taken effect here
	awaited uint64 // by the other lane, or 0

	lingering progress.Timer
}

func (l *Lane) isFirst() bool { return l == &l.link.Lane }

// WantsBulk reports, once, that an operation would have taken the bulk lane.
func (l *Link) WantsBulk() bool {
	if l.bulk != bulkWanted {
		return false
	}
	l.bulk = bulkSought
	return true
}

// AddBulk returns a second lane, which serves the peer. Our own operations wait for UseBulk.
func (l *Link) AddBulk(out Writer, memory Memory) *Lane {
	first, bulk := &l.Lane, &Lane{link: l, Out: out}
	first.other, bulk.other, bulk.producer.Stream = bulk, first, out
	bulk.messages, bulk.memory = first.messages.Fork(bulk), memory.Attach(bulk)
	l.bulk = bulkSought
	return bulk
}

// UseBulk follows AddBulk, once both ends have the lane.
func (l *Link) UseBulk() {
	l.bulk = bulkOpen
	waiting := l.Lane.loose
	if waiting == nil {
		return
	}
	for _, q := range [...]*Queue{&waiting.sends, &waiting.others} {
		for o := range q.ops.All {
			if o.loose && l.isBulk(o) { // a part may be here and not loose
				q.Remove(o)
				l.Lane.other.takeLoose(o)
			}
		}
	}
}

// UsesBulk reports whether UseBulk has been called.
func (l *Link) UsesBulk() bool { return l.bulk == bulkOpen }

// Used reports whether a frame has gone or come on the lane.
func (l *Lane) Used() bool { return l.frames|l.arrived != 0 }

func (l *Link) laneFor(o *Op) *Lane {
	switch {
	case !l.isBulk(o):
	case l.bulk == bulkOpen:
		return l.Lane.other
	case l.bulk == noBulkYet && l.hearsBack(o):
		l.bulk = bulkWanted
		l.Lane.Out.Wake() // whoever pumps sees to it
	}
	return &l.Lane
}

// hearsBack reports whether the peer will soon send something anyway. If not, it must not be made
// to: a frame that meets a closed socket draws a reset, which drops what that had yet to send.
func (l *Link) hearsBack(o *Op) bool {
	return o.Role == Read || o.WantsAck || l.Lane.Out.Position()+uint64(o.Len) >= uint64(l.Theirs.Window/4)
}

// precedes returns how many of the lane's frames the other's next operation must follow.
func (l *Lane) precedes() uint64 {
	if l.isFirst() {
		return max(l.frames, l.cutOff)
	}
	return max(l.lastLocal, l.cutOff)
}

func (l *Lane) needsInterlock() bool {
	return l.other != nil && l.other.precedes() > max(l.interlocked, l.other.confirmed)
}

// Interlock has the lane's next frame follow what it must of the other's.
func (l *Lane) Interlock() {
	if !l.needsInterlock() {
		return
	}
	l.interlocked = l.other.precedes()
	l.QueueControl(&wire.Header{Op: wire.Interlock, Count: l.interlocked})
	l.interlockedAt = l.queuedFrames()
}

func (l *Lane) queuedFrames() uint64 { return l.frames + uint64(l.control.frames.Len()) }

// noteCutOff says that an operation whose last frame has this number was taken back.
// Its caller may repeat it, on either lane.
func (l *Lane) noteCutOff(frame uint64) { l.cutOff, l.link.unhindered = max(l.cutOff, frame), false }

// considerLingering may have a blocking send wait for an ack. Once it has returned, small calls must
// follow it, through all that the sockets hold. While other callers keep the lane busy, waiting is free.
func (l *Lane) considerLingering(o *Op) {
	if o.Role == Send && o.Blocking && !o.WantsAck && o.Index == 0 && !l.isFirst() && l.link.stragglers.ops.Len() > 1 && l.Out.Courteous() {
		o.WantsAck, o.lingers = true, true
	}
}

// boundLingering sees to it that a Local send does not depend on the peer's progress.
func (l *Lane) boundLingering() {
	const patience = 100 * time.Millisecond
	if l.lingering.Running() {
		return
	}
	confirmed := l.confirmed
	l.lingering.Set(l.link.Clock, patience, func() {
		for o := range l.acks.ops.All {
			if o.lingers && l.confirmed == confirmed {
				l.link.WaiveAck(o)
			} else if o.lingers {
				l.boundLingering()
			}
		}
	})
}

// confirm says that a frame has taken effect, and with it all that it follows.
func (l *Lane) confirm(frame uint64) {
	if l.confirmed = max(l.confirmed, frame); l.other != nil && frame > l.interlockedAt {
		l.other.confirmed = max(l.other.confirmed, l.interlocked)
	}
}

// meetInterlock takes the peer's.
func (l *Lane) meetInterlock(frames uint64) (wire.Verdict, error) {
	switch other := l.other; {
	case other == nil:
		return wire.Pause, wire.Violation("an interlock on a connection with one lane")
	case other.arrived >= frames:
		return wire.Proceed, nil
	case l.awaited != 0:
		return wire.Pause, wire.Violation("interlocks that wait for each other")
	case other.Ended:
		return wire.Pause, ErrLaneEnded
	default:
		other.awaited = frames
		other.Out.Expect()
		return wire.Wait, nil
	}
}

// arrive follows each frame that has taken effect.
func (l *Lane) arrive() {
	if l.arrived++; l.arrived == l.awaited {
		l.awaited = 0
		l.other.Out.Resume()
	}
}
