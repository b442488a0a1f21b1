package fabric_test

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/ringfab/ringfab/msg"
	"github.com/ringfab/ringfab/op"
)

// simBesideACall are the actions of other goroutines while one blocks. None of them waits.
var simBesideACall = []func(*simWorld){
	(*simWorld).send, (*simWorld).recv, (*simWorld).recv, (*simWorld).write, (*simWorld).read,
	(*simWorld).progress, (*simWorld).pollEveryone, (*simWorld).pollEveryone, (*simWorld).pollEveryone, (*simWorld).tick,
}

// call is post for a blocking call, which times out sooner or later.
func (w *simWorld) call(o *simOp, transfer func(context.Context) op.Completion) {
	o.blocking, o.silent, o.inject, o.unordered = true, false, false, false
	w.post(o, func() error { return nil })
	var c op.Completion
	patience := simPick(w.random, 0, 2, 8, 30)
	w.block(o.node, func(ctx context.Context) { c = transfer(ctx) }, func() bool {
		if patience--; patience < 0 {
			w.logf("the context of %v ends", o)
			o.canceled, o.canceledAt = true, uint64(len(w.ops))
			o.end.mayBreak = o.end.mayBreak || w.mayBeZeroCopy(o)
			return false
		}
		simPick(w.random, simBesideACall...)(w)
		return true
	})
	w.completed(o.node, c)
}

// callOut is call for a transfer that returns only an error.
func (w *simWorld) callOut(o *simOp, transfer func(context.Context) error) {
	w.call(o, func(ctx context.Context) op.Completion {
		return op.Completion{Kind: o.kind, ID: o.id, Peer: o.end.Peer(), Len: o.size, Tag: o.tag, Err: transfer(ctx)}
	})
}

func (w *simWorld) blockingSend()  { w.callSend(w.anySize()) }
func (w *simWorld) blockingWrite() { w.callWrite(w.anySize()) }
func (w *simWorld) blockingRead()  { w.callRead(w.anySize()) }
func (w *simWorld) blockingBulk() {
	simPick(w.random, w.callSend, w.callWrite, w.callRead)(w.bulkSize())
}

func (w *simWorld) callSend(size int) {
	o := w.newSend(w.anyEnd(), size)
	w.callOut(o, func(ctx context.Context) error { return o.end.SendMsg(ctx, w.describeSend(o)) })
}

func (w *simWorld) newBlockingRecv() *simOp {
	e := w.anyEnd()
	o := &simOp{kind: op.Recv, end: e, node: e.node, size: max(w.anySize(), w.anySize(), simIDSize)}
	if o.tagged = !w.Stock && w.oneIn(2); o.tagged {
		o.tag, o.ignore = w.random.Uint64N(4), simPick(w.random, 0, 0, 1, ^uint64(0))
	}
	return o
}

func (w *simWorld) blockingRecv() {
	o := w.newBlockingRecv()
	w.call(o, func(ctx context.Context) op.Completion {
		c, _ := o.end.RecvMsg(ctx, msg.Recv{Bufs: w.split(o.buffer), ID: o.id, Tag: o.tag, Ignore: o.ignore, Tagged: o.tagged})
		return c
	})
}

func (w *simWorld) callWrite(size int) {
	o := w.newPush(op.Write, w.anyEnd(), size)
	remotes := w.aim(o)
	w.useFiles(o)
	w.callOut(o, func(ctx context.Context) error { return o.end.WriteMsg(ctx, w.describeWrite(o, remotes)) })
}

func (w *simWorld) callRead(size int) {
	e := w.anyEnd()
	o := &simOp{kind: op.Read, end: e, node: e.node, size: size}
	remotes := w.aim(o)
	w.useFiles(o)
	w.callOut(o, func(ctx context.Context) error { return e.ReadMsg(ctx, w.describeRead(o, remotes)) })
}

// flush promises every message before it, if it succeeds.
func (w *simWorld) flush() {
	e, patience := w.anyEnd(), simPick(w.random, 2, 30)
	earlier := slices.DeleteFunc(slices.Clone(e.outgoing), (*simOp).isArmed)
	var err error
	w.logf("%s flushes", e.name)
	w.block(e.node, func(ctx context.Context) { err = e.Flush(ctx) }, func() bool {
		simPick(w.random, simBesideACall...)(w)
		patience--
		return patience > 0
	})
	w.logf("the flush of %s ends: %v", e.name, err)
	w.require(err == nil || errors.Is(err, op.ErrCanceled) || e.mayBreak || e.shuttingDown, "it failed for no good reason")
	for _, o := range earlier {
		if err == nil && o.payload != nil {
			o.flushed, o.overAt = true, cmp.Or(o.overAt, uint64(len(w.ops)))
		}
		if err == nil && o.silent && o.buffer != nil {
			w.takeBack(o)
		}
	}
}
