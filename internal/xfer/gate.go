package xfer

import "github.com/ringfab/ringfab/op"

// This file has what comes before posting order, and is the only home of these rules.
//
//  1. An operation with a trigger is armed, and counts as posted only when that fires.
//  2. One with a Fence waits at the gate until all that were posted before it have finished.
//  3. Nothing passes the gate while another waits there, not even an Unordered operation.
//
// A trigger fires while some other operation is finishing, where nothing may start. So it
// only moves its operation to the gate, and the next Pump lets that through.

// gate is the part of a Link that only fences and triggers need.
type gate struct {
	armed   Queue
	waiting Queue // in posting order
}

func (l *Link) isGated() bool { return l.gate != nil && l.gate.waiting.Len() > 0 }
func (l *Link) isArmed() bool { return l.gate != nil && l.gate.armed.Len() > 0 }

// postAtGate is Post for an operation that one of the rules is about.
func (l *Link) postAtGate(o *Op) {
	if l.gate == nil {
		l.gate = new(gate)
	}
	if o.link = nil; !l.Keep(o) { // a failure must not be counted out of the link, since o is not yet counted in
		return
	}
	if o.link = l; o.Trigger != nil && o.Trigger.Arm(o) {
		l.gate.armed.Push(o, Armed)
	} else {
		l.waitAtGate(o)
	}
}

func (l *Link) waitAtGate(o *Op) {
	l.enrol(o)
	l.gate.waiting.Push(o, Queued)
	l.Lane.Wake()
}

// Fire implements cq.Firer.
func (o *Op) Fire() {
	o.queue.Remove(o)
	o.link.waitAtGate(o)
}

// gateOpens reports whether the first of those that wait may pass.
func (l *Link) gateOpens() bool {
	return l.isGated() && (!l.gate.waiting.Head().Fence || int(l.unfinished) == l.gate.waiting.Len())
}

// Disarm ends the operations whose triggers have not fired.
func (l *Link) Disarm(cause error) {
	for l.isArmed() {
		l.disarm(l.gate.armed.Head(), cause)
	}
}

func (l *Link) disarm(o *Op, cause error) {
	o.queue.Remove(o)
	l.Pool.Finish(o, NotSent(cause))
}

// disarmSends is for a peer that drains.
func (l *Link) disarmSends() {
	if l.gate == nil {
		return
	}
	for o := range l.gate.armed.ops.All {
		if o.Role == Send {
			l.disarm(o, op.ErrDraining)
		}
	}
}
