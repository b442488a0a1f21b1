package xfer

import (
	"testing"

	"github.com/ringfab/ringfab/internal/cq"
	"github.com/ringfab/ringfab/op"
)

func fenced(o *Op)    { o.Fence = true }
func unordered(o *Op) { o.Unordered = true }

func after(c *cq.Counter, count uint64) func(*Op) {
	return func(o *Op) { o.Trigger = c.NewTrigger(count) }
}

func TestNothingPassesAFence(t *testing.T) {
	r := newRig(t)
	r.post("read", Read, small)
	r.post("fence", Write, small, fenced, acked)
	r.post("loose", Read, small, unordered)
	r.post("second", Send, small, fenced)
	if r.wantFrames("read"); r.MaySendFast() {
		t.Error("a fast send would pass the fence")
	}
	r.out.wakes = 0
	if r.Lane.Fetched(nil); r.out.wakes == 0 {
		t.Error("the end of the read asks for no Pump")
	}
	r.wantFrames("fence loose")
	r.Lane.Acked(nil)
	r.wantFrames("")
	r.Lane.Fetched(nil)
	r.wantFrames("second")
}

func TestACancelTakesItsFenceAlong(t *testing.T) {
	r := newRig(t)
	r.post("read", Read, small)
	fence := r.post("fence", Write, small, fenced)
	r.post("later", Send, small)
	r.Cancel(fence, errCause)
	r.wantDone("fence", errCause, op.ErrNotSent)
	r.wantFrames("read later")
}

func TestWhatPassesTheGateDuringAShutdownIsStillUnordered(t *testing.T) {
	r := newRig(t)
	r.post("read", Read, small)
	r.announce("a", fenced)
	r.post("loose", Write, small, unordered)
	r.Shutdown()
	r.Lane.Fetched(nil)
	r.wantFrames("read a? loose")
}

func TestAnArmedOperationHoldsUpNoFence(t *testing.T) {
	r, counter := newRig(t), new(cq.Counter)
	r.post("armed", Send, small, after(counter, 1))
	r.post("fence", Send, small, fenced)
	if r.wantFrames("fence"); r.Settled() {
		t.Error("the link is settled")
	}
	counter.Add(1)
	r.post("later", Send, small)
	r.wantFrames("armed later")
}

func TestTheGateMovesToAnotherLink(t *testing.T) {
	from, to, counter := connecting(t), newRig(t), new(cq.Counter)
	from.Pool, to.protocol.names = to.Pool, []string{"copy", "read", "armed", "fence"}
	from.post("read", Read, small)
	from.post("armed", Send, small, after(counter, 1))
	from.post("fence", Send, small, fenced)
	if to.TakeOver(from.Link); !from.Settled() {
		t.Error("something is left behind")
	}
	counter.Add(1)
	to.wantFrames("read")
	to.Lane.Fetched(nil)
	to.wantFrames("fence armed")
}

func TestTheEndOfALinkEmptiesItsGate(t *testing.T) {
	r, counter := connecting(t), new(cq.Counter)
	r.post("armed", Send, small, after(counter, 1))
	r.post("fence", Send, small, fenced)
	r.Fail(errCause)
	counter.Add(1)
	r.wantDone("armed", errCause, op.ErrNotSent)
	r.wantDone("fence", errCause, op.ErrNotSent)
	r.wantClean()
}
