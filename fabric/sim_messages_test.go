package fabric_test

import (
	"errors"
	"slices"

	"github.com/ringfab/ringfab/op"
)

// simMessageOverhead is what a message costs in backlog beyond its length.
const simMessageOverhead = 128

// accepts reports whether the receive o may take the message m.
func (o *simOp) accepts(m *simOp) bool {
	if m.kind != op.Send {
		return false
	}
	to := m.end.other
	return to.node == o.node && (o.end == nil || o.end == to) &&
		o.tagged == m.tagged && (o.tag^m.tag)&^o.ignore == 0
}

func (o *simOp) awaitsReceive() bool { return o.kind == op.Send && o.receive == nil && !o.notSent() }

// owed reports whether a message must reach the next receive that accepts it,
// as long as its connection lasts.
func (o *simOp) owed() bool { return o.awaitsReceive() && o.err == nil }

func (w *simWorld) receives() []*simOp {
	return slices.DeleteFunc(slices.Clone(w.ops), func(o *simOp) bool { return o.kind != op.Recv })
}

func (w *simWorld) countReceived() (count int) {
	for _, o := range w.ops {
		if o.receive != nil {
			count++
		}
	}
	return count
}

// checkStep holds after every action.
func (w *simWorld) checkStep() {
	w.require(w.network.misuse == nil, "%v", w.network.misuse)
	for _, n := range w.nodes {
		if held := n.domain.Stats().HeldBytes; held > len(n.ends)*w.Backlog {
			w.require(held <= len(n.ends)*w.Backlog+w.heldBeyondBacklog(n), "the %s holds %d bytes of messages", n.name, held)
		}
	}
}

// heldBeyondBacklog is what n may keep all the same: the last words of a peer
// that hung up, and messages saved from cancelled receives.
func (w *simWorld) heldBeyondBacklog(n *simNode) (bytes int) {
	receives := w.receives()
	for _, e := range n.ends {
		for _, m := range e.other.outgoing {
			saved := func(r *simOp) bool { return r.canceledAt > m.id && r.accepts(m) }
			if m.kind == op.Send && m.receive == nil && (e.socket.hungUp() || e.wasReset || e.other.socket.closed || e.closed || slices.ContainsFunc(receives, saved)) {
				bytes += m.size + simMessageOverhead
			}
		}
	}
	return bytes
}

// checkNothingHangs holds in a drained world: whatever is pending waits for a
// receive that the program has not posted.
func (w *simWorld) checkNothingHangs() {
	idle := slices.DeleteFunc(w.receives(), func(r *simOp) bool { return r.done })
	for _, e := range w.ends {
		switch {
		case e.closed || e.cause != nil:
			for _, o := range w.ops {
				w.require(o.end != e || o.done || o.silent || o.onShared, "%v outlives its connection", o)
			}
		case e.socket.hungUp():
			w.require(false, "%s has not noticed the end of its connection", e.name)
		case !e.other.closed && e.other.cause == nil:
			w.checkFlowing(e, idle)
		}
	}
}

func (w *simWorld) checkFlowing(e *simEnd, idle []*simOp) {
	// A stock peer's answers queue behind the messages that nobody has room for,
	// and only so many operations may wait for theirs.
	if w.Stock && w.mayClog(e.other) {
		return
	}
	full := w.mayClog(e)
	var sendWaits, writeWaits bool // may, among those so far
	gate := w.mayWaitAtGate(e)
	for _, o := range e.outgoing {
		if o.mayWaitAt(gate) {
			continue
		}
		sendAhead, writeAhead := sendWaits && !o.unordered, writeWaits && !o.unordered
		if o.awaitsReceive() {
			passes := !sendAhead || (o.tagged && !writeAhead)
			wanted := slices.ContainsFunc(idle, func(r *simOp) bool { return r.accepts(o) })
			w.require(!wanted || !o.owed() || !passes, "%v does not reach a receive that waits for it", o)
			ownWait := full || w.isAnnounced(o)
			w.require(o.done || o.silent || ownWait || !passes, "%v hangs although there is room for it", o)
			sendWaits = sendWaits || (ownWait && !o.unordered)
		} else if !o.done {
			passes := o.kind == op.Read && !w.Stock && !writeAhead
			w.require(o.silent || (sendAhead && !passes), "%v hangs", o)
			writeWaits = writeWaits || o.holdsUpAll()
		}
	}
}

// isAnnounced reports whether a send waits for its receive, however much room there is.
func (w *simWorld) isAnnounced(o *simOp) bool {
	return !w.Stock && (o.size+simMessageOverhead > w.Backlog/2 || o.level == op.Matched)
}

func (o *simOp) holdsUpAll() bool { return (o.kind == op.Write || o.kind == op.Atomic) && !o.unordered }

func (w *simWorld) mayClog(e *simEnd) bool {
	backlog := 0
	for _, m := range e.outgoing {
		if m.awaitsReceive() {
			backlog += m.size + simMessageOverhead
		}
	}
	return backlog > w.Backlog
}

// checkMessages judges the history of sends and receives.
func (w *simWorld) checkMessages() {
	receives := w.receives()
	canceled := slices.DeleteFunc(slices.Clone(receives), func(r *simOp) bool { return r.canceledAt == 0 && (r.end == nil || !r.end.mayBreak) })
	for _, e := range w.ends {
		sends := slices.DeleteFunc(slices.Clone(e.outgoing), func(o *simOp) bool { return o.kind != op.Send })
		for i, m := range sends {
			if m.receive == nil {
				w.require(!w.promised(m), "%v was lost without an error", m)
				continue
			}
			w.require(!m.notSent(), "%v arrived although it was reported as not sent", m)
			w.checkNotOvertaking(m, sends[:i], canceled)
			w.checkEarliestReceive(m, receives)
		}
	}
}

// promised reports whether the sender was led to believe that m had arrived.
func (w *simWorld) promised(m *simOp) bool {
	from := m.end
	if !m.owed() || from.other.closed {
		return false
	}
	orderly := errors.Is(from.cause, op.ErrShutdown)
	if w.Stock { // a bare FIN proves little, and nothing to the end that did not ask
		orderly = orderly && from.calledShutdown && !from.wasReset && errors.Is(from.other.cause, op.ErrShutdown)
	}
	return !from.mayBreak || orderly || (m.level != op.Local && m.done) || m.flushed
}

// checkNotOvertaking holds that m's receive passed over no earlier message.
func (w *simWorld) checkNotOvertaking(m *simOp, earlier, canceled []*simOp) {
	r := m.receive
	for _, first := range earlier {
		if first.receive == nil || !r.accepts(first) || first.receive.id < r.id || !w.precedes(first, m) {
			continue
		}
		if first.receive == r && (first.place <= m.place || m.size == 0) {
			continue
		}
		// It may have been in an earlier receive meanwhile, which then gave it up.
		gaveUp := func(c *simOp) bool {
			return c.id < r.id && c.accepts(first) && (c.canceledAt > max(r.id, m.id) || (c.err != nil && !c.canceled))
		}
		w.require(slices.ContainsFunc(canceled, gaveUp) || w.mayHaveWaitedInVain(r), "%v overtook %v into %v", m, first, r)
	}
}

// checkEarliestReceive holds that m passed over no receive that stayed empty.
func (w *simWorld) checkEarliestReceive(m *simOp, receives []*simOp) {
	for _, r := range receives {
		if r.id >= m.receive.id {
			return
		}
		if r.multi || !r.canceled || r.canceledAt != 0 || !errors.Is(r.err, op.ErrCanceled) || !r.accepts(m) || r.doneAt <= m.receivedAt {
			continue
		}
		w.require(w.mayHaveWaitedInVain(r), "%v passed over %v", m, r)
	}
}

// mayHaveWaitedInVain reports whether r may have matched a message that never
// came whole. Others pass it by until it is free again.
func (w *simWorld) mayHaveWaitedInVain(r *simOp) bool {
	return slices.ContainsFunc(w.ops, func(m *simOp) bool { return m.receive == nil && r.accepts(m) })
}
