package xfer

import (
	"cmp"
	"fmt"

	"github.com/ringfab/ringfab/internal/wire"
	"github.com/ringfab/ringfab/op"
)

// NotSent adds to a cause that the operation had no effect.
func NotSent(cause error) error { return fmt.Errorf("%w (%w)", cause, op.ErrNotSent) }

// OutcomeUnknown adds to a cause that the operation may have taken effect.
func OutcomeUnknown(cause error) error { return fmt.Errorf("%w (%w)", cause, op.ErrOutcomeUnknown) }

// Cancel finishes a pending operation now, and leaves the stream well formed.
func (l *Link) Cancel(o *Op, cause error) {
	switch o.queue {
	case &l.waiting:
		l.waiting.Remove(o)
		if o.Kind == op.Read {
			l.waitingReads--
		}
		cause = NotSent(cause)
	case &l.Announced, &l.replies:
		if o.queue == &l.Announced {
			l.orphan(o) // its index is in use until the peer clears it
		} else {
			l.replies.Remove(o)
		}
		l.Reply(&wire.Header{Op: wire.Withdraw, Code: o.Code})
		cause = NotSent(cause)
	case &l.writing:
		l.cancelWriting(o, cause)
		return
	default:
		if l.Fetching && o == l.Fetches.head {
			l.Landing.Clear()
		}
		l.orphan(o)
		cause = OutcomeUnknown(cause)
	}
	l.Pool.Finish(o, cause)
	l.Wake()
}

// cancelWriting lets a half-sent frame go on from a copy: it cannot be cut short.
func (l *Link) cancelWriting(o *Op, cause error) {
	isPush := o.Kind == op.Send || o.Kind == op.Write
	if isPush && o.Len > CopyLimit && !l.Out.Reclaim(o.Position-uint64(o.Len), o.Position, true) {
		l.Out.End(fmt.Errorf("a half-sent frame was taken back: %w", cause))
		return
	}
	l.orphan(o)
	if isPush && !o.Acked {
		l.Pool.Finish(o, nil) // its buffer is free and it will be sent, which is all that Local says
	} else {
		l.Pool.Finish(o, OutcomeUnknown(cause))
	}
}

// orphan replaces o by a record that takes its answer.
func (l *Link) orphan(o *Op) {
	stand := l.Pool.Get()
	stand.Kind, stand.Len, stand.Acked, stand.Code, stand.Position = o.Kind, o.Len, o.Acked, o.Code, o.Position
	o.queue.Insert(stand, o)
	o.queue.Remove(o)
}

// WaiveAck completes o if all that it waits for is its ack, and reports whether it did.
func (l *Link) WaiveAck(o *Op) bool {
	if o.queue != &l.acks {
		return false
	}
	l.orphan(o)
	l.Pool.Finish(o, nil)
	return true
}

// Spoil replaces what is unsent of a read response by zeros. A ringfab peer learns
// why from the trailer.
func (l *Link) Spoil(response *Op, why wire.Status) {
	end := response.Position
	if l.Extended() {
		end -= wire.TrailerSize
	}
	l.Out.Reclaim(end-uint64(response.Len), end, false)
	response.Trailer[0] = byte(why)
}

// SendFaulted says that the lent memory at a position cannot be read. Only a read
// response to a ringfab peer can say so half way; any other frame ends the stream.
func (l *Link) SendFaulted(position uint64) {
	o := l.writing.Find(func(o *Op) bool { return o.Position > position })
	if o.Frame == wire.ReadResponse && l.Extended() {
		l.Spoil(o, wire.Denied)
	} else {
		o.Err = OutcomeUnknown(ErrFault)
		l.Out.End(fmt.Errorf("%w by this end: the memory of a half-sent frame faults", op.ErrReset))
	}
}

// Fail finishes everything that is pending, once the stream has ended. What the
// kernel still holds is stranded until Released.
func (l *Link) Fail(cause error) {
	l.leaveWaitlist()
	if l.messages != nil {
		l.messages.Stop()
		l.memory.Stop()
		l.messages, l.memory = nil, nil
	}
	l.Landing.Reset()
	for _, q := range l.queues() {
		if q.head == nil {
			continue
		}
		err := NotSent(cause)
		if q == &l.acks || q == &l.Fetches || q == &l.writing {
			err = OutcomeUnknown(cause)
		}
		for q.head != nil {
			o := q.Pop()
			o.Err = cmp.Or(o.Err, err)
			if q == &l.writing && o.Len > CopyLimit && l.Out.Holds(o.Position-uint64(o.Len), o.Position) {
				l.stranded = append(l.stranded, o)
				l.Pool.Stranded.Push(o)
			} else {
				l.Pool.Finish(o, o.Err)
			}
		}
	}
}

// Released finishes the stranded operations, once the kernel has let go.
func (l *Link) Released() {
	for _, o := range l.stranded {
		l.Pool.Stranded.Remove(o)
		l.Pool.Finish(o, o.Err)
	}
	l.stranded = nil
	l.Pool.Released.Raise()
}
