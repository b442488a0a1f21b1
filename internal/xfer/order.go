package xfer

import (
	"github.com/ringfab/ringfab/internal/list"
	"github.com/ringfab/ringfab/internal/wire"
	"github.com/ringfab/ringfab/op"
)

// This file decides when an operation that has passed the gate has its turn. It is the only home of these rules.
//
//  1. Operations have their turns in posting order, on the first lane. A send that is
//     announced still waits, until its body starts, and so does whatever is behind it.
//  2. But a read passes any send or flush that waits. A tagged send passes those that
//     are announced, and the untagged sends and flushes that wait behind those.
//     Nothing passes a write or an atomic.
//  3. A loose operation holds up nothing. An Unordered one is loose from the start. A large
//     blocking call becomes so at its turn, since no caller can tell what came after it;
//     but not beside a silent post, which it must not finish before. One that awaits its
//     match always does: the silent sends of its level have been sent by its turn.
//  4. A flush, or the answer to a drain, steps aside at its turn, until the stragglers
//     that are older have finished: the loose sends and writes, and the durable writes.
//  5. A write from a file holds its turn until all of its parts are queued. Only further writes from
//     files have theirs meanwhile, to read ahead. So does a read into a file towards libfabric, which
//     may stop reading at a later message. A blocking call with a file is loose at any size.
//
// A send that lacks credit holds up the sends behind it only until msg announces it.

// order is the part of a Link that holds the operations before their turn.
type order struct {
	queued Queue // not yet looked at, or behind a write or an atomic that must wait
	// What has been passed, or may be. Each is older than all that are queued.
	tagged, untagged Queue // the second has the flushes too

	posts      uint64
	stragglers *stragglers // nil until an operation is loose, durable or split
	// silent counts the pending operations whose buffers are back once a later one has succeeded.
	silent  int32
	holding int32 // the split operations that hold a turn

	peerDrains bool
	// unhindered remembers that MaySendFast, until anything is queued or the state changes.
	unhindered bool
}

// stragglers are the pending sends and writes that a later one may complete before, and what waits for them.
type stragglers struct {
	ops     list.List[Op] // in posting order
	flushes Queue
	split   Queue // loose or not
}

func (s *order) waiting() int {
	return s.queued.Len() | s.tagged.Len() | s.untagged.Len() | int(s.holding)
}

func (s *order) ownStragglers() *stragglers {
	if s.stragglers == nil {
		s.stragglers = new(stragglers)
	}
	return s.stragglers
}

// MaySendFast reports whether a send has nothing to wait for, and nothing to complete after.
func (l *Link) MaySendFast() bool { return l.unhindered || l.checkUnhindered() }

func (l *Link) checkUnhindered() bool {
	l.unhindered = !l.HoldsUntilSent && l.IsClear()
	return l.unhindered
}

// IsClear is MaySendFast for a send that no quota need bound.
func (l *Link) IsClear() bool {
	lane := &l.Lane
	return l.state == Open && !l.peerDrains && lane.idle() && lane.announced.Len()|lane.writing.Len() == 0 &&
		!lane.awaitsTooMany() && !lane.needsInterlock() && !l.isGated()
}

// Post takes a caller's outgoing operation.
func (l *Link) Post(o *Op) {
	if l.state > Open {
		o.misused("is posted to a link that takes no more")
	}
	if o.Peer = l.Peer; o.Fence || o.Trigger != nil || l.isGated() {
		l.postAtGate(o)
		return
	}
	l.enrol(o)
	l.place(o)
}

// enrol gives o its place in posting order.
func (l *Link) enrol(o *Op) {
	l.posts++
	l.unfinished++
	o.link, o.Seq, l.unhindered = l, l.posts, false
	if o.Silent && !o.Unordered {
		l.silent++
	}
}

// place starts o, or has it wait for its turn.
func (l *Link) place(o *Op) {
	switch lane := &l.Lane; {
	case l.state == Connecting:
	case o.Unordered:
		l.loosen(o).takeLoose(o)
		return
	case lane.idle() && lane.takesOwn() && (lane.announced.Len() == 0 || o.Role == Read || o.Tagged) && l.takeTurn(o):
		return
	}
	if l.Keep(o) {
		l.queued.Push(o, Queued)
		l.Lane.Wake()
	}
}

// TakeOver posts, in their order, the operations that wait in a link that will never open.
func (l *Link) TakeOver(from *Link) {
	queues := []*Queue{&from.queued}
	if from.gate != nil {
		queues = append(queues, &from.gate.waiting, &from.gate.armed)
	}
	for _, q := range queues {
		for q.Len() > 0 {
			if o := q.Pop(); o.Role == Send && l.peerDrains {
				l.Pool.Finish(o, NotSent(op.ErrDraining))
			} else {
				l.Post(o)
			}
		}
	}
	from.unfinished = 0
}

// StopSends obeys a peer that drains. It is told once the sends that were accepted have left.
func (l *Link) StopSends() {
	l.disarmSends()
	if l.peerDrains, l.unhindered = true, false; l.state == Open { // or else our Goodbye tells it
		l.Post(l.Pool.Get(Drained))
	}
}

// PeerDrains reports whether the peer has asked for no more messages.
func (l *Link) PeerDrains() bool { return l.peerDrains }

// giveTurn gives the next operation its turn, if any can have it. The first lane has room.
func (l *Link) giveTurn() bool {
	if l.gateOpens() {
		l.place(l.gate.waiting.Pop())
		return true
	}
	if s := l.stragglers; s != nil && s.flushes.Len() > 0 && !l.awaitsStragglers(s.flushes.Head()) {
		return l.Lane.start(s.flushes.Pop())
	}
	for {
		if l.turnToPassed() {
			return true
		}
		o := l.queued.Head()
		switch {
		case o == nil || (l.holding > 0 && (o.Local == nil || o.Role != Write || o.Blocking)):
			return false
		case o.Role == Send && o.Tagged:
			l.tagged.Push(l.queued.Pop(), Queued)
		case o.Role == Send || o.Role == Flush || o.Role == Drained:
			l.untagged.Push(l.queued.Pop(), Queued)
		case o.Role == Read || !l.heldBack(o):
			return l.takeTurn(l.queued.Pop())
		default:
			return false
		}
	}
}

// turnToPassed tries the oldest send of each kind that could start.
func (l *Link) turnToPassed() bool {
	untagged := l.untagged.Head()
	if untagged != nil && !l.heldBack(untagged) {
		return l.untagged.tryHead(l.takeTurn)
	}
	if l.Lane.announced.Len() > 0 && l.Lane.prepay() {
		return true
	}
	tagged := l.tagged.Head()
	return tagged != nil && (!isOlder(untagged, tagged) || l.mayTakeCredit()) && l.tagged.tryHead(l.takeTurn)
}

// mayTakeCredit reports whether a send that is passed can do without the credit that
// the other takes. Towards release 9e01acb it cannot.
func (l *Link) mayTakeCredit() bool { return l.Theirs.Announcements > 0 || l.Theirs.Window == 0 }

// heldBack reports whether an older send or flush still waits.
func (l *Link) heldBack(o *Op) bool {
	return isOlder(l.Lane.announced.Head(), o) || isOlder(l.tagged.Head(), o) || isOlder(l.untagged.Head(), o)
}

func isOlder(o, than *Op) bool { return o != nil && o.Seq < than.Seq }

// takeTurn reports false if o must wait still.
func (l *Link) takeTurn(o *Op) bool {
	switch {
	case o.Blocking && (o.AwaitsMatch || ((l.isBulk(o) || o.Local != nil) && l.silent == 0)):
		l.loosen(o).takeLoose(o)
	case (o.Role == Flush || o.Role == Drained) && l.awaitsStragglers(o):
		l.stragglers.flushes.Push(o, Queued)
	default:
		if o.Durable {
			l.noteStraggler(o)
		}
		return l.Lane.start(o)
	}
	return true
}

func (l *Link) isBulk(o *Op) bool { return o.Len >= LargeFrom && l.Features&wire.FeatureLanes != 0 }

func (l *Link) awaitsStragglers(o *Op) bool {
	return l.stragglers != nil && isOlder(l.stragglers.ops.Head(), o)
}

// loosen takes o out of posting order, and returns its lane.
func (l *Link) loosen(o *Op) *Lane {
	if o.loose = true; o.isPush() {
		l.noteStraggler(o)
	}
	return l.laneFor(o)
}

func (l *Link) noteStraggler(o *Op) {
	l.ownStragglers().ops.InsertInOrder(&o.astray, o, func(o *Op) uint64 { return o.Seq })
}

// loosenQueued sees to the Unordered operations that have waited for the handshake.
func (l *Link) loosenQueued() {
	for o := range l.queued.ops.All {
		if o.Unordered {
			l.queued.Remove(o)
			l.loosen(o).queueLoose(o)
		}
	}
}

// forget follows the end of an operation that is loose, silent or durable.
func (l *Link) forget(o *Op) {
	if o.Silent && !o.Unordered {
		l.silent--
	}
	if o.astray.Listed() {
		l.stragglers.ops.Remove(&o.astray)
		l.Lane.Wake()
	}
}
