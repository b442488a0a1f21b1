package fabric_test

import (
	"context"
	"errors"
	"slices"

	"github.com/ringfab/ringfab/fabric"
	"github.com/ringfab/ringfab/internal/mem"
	"github.com/ringfab/ringfab/msg"
	"github.com/ringfab/ringfab/op"
	"github.com/ringfab/ringfab/rma"
)

// This file has the simulation's claims, fences, triggers and vectors.

// The vector lies in the atomics' region, behind the words.
const simVectorAt, simVectorLen = 64, 300

// probe claims a message, and then receives it with as many timeouts as that takes. To the model it is one receive.
func (w *simWorld) probe() {
	o := w.newBlockingRecv()
	w.call(o, func(ctx context.Context) op.Completion {
		found, claim, err := o.end.Probe(ctx, msg.Recv{ID: o.id, Tag: o.tag, Ignore: o.ignore, Tagged: o.tagged})
		if err != nil {
			return found
		}
		w.logf("%v has claimed %d bytes", o, found.Len)
		c := w.redeem(o, claim)
		if c.Err == nil || c.Excess > 0 {
			w.require(c.Len+c.Excess == found.Len && c.Tag == found.Tag && c.Data == found.Data, "%v probed %+v, and got %+v", o, found, c)
		} else if errors.Is(c.Err, op.ErrCanceled) {
			withdrawn := func(m *simOp) bool { return o.accepts(m) && m.canceled }
			o.canceled, o.canceledAt = slices.ContainsFunc(w.ops, withdrawn), uint64(len(w.ops))
		}
		return c
	})
}

func (w *simWorld) redeem(o *simOp, claim msg.Claim) (c op.Completion) {
	for patience := range 2000 {
		simPick(w.random, simBesideACall...)(w)
		w.block(o.node, func(ctx context.Context) {
			c, _ = o.end.RecvMsg(ctx, msg.Recv{Bufs: w.split(o.buffer), ID: o.id, Claim: claim})
		}, func() bool {
			w.pollEveryone()
			patience--
			return patience > 0
		})
		if !errors.Is(c.Err, errSimTimeout) || errors.Is(c.Err, op.ErrTruncated) {
			return c
		}
		o.canceledAt = uint64(len(w.ops))
		w.clock.Advance(simPatience)
	}
	w.require(false, "the message that %v has claimed never comes", o)
	return c
}

// checkMatched follows the success of a send at that level.
func (w *simWorld) checkMatched(m *simOp) {
	mayHave := func(r *simOp) bool { return r.accepts(m) && (!r.done || r.err != nil) }
	w.require(m.receive != nil || slices.ContainsFunc(w.receives(), mayHave), "%v has completed without a receive", m)
}

// fenceAfter returns the id of the first fence that keeps later operations from o, or that of the next post.
func (w *simWorld) fenceAfter(o *simOp) uint64 {
	for _, f := range o.end.fences {
		if f.id > o.id && !f.canceled && o.trigger == 0 {
			return f.id
		}
	}
	return uint64(len(w.ops))
}

// mayWaitAtGate returns the id from which e's operations may be behind a fence that waits, or 0.
func (w *simWorld) mayWaitAtGate(e *simEnd) uint64 {
	full := w.mayClog(e)
	if !slices.ContainsFunc(e.outgoing, func(o *simOp) bool { return o.awaitsReceive() && (full || w.isAnnounced(o)) }) {
		return 0
	}
	for _, f := range e.fences {
		if !f.done {
			return f.id
		}
	}
	return 0
}

func (o *simOp) mayWaitAt(gate uint64) bool {
	return o.isArmed() || (gate != 0 && (o.id >= gate || o.trigger != 0))
}

// mayArm gives some Unordered posts a trigger. The model's posting order would not hold for others.
func (w *simWorld) mayArm(o *simOp) {
	if o.unordered && !o.fence && w.oneIn(3) {
		now, _ := o.node.counter.Value()
		o.trigger = now + 1 + w.random.Uint64N(3)
	}
}

func (o *simOp) after() fabric.Trigger { return o.end.After(o.node.counter, o.trigger) }

func (o *simOp) isArmed() bool {
	if o.trigger == 0 {
		return false
	}
	now, _ := o.node.counter.Value()
	return now < o.trigger
}

func (w *simWorld) count() {
	n := simPick(w.random, w.nodes...)
	w.logf("the %s counts one", n.name)
	n.counter.Add(1)
}

// vector adds 1 to each element.
func (w *simWorld) vector() {
	e := w.anyEnd()
	o := &simOp{kind: op.Atomic, end: e, node: e.node, region: e.other.words, offset: simVectorAt, size: 8 * simVectorLen, fetches: w.oneIn(2), fence: w.mayFence()}
	w.post(o, func() error {
		floats := mem.Numbers[float64](o.buffer)
		for i := range floats {
			floats[i] = 1
		}
		a := rma.Atomic{Op: rma.Add, ID: o.id, Remote: slice(o.region.Remote(), o.offset, o.size), Operands: floats, Fence: o.fence}
		if o.fetches {
			a.Results = floats
		}
		return e.PostAtomic(a)
	})
}

// sumOf returns the value that every element of a vector has.
func (w *simWorld) sumOf(p []byte, what any) uint64 {
	floats := mem.Numbers[float64](p)
	w.require(slices.Min(floats) == slices.Max(floats), "%v shows a part of an addition", what)
	return uint64(floats[0])
}

// checkVector replays e's additions, with the least and the most that the sum may be.
func (w *simWorld) checkVector(e *simEnd) {
	var least, most uint64
	for _, o := range e.outgoing {
		if o.kind != op.Atomic || o.offset != simVectorAt || o.notSent() {
			continue
		}
		if o.fetches && o.err == nil {
			w.require(least <= o.old && o.old <= most, "%v fetched %d, want %d to %d", o, o.old, least, most)
			least, most = o.old, o.old
		}
		if most++; o.err == nil {
			least++
		}
	}
	sum := w.sumOf(e.other.words.memory[simVectorAt:][:8*simVectorLen], "the last look")
	w.require(least <= sum && sum <= most, "the vector ends as %d, want %d to %d", sum, least, most)
}
