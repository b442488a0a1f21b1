package xfer

import (
	"cmp"
	"fmt"
	"syscall"

	"github.com/ringfab/ringfab/internal/wire"
	"github.com/ringfab/ringfab/op"
)

// This file has every way in which an outgoing operation ends early.

// maxCopy is the most that cancels copy to keep a connection alive.
const maxCopy = 64 << 20

// ErrFault reports a local buffer whose mapping does not allow the access.
var ErrFault = fmt.Errorf("%w: the buffer's memory faults: %w", op.ErrInvalid, syscall.EFAULT)

// NotSent adds to a cause that the operation had no effect.
func NotSent(cause error) error { return fmt.Errorf("%w (%w)", cause, op.ErrNotSent) }

// OutcomeUnknown adds to a cause that the operation may have taken effect.
func OutcomeUnknown(cause error) error { return fmt.Errorf("%w (%w)", cause, op.ErrOutcomeUnknown) }

// Cancel finishes a caller's operation now, and leaves the stream well formed. Only
// one whose buffers the kernel holds, or whose file it writes, is left, Stranded.
func (l *Link) Cancel(o *Op, cause error) {
	switch o.stage {
	case Armed:
		l.disarm(o, cause)
	case Queued:
		o.queue.Remove(o)
		l.Finish(o, NotSent(cause))
	case Announced, Cleared:
		l.cancelAnnounced(o, cause)
	case Writing:
		o.lane.cancelWriting(o, cause)
	case Awaiting:
		if !o.lingers || !l.WaiveAck(o) {
			o.lane.bury(o)
			l.Finish(o, OutcomeUnknown(cause))
		}
	case Split:
		o.Local.Stop(cause)
	case Stranded:
	default:
		o.misused("cannot be cancelled")
	}
	l.Wake()
}

// cancelAnnounced withdraws a send. libfabric has no frame for that, so it gets the
// message from a copy, as it would one that is half sent.
func (l *Link) cancelAnnounced(o *Op, cause error) {
	lane := o.lane
	if l.Extended() {
		o.queue.Remove(o)
		lane.messages.Withdraw(o, nil)
		lane.noteCutOff(lane.queuedFrames())
		l.Finish(o, NotSent(cause))
		return
	}
	c := l.Pool.Get(Copy)
	if o.Len > maxCopy-int(l.copied) || !l.Pool.copyPayload(c, o) {
		l.Pool.Put(c)
		l.Abort(fmt.Errorf("an announced message was taken back: %w", cause))
		return
	}
	c.link, c.Len, c.Seq, c.Index, c.WantsAck, c.loose = l, o.Len, o.Seq, o.Index, o.WantsAck, o.loose
	if o.loose { // a flush must wait for the copy instead
		l.stragglers.ops.Insert(&c.astray, c, &o.astray)
	}
	l.unfinished++
	l.copied += int32(c.Len)
	o.queue.replace(o, c)
	lane.messages.Withdraw(o, c)
	if o.WantsAck {
		l.Finish(o, OutcomeUnknown(cause))
	} else {
		l.Finish(o, nil)
	}
}

// cancelWriting lets a half-sent frame go on from a copy: it cannot be cut short.
func (l *Lane) cancelWriting(o *Op, cause error) {
	if o.isPart() && o.Role == Write { // its chunk is such a copy
		l.abandon(o)
		return
	}
	if from, to := o.payloadSpan(); o.refersToCaller() && (l.Out.Unsent(from, to) > maxCopy || !l.Out.CopyUnsent(from, to)) {
		l.link.Abort(fmt.Errorf("a half-sent frame was taken back: %w", cause))
		return
	}
	l.bury(o)
	if o.isPush() && (!o.WantsAck || o.lingers) {
		l.finishLocal(o) // its buffer is free and it will be sent, which is all that Local says
	} else {
		l.link.Finish(o, OutcomeUnknown(cause))
	}
}

func (o *Op) isPush() bool { return o.Role == Send || o.Role == Write }

// refersToCaller reports whether o's frame leaves from the caller's own buffers.
func (o *Op) refersToCaller() bool { return o.isPush() && o.Len > wire.CopyLimit && !o.isPart() }

// payloadSpan returns where in the stream those lie.
func (o *Op) payloadSpan() (from, to uint64) { return o.sentEnd - uint64(o.Len), o.sentEnd }

// bury gives o's place to a tombstone.
func (l *Lane) bury(o *Op) {
	if o == l.filling {
		l.filling = nil
		l.Sink.Clear()
	}
	if o.isPush() {
		l.abandon(o)
	}
	t := l.link.Pool.Get(Tombstone)
	t.standsFor, t.Len, t.Placed, t.WantsAck, t.frame, t.sentEnd = o.Role, o.Len, o.Placed, o.WantsAck, o.frame, o.sentEnd
	o.queue.replace(o, t)
}

// WaiveAck completes o if all that it waits for is its ack, and reports whether it did.
func (l *Link) WaiveAck(o *Op) bool {
	lane := o.lane
	if lane == nil || o.queue != &lane.acks {
		return false
	}
	lane.bury(o)
	lane.finishLocal(o)
	return true
}

// Spoil replaces what is unsent of a response by zeros. A ringfab peer learns why
// from the trailer.
func (l *Lane) Spoil(response *Op, why wire.Status) {
	end := response.sentEnd
	if l.link.Extended() {
		end -= wire.TrailerSize
	}
	l.Out.ZeroUnsent(end-uint64(response.Len), end)
	response.Status[0] = byte(why)
}

// SendFaulted says that the memory referred to at a position cannot be read. Only a
// response to a ringfab peer can say so half way; any other frame ends the stream.
func (l *Lane) SendFaulted(position uint64) {
	endsLater := func(o *Op) bool { return o.sentEnd > position }
	o, response := l.writing.Find(endsLater), l.responding.Find(endsLater)
	switch {
	case response == nil || (o != nil && o.sentEnd < response.sentEnd):
		o.Err = OutcomeUnknown(ErrFault)
	case l.link.Extended():
		l.Spoil(response, wire.Denied)
		return
	}
	l.link.Abort(fmt.Errorf("%w by this end: the memory of a half-sent frame faults", op.ErrReset))
}

// Fail ends the link and everything that is pending on it. Its stream, if it has
// had one, has ended.
func (l *Link) Fail(cause error) {
	if l.copied > 0 {
		l.NoteLoss(fmt.Errorf("a send that went on after a cancel: %w", OutcomeUnknown(cause)))
	}
	wasOpen := l.state != Connecting
	l.become(Ended)
	l.Disarm(cause)
	for s := l.stragglers; s != nil && s.split.Len() > 0; {
		s.split.Head().Local.Stop(cause)
	}
	if wasOpen {
		for lane := range l.lanes {
			lane.stop(cause)
		}
	}
	var unsent []*Queue
	for lane := range l.lanes {
		lane.control, lane.farewell = controlQueue{}, false
		unsent = append(unsent, lane.unsent()...)
	}
	if l.stragglers != nil {
		unsent = append(unsent, &l.stragglers.flushes)
	}
	if unsent = append(unsent, &l.untagged, &l.tagged, &l.queued); l.gate != nil {
		unsent = append(unsent, &l.gate.waiting)
	}
	for _, q := range unsent {
		l.finishAll(q, NotSent, cause)
	}
}

func (l *Link) finishAll(q *Queue, outcome func(error) error, cause error) {
	if q.Len() == 0 {
		return
	}
	for err := outcome(cause); q.Len() > 0; {
		l.Finish(q.Pop(), err)
	}
}

// stop ends the lane's protocols, and the operations that it has framed.
func (l *Lane) stop(cause error) {
	link := l.link
	l.messages.Stop()
	l.memory.Stop()
	l.messages, l.memory = nil, nil
	l.producer.Leave()
	l.lingering.Stop()
	l.Sink.Reset()
	l.filling = nil
	for _, q := range [...]*Queue{&l.acks, &l.fetches, &l.responding} {
		link.finishAll(q, OutcomeUnknown, cause)
	}
	if l.late != nil {
		link.finishAll(&l.late.deferred, OutcomeUnknown, cause)
	}
	for l.writing.Len() > 0 {
		o := l.writing.Pop()
		o.Err = cmp.Or(o.Err, OutcomeUnknown(cause))
		if o.refersToCaller() && l.Out.ZeroCopyPending(o.payloadSpan()) {
			link.Pool.Stranded.Push(o, Stranded)
		} else {
			link.Finish(o, o.Err)
		}
	}
}

// Released finishes the stranded operations, once the kernel has let go.
func (l *Lane) Released() {
	pool := l.link.Pool
	for o := range pool.Stranded.ops.All {
		if o.lane == l {
			pool.Stranded.Remove(o)
			l.link.Finish(o, o.Err)
		}
	}
	pool.Released.Raise()
}
