package cq

import (
	"math"

	"github.com/ringfab/ringfab/internal/list"
	"github.com/ringfab/ringfab/internal/mem"
	"github.com/ringfab/ringfab/internal/progress"
)

// Counter counts outcomes for those who wait on them.
type Counter struct {
	Succeeded, Failed uint64

	thresholds list.Heap[Threshold]
	spares     mem.Spares[Threshold]

	triggers      list.Heap[Trigger]
	spareTriggers mem.Spares[Trigger]
}

// Threshold is a count that somebody waits for. Each has a signal of its own, so that
// an operation wakes only those whom it concerns.
type Threshold struct {
	Reached progress.Signal
	node    list.HeapNode[Threshold]
}

// Finished returns how many operations have finished, well or not.
func (c *Counter) Finished() uint64 { return c.Succeeded + min(c.Failed, math.MaxUint64-c.Succeeded) }

// Watch returns a threshold at a count that is still to come. Forget must follow.
func (c *Counter) Watch(count uint64) *Threshold {
	t := c.spares.Get()
	c.thresholds.Push(&t.node, t, count)
	return t
}

// Forget takes a threshold back, reached or not.
func (c *Counter) Forget(t *Threshold) {
	c.thresholds.Remove(&t.node)
	c.spares.Put(t)
}

// Add counts successes, up to the highest count that there is.
func (c *Counter) Add(n uint64) {
	c.Succeeded += min(n, math.MaxUint64-c.Succeeded)
	c.fire()
	c.raise()
}

func (c *Counter) count(succeeded bool) {
	if succeeded {
		c.Add(1)
	} else {
		c.Failed++
		c.raise()
	}
}

func (c *Counter) raise() {
	for t, count := c.thresholds.Min(); t != nil && count <= c.Finished(); t, count = c.thresholds.Min() {
		c.thresholds.Remove(&t.node)
		t.Reached.Raise()
	}
}
