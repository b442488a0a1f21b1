package xfer

import (
	"github.com/ringfab/ringfab/internal/list"
	"github.com/ringfab/ringfab/internal/wire"
	"github.com/ringfab/ringfab/op"
)

// This file decides what must wait for a peer's write that has arrived, and is not yet in its file.
// It is the only home of these rules.
//
//  1. A write that has asked for no ack is over at its initiator, and so is one that was abandoned. Nothing passes it.
//  2. Any other is passed by an Unordered frame, and if it is loose by every frame but a flush or a Goodbye.
//  3. A message, an atomic or an access to memory that must wait stalls its lane. A write to a file, or a flush,
//     does not: only its ack and its CQ entry wait. Nor does a read of a file. Package disk orders those by their ranges.
//  4. Once a lane has stalled, a hang-up cuts off the writes that ask for an ack and have not arrived whole.
//     Their initiator may have repeated them on another connection by now.
//
// Both lanes share the list, so an Interlock need only wait until a write has arrived.

// grip is how firmly a write holds back what follows it.
type grip uint8

const (
	looseGrip grip = iota + 1
	orderedGrip
	firmGrip
	grips
)

// maxLandings bounds the writes that take no memory of the disk's.
const maxLandings = 4096

func gripOf(write *wire.Header) grip {
	switch {
	case !write.WantsAck():
		return firmGrip
	case write.Flags&wire.FlagLoose != 0:
		return looseGrip
	}
	return orderedGrip
}

// heldBy returns the least grip that holds a frame back.
func heldBy(h *wire.Header) grip {
	switch {
	case h.Op == wire.Goodbye || h.IsFlush():
		return looseGrip
	case h.Flags&wire.FlagUnordered != 0:
		return firmGrip
	}
	return orderedGrip
}

// Lander is told when a write is in its file, or has failed, and has nothing more to wait for.
type Lander interface{ Landed() }

// Landing is a write's place among those.
type Landing struct {
	node         list.Node[Landing]
	owner        Lander
	lane         *Lane
	frame        uint64 // on that lane
	number       uint64 // on the link
	grip, heldBy grip
	placed       bool
}

type landings struct {
	writes  list.List[Landing] // in order of arrival
	with    [grips]int
	placed  int
	arrived uint64
	stalled bool // a lane has, at any time
}

func (l *Link) ownLandings() *landings {
	if l.landings == nil {
		l.landings = new(landings)
	}
	return l.landings
}

// Stall returns the verdict on a frame that must wait for a disk.
func (l *Lane) Stall() wire.Verdict {
	l.link.ownLandings().stalled = true
	return wire.Stall
}

// IsCutOff reports whether rule 4 holds for a frame.
func (l *Lane) IsCutOff(h *wire.Header) bool {
	return l.HungUp && h.Op == wire.Write && h.WantsAck() && l.link.landings != nil && l.link.landings.stalled
}

func (l *Link) hasLandings() bool { return l.landings != nil && l.landings.writes.Len() > 0 }

// HasLandings reports whether a write of the peer's is on its way to a file.
func (l *Lane) HasLandings() bool { return l.link.hasLandings() }

// MayLand reports whether one more may be.
func (l *Lane) MayLand() bool { return !l.HasLandings() || l.link.landings.writes.Len() < maxLandings }

// Land takes the write whose frame is ending.
func (l *Lane) Land(w *Landing, h *wire.Header, owner Lander) {
	q := l.link.ownLandings()
	q.arrived++
	*w = Landing{owner: owner, lane: l, frame: l.Arriving(), number: q.arrived, grip: gripOf(h), heldBy: heldBy(h)}
	q.writes.Push(&w.node, w)
	q.with[w.grip]++
}

// Place says that the disk is done with w. It lands now, or after those that it must follow.
func (w *Landing) Place() {
	link := w.lane.link
	q := link.landings
	w.placed = true
	q.placed++
	var firmest grip // among those that stay
	for next, unseen := q.writes.Head(), q.placed; unseen > 0 && firmest < firmGrip; {
		write := next
		if next = write.node.Next(); write.placed {
			unseen--
		}
		if !write.placed || firmest >= write.heldBy {
			firmest = max(firmest, write.grip)
			continue
		}
		q.writes.Remove(&write.node)
		q.with[write.grip]--
		q.placed--
		write.owner.Landed()
	}
	for lane := range link.lanes {
		lane.Out.Resume()
	}
}

// AwaitsDisk reports whether the arriving frame must wait for a write. If so, the lane resumes whenever one lands.
func (l *Lane) AwaitsDisk(h *wire.Header) bool {
	if !l.HasLandings() {
		return false
	}
	q, late, by := l.link.landings, l.ownLate(), heldBy(h)
	if late.stalled != l.Arriving() { // the other lane's later writes must not keep it waiting
		late.stalled, late.horizon = l.Arriving(), q.arrived
	}
	holding := 0
	for _, n := range q.with[by:] {
		holding += n
	}
	return holding > 0 && q.writes.Find(func(w *Landing) bool { return w.grip >= by }).number <= late.horizon
}

// abandoned takes the peer's word that it has cancelled a write.
func (l *Lane) abandoned(frame uint64) {
	if !l.HasLandings() {
		return
	}
	q := l.link.landings
	if w := q.writes.Find(func(w *Landing) bool { return w.lane == l && w.frame == frame }); w != nil {
		q.with[w.grip]--
		w.grip = firmGrip
		q.with[w.grip]++
	}
}

// orderFlags returns the flags by which the peer applies these rules to one of our own operations.
func (l *Link) orderFlags(o *Op) (flags wire.Flags) {
	if l.Features&wire.FeatureFiles == 0 {
		return 0
	}
	if o.Unordered {
		flags |= wire.FlagUnordered
	}
	switch {
	case o.Role == Read && o.Silent: // a later read's success must say that its buffers are back
		flags |= wire.FlagInOrder
	case o.Role.Kind() == op.Write && (o.loose || o.Blocking):
		flags |= wire.FlagLoose
	}
	return flags
}

// abandon follows the cancel of a send or a write that has been framed. Its caller may repeat it.
func (l *Lane) abandon(o *Op) {
	if o.Role != Write || !o.WantsAck || l.link.Features&wire.FeatureFiles == 0 {
		l.noteCutOff(o.frame)
		return
	}
	l.QueueControl(&wire.Header{Op: wire.Abandon, Count: o.frame})
	l.noteCutOff(l.queuedFrames())
}
