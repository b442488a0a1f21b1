package xfer

import (
	"github.com/ringfab/ringfab/internal/wire"
	"github.com/ringfab/ringfab/op"
)

// This file decides what leaves next. It is the only home of these rules.
//
//  1. Control frames go first, in their order. They have no payload.
//  2. Responses to the peer's reads and atomics, in their order, take turns by bytes
//     with our own operations. A Farewell follows every response.
//  3. Among our own, the body of a send that its receiver has cleared goes first. The
//     send was older than all that wait, or had the right to pass them.
//  4. The rest start in posting order. A send that is announced still waits, until its
//     body starts, and so does whatever is behind it.
//  5. But a read passes any send or flush that waits. A tagged send passes those that
//     are announced, and the untagged sends and flushes that wait behind those.
//     Nothing passes a write or an atomic.
//
// A send that lacks credit holds up the sends behind it only until msg announces it.

const (
	// maxAwaited bounds the frames that wait for an answer. It is well below
	// maxReplies, so two ringfab ends never pause each other over replies.
	maxAwaited = 1024
	// maxReplies is how many replies may wait before their requester is paused.
	maxReplies = 4096
)

// scheduler is the part of a Link that holds what waits to leave.
type scheduler struct {
	control   controlQueue
	responses Queue

	bodies Queue // of cleared sends
	queued Queue // not yet looked at, or behind a write or an atomic that must wait
	// What has been passed, or may be. Each is older than all that are queued.
	tagged, untagged Queue // the second has the flushes too
	announced        Queue // in posting order

	posts uint64
	// lead is how many bytes the responses are ahead of our own operations. Only one
	// frame counts towards it, so neither side saves up while the other has nothing.
	lead int64

	farewell   bool // is due
	peerDrains bool
	// unhindered remembers that MaySendFast, until anything is queued or the state changes.
	unhindered bool
}

// idle reports whether nothing waits for its turn.
func (s *scheduler) idle() bool {
	return s.control.frames.Len()|s.responses.Len()|s.bodies.Len()|s.queued.Len()|s.tagged.Len()|s.untagged.Len() == 0
}

// MaySendFast reports whether a send has nothing to wait for, and nothing to complete after.
func (l *Link) MaySendFast() bool { return l.unhindered || l.checkUnhindered() }

func (l *Link) checkUnhindered() bool {
	l.unhindered = l.state == Open && !l.peerDrains && l.idle() && l.announced.Len()|l.Lane.writing.Len() == 0 && !l.Lane.awaitsTooMany()
	return l.unhindered
}

// Post takes a caller's outgoing operation.
func (l *Link) Post(o *Op) {
	if l.state > Open {
		o.misused("is posted to a link that takes no more")
	}
	l.posts++
	l.unfinished++
	o.link, o.Peer, o.Seq, l.unhindered = l, l.Peer, l.posts, false
	if l.state == Open && l.idle() && l.Lane.takesOwn() && (l.announced.Len() == 0 || o.Role == Read || o.Tagged) && l.start(o) {
		return
	}
	if l.Keep(o) {
		l.queued.Push(o, Queued)
		l.Wake()
	}
}

// TakeOver posts, in their order, the operations that wait in a link that will never open.
func (l *Link) TakeOver(from *Link) {
	for from.queued.Len() > 0 {
		from.unfinished--
		if o := from.queued.Pop(); o.Role == Send && l.peerDrains {
			l.Pool.Finish(o, NotSent(op.ErrDraining))
		} else {
			l.Post(o)
		}
	}
}

// StopSends obeys a peer that drains. It is told once the sends that were accepted have left.
func (l *Link) StopSends() {
	if l.peerDrains, l.unhindered = true, false; l.state == Open { // or else our Goodbye tells it
		l.Post(l.Pool.Get(Drained))
	}
}

// PeerDrains reports whether the peer has asked for no more messages.
func (l *Link) PeerDrains() bool { return l.peerDrains }

// AwaitingMatch counts the sends that the peer knows of, and has no receive for.
func (l *Link) AwaitingMatch() int { return l.announced.Len() }

// QueueControl sends a frame that has no payload.
func (l *Link) QueueControl(h *wire.Header) {
	switch lane := &l.Lane; {
	case lane.HungUp || l.state == Ended:
	case h.Op == wire.Farewell && l.responses.Len() > 0:
		l.farewell = true
		lane.Out.Wake()
	case l.control.frames.Len() == 0 && lane.Out.Room():
		lane.Reserve(h, 0)
	default:
		l.control.push(h)
		l.unhindered = false
		lane.Out.Wake()
	}
}

// QueueResponse takes a Response or an Answer.
func (l *Link) QueueResponse(o *Op) {
	switch lane := &l.Lane; {
	case lane.HungUp:
		l.Pool.Put(o)
	case l.idle() && lane.Out.Room():
		l.memory.Start(lane, o)
	default:
		l.responses.Push(o, Queued)
		l.unhindered = false
		lane.Out.Wake()
	}
}

// Announce lists a send whose Announce frame has been queued.
func (l *Link) Announce(o *Op) { l.announced.InsertInOrder(o, Announced) }

// Clear lets an announced send's body go.
func (l *Link) Clear(o *Op) {
	l.announced.Remove(o)
	l.bodies.Push(o, Cleared)
	l.Wake()
}

// MayReply reports whether a frame that calls for a reply may be taken. If not,
// the stream offers it again after it has sent something.
func (l *Link) MayReply() bool {
	return int(l.control.replies)+l.responses.Len() < maxReplies || l.Lane.HungUp
}

// MayClear is MayReply for an Announce, of which the peer may have so many open.
func (l *Link) MayClear(limit uint32) bool { return uint32(l.control.clears) < limit || l.Lane.HungUp }

// Wake asks for a Pump if anything waits.
func (l *Link) Wake() {
	if l.waits() && l.Lane.Out != nil {
		l.Lane.Out.Wake()
	}
}

func (s *scheduler) waits() bool { return !s.idle() || s.announced.Len() > 0 || s.farewell }

// Pump frames what waits, and reports whether more could go given room.
func (l *Link) Pump() bool {
	for l.waits() {
		if !l.Lane.Out.Room() {
			return true
		}
		if !l.startNext() {
			break
		}
	}
	return false
}

func (l *Link) startNext() bool {
	lane := &l.Lane
	if l.control.frames.Len() > 0 {
		h := l.control.pop()
		lane.Reserve(&h, 0)
		return true
	}
	if l.farewell && l.responses.Len() == 0 {
		l.farewell = false
		lane.Reserve(&wire.Header{Op: wire.Farewell}, 0)
		return true
	}
	from := lane.Out.Position()
	switch {
	case (l.lead > 0 || l.responses.Len() == 0) && l.startOwn():
		l.lead = max(l.lead, 0) - int64(lane.Out.Position()-from)
	case l.responses.Len() > 0:
		l.memory.Start(lane, l.responses.Pop())
		l.lead = min(l.lead, 0) + int64(lane.Out.Position()-from)
	default:
		return false
	}
	return true
}

// startOwn starts one of our own operations, if any can.
func (l *Link) startOwn() bool {
	if !l.Lane.takesOwn() {
		return false
	}
	if l.bodies.Len() > 0 {
		return l.start(l.bodies.Pop())
	}
	for {
		if l.startPassed() {
			return true
		}
		o := l.queued.Head()
		switch {
		case o == nil:
			return false
		case o.Role == Send && o.Tagged:
			l.tagged.Push(l.queued.Pop(), Queued)
		case o.Role == Send || o.Role == Flush || o.Role == Drained:
			l.untagged.Push(l.queued.Pop(), Queued)
		case o.Role == Read || !l.heldBack(o):
			return l.start(l.queued.Pop())
		default:
			return false
		}
	}
}

// startPassed tries the oldest send of each kind that could start.
func (l *Link) startPassed() bool {
	untagged := l.untagged.Head()
	if untagged != nil && !l.heldBack(untagged) {
		return l.startHead(&l.untagged)
	}
	if l.announced.Len() > 0 {
		if o := l.messages.Prepay(); o != nil {
			l.announced.Remove(o)
			return l.start(o)
		}
	}
	tagged := l.tagged.Head()
	return tagged != nil && (!isOlder(untagged, tagged) || l.mayTakeCredit()) && l.startHead(&l.tagged)
}

// mayTakeCredit reports whether a send that is passed can do without the credit that
// the other takes. Towards release 9e01acb it cannot.
func (l *Link) mayTakeCredit() bool { return l.Theirs.Announcements > 0 || l.Theirs.Window == 0 }

// heldBack reports whether an older send or flush still waits.
func (s *scheduler) heldBack(o *Op) bool {
	return isOlder(s.announced.Head(), o) || isOlder(s.tagged.Head(), o) || isOlder(s.untagged.Head(), o)
}

func isOlder(o, than *Op) bool { return o != nil && o.Seq < than.Seq }

// startHead leaves q as it was if its head must wait.
func (l *Link) startHead(q *Queue) bool {
	o := q.Pop()
	if l.start(o) {
		return true
	}
	q.InsertInOrder(o, Queued)
	return false
}

func (l *Link) start(o *Op) bool {
	switch o.Role {
	case Send, Copy:
		return l.messages.Start(&l.Lane, o)
	case Drained:
		l.Lane.Reserve(&wire.Header{Op: wire.Drained}, 0)
		l.Finish(o, nil)
		return true
	}
	return l.memory.Start(&l.Lane, o)
}

// waiting returns the queues whose operations have had no effect at the peer.
func (s *scheduler) waiting() [6]*Queue {
	return [...]*Queue{&s.responses, &s.bodies, &s.announced, &s.untagged, &s.tagged, &s.queued}
}
