package xfer

import "github.com/ringfab/ringfab/internal/wire"

// This file decides which frame leaves a lane next.
//
//  1. Control frames go first, in their order. They have no payload. But nothing interrupts an open frame.
//  2. Responses to the peer's reads and atomics, in their order, take turns by bytes
//     with our own operations. A Farewell follows every response.
//  3. Among our own, the body of a send that its receiver has cleared goes first. The
//     send was older than all that wait, or had the right to pass them. So do the parts of an operation that held its turn.
//  4. Loose operations take turns by bytes with those in posting order.

const (
	// maxAwaited bounds the frames that wait for an answer. It is well below
	// maxReplies, so two ringfab ends never pause each other over replies.
	maxAwaited = 1024
	// maxReplies is how many replies may wait before their requester is paused.
	maxReplies = 4096
)

// scheduler is the part of a Lane that holds what waits to leave.
type scheduler struct {
	control   controlQueue
	responses Queue
	bodies    Queue  // of cleared sends, and those parts
	announced Queue  // in posting order; none is loose
	loose     *loose // nil until a loose operation has had to wait

	responseLead lead
	results      int32 // how many of the responses hold the old values of a vector
	farewell     bool  // is due
	peerIsDone   bool  // a Farewell is due or has left, so the peer awaits no further response
}

// loose holds a lane's loose operations. Sends are apart, since they may lack credit.
type loose struct {
	sends, others, announced Queue
	lead                     lead
}

// lead is how many bytes one kind of frame is ahead of another. Only one frame
// counts towards it, so neither saves up while the other has nothing.
type lead int64

func (l *lead) gain(bytes uint64) { *l = min(*l, 0) + lead(bytes) }
func (l *lead) lose(bytes uint64) { *l = max(*l, 0) - lead(bytes) }

// idle reports whether nothing waits for its turn.
func (l *Lane) idle() bool {
	n := l.control.frames.Len() | l.responses.Len() | l.bodies.Len()
	if l.isFirst() {
		n |= l.link.waiting()
	}
	return n == 0 && (l.loose == nil || l.loose.sends.Len()|l.loose.others.Len() == 0)
}

func (l *Lane) waits() bool {
	link := l.link
	return !l.idle() || l.awaitingMatch() > 0 || l.farewell || link.isGated() || (link.stragglers != nil && link.stragglers.flushes.Len() > 0)
}

func (l *Lane) awaitingMatch() int {
	if l.loose == nil {
		return l.announced.Len()
	}
	return l.announced.Len() + l.loose.announced.Len()
}

// AwaitingMatch counts the sends that the peer knows of, and has no receive for.
func (l *Link) AwaitingMatch() (n int) {
	for lane := range l.lanes {
		n += lane.awaitingMatch()
	}
	return n
}

// QueueControl sends a frame that has no payload.
func (l *Lane) QueueControl(h *wire.Header) {
	l.peerIsDone = l.peerIsDone || h.Op == wire.Farewell
	switch {
	case l.HungUp || l.link.state == Ended:
	case h.Op == wire.Farewell && l.responses.Len() > 0:
		l.farewell = true
		l.Out.Wake()
	case l.control.frames.Len() == 0 && l.Out.Room() && !l.FrameIsOpen():
		l.Reserve(h, 0)
	default:
		l.control.push(h)
		l.link.unhindered = false
		l.Out.Wake()
	}
}

// responds is false after a Farewell too: bytes behind that could still be on their way when the peer closes.
func (l *Lane) responds() bool { return !l.HungUp && !l.peerIsDone }

// QueueResponse takes a reply to a read or an atomic.
func (l *Lane) QueueResponse(o *Op) {
	switch {
	case !l.responds():
		l.link.Pool.Put(o)
	case l.idle() && l.Out.Room() && l.respond(o):
	default:
		if l.responses.Push(o, Queued); o.holdsResults() {
			l.results++
		}
		l.link.unhindered = false
		l.Out.Wake()
	}
}

func (l *Lane) takeLoose(o *Op) {
	if started := l.idle() && l.takesOwn() && l.start(o); !started && l.link.Keep(o) {
		l.queueLoose(o)
	}
}

func (l *Lane) queueLoose(o *Op) {
	if o.Role == Send {
		l.ownLoose().sends.Push(o, Queued)
	} else {
		l.ownLoose().others.Push(o, Queued)
	}
	l.Out.Wake()
}

func (l *Lane) ownLoose() *loose {
	if l.loose == nil {
		l.loose = new(loose)
	}
	return l.loose
}

// Announce lists a send whose Announce frame has been queued.
func (l *Lane) Announce(o *Op) {
	if o.loose {
		l.ownLoose().announced.InsertInOrder(o, Announced)
	} else {
		l.announced.InsertInOrder(o, Announced)
	}
}

// Clear lets an announced send's body go.
func (l *Lane) Clear(o *Op) {
	o.queue.Remove(o)
	l.bodies.Push(o, Cleared)
	l.Wake()
}

// MayReply reports whether a frame that calls for a reply may be taken. If not,
// the stream offers it again after it has sent something.
func (l *Lane) MayReply() bool {
	n := int(l.control.replies) + l.responses.Len()
	if l.late != nil {
		n += l.late.owed
	}
	return n < maxReplies || l.HungUp
}

// MayHoldResults is asked too for a Vector, whose answer can take memory. A ringfab peer awaits no more than that.
func (l *Lane) MayHoldResults() bool { return l.results <= maxAwaited || l.HungUp }

func (o *Op) holdsResults() bool { return o.Role == Answer && o.Len > 0 }

// MayClear is MayReply for an Announce, of which the peer may have so many open.
func (l *Lane) MayClear(limit uint32) bool { return uint32(l.control.clears) < limit || l.HungUp }

// Wake asks for a Pump if anything waits.
func (l *Lane) Wake() {
	if l.waits() && l.Out != nil {
		l.Out.Wake()
	}
}

// Pump frames what waits, and reports whether more could go given room.
func (l *Lane) Pump() bool {
	for l.waits() {
		if !l.Out.Room() {
			return true
		}
		if !l.startNext() {
			break
		}
	}
	return false
}

func (l *Lane) startNext() bool {
	if l.FrameIsOpen() {
		return l.startResponse()
	}
	if l.control.frames.Len() > 0 {
		h := l.control.pop()
		l.Reserve(&h, 0)
		return true
	}
	if l.farewell && l.responses.Len() == 0 {
		l.farewell = false
		l.Reserve(&wire.Header{Op: wire.Farewell}, 0)
		return true
	}
	if l.responseLead > 0 {
		return l.takeOwnTurn() || l.startResponse()
	}
	return l.startResponse() || (!l.FrameIsOpen() && l.takeOwnTurn())
}

func (l *Lane) startResponse() bool {
	if l.responses.Len() == 0 {
		return false
	}
	if l.responses.Head().holdsResults() { // which always starts
		l.results--
	}
	from := l.Out.Position()
	started := l.responses.tryHead(l.respond)
	l.responseLead.gain(l.Out.Position() - from)
	return started
}

func (l *Lane) takeOwnTurn() bool {
	from := l.Out.Position()
	started := l.startOwn()
	if started {
		l.responseLead.lose(l.Out.Position() - from)
	}
	return started
}

// startOwn starts one of our own operations, if any can.
func (l *Lane) startOwn() bool {
	switch {
	case !l.takesOwn():
		return false
	case l.bodies.Len() > 0:
		return l.start(l.bodies.Pop())
	case l.loose == nil:
		return l.startInOrder()
	case l.loose.lead <= 0:
		return l.startLoose() || l.startInOrder()
	}
	return l.startInOrder() || l.startLoose()
}

func (l *Lane) startInOrder() bool {
	from := l.Out.Position()
	started := l.isFirst() && l.link.giveTurn()
	if started && l.loose != nil {
		l.loose.lead.lose(l.Out.Position() - from)
	}
	return started
}

func (l *Lane) startLoose() bool {
	q, from := l.loose, l.Out.Position()
	sendFirst := q.sends.Len() > 0 && !isOlder(q.others.Head(), q.sends.Head())
	started := (q.announced.Len() > 0 && l.prepay()) ||
		(sendFirst && q.sends.tryHead(l.start)) ||
		(q.others.Len() > 0 && l.start(q.others.Pop()))
	if started {
		q.lead.gain(l.Out.Position() - from)
	}
	return started
}

// prepay starts the body of an announced send, if there is the credit for one.
func (l *Lane) prepay() bool {
	o := l.messages.Prepay()
	if o == nil {
		return false
	}
	o.queue.Remove(o)
	return l.start(o)
}

// start reports false if o is a send that must wait for credit.
func (l *Lane) start(o *Op) bool {
	switch {
	case !l.link.Supports(o): // it was posted before the handshake
		l.link.Finish(o, NotSent(l.link.WhyNot(o)))
		return true
	case o.Local != nil:
		l.link.split(o)
		return true
	}
	if o.lane, o.orderFlags = l, l.link.orderFlags(o); l.other != nil {
		l.Interlock()
		l.considerLingering(o)
	}
	switch o.Role {
	case Send, Copy:
		return l.messages.Start(o)
	case Drained:
		l.Reserve(&wire.Header{Op: wire.Drained}, 0)
		l.link.Finish(o, nil)
		return true
	}
	return l.memory.Start(o)
}

// unsent returns the queues whose operations have had no effect at the peer.
func (l *Lane) unsent() []*Queue {
	queues := []*Queue{&l.responses, &l.bodies, &l.announced}
	if l.loose != nil {
		queues = append(queues, &l.loose.announced, &l.loose.sends, &l.loose.others)
	}
	return queues
}
