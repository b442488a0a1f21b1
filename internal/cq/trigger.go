package cq

import "github.com/ringfab/ringfab/internal/list"

// Firer is what waits for a Trigger.
type Firer interface{ Fire() }

// Trigger is a number of successes at which something starts.
type Trigger struct {
	counter *Counter
	count   uint64
	firer   Firer
	node    list.HeapNode[Trigger]
}

// NewTrigger returns one that is not armed. Release must follow.
func (c *Counter) NewTrigger(count uint64) *Trigger {
	t := c.spareTriggers.Get()
	t.counter, t.count = c, count
	return t
}

// Arm reports false if the count has been reached. If not, f fires then, after those
// that were armed earlier for the same count. Arming again changes nothing.
func (t *Trigger) Arm(f Firer) bool {
	if t.counter.Succeeded >= t.count {
		return false
	}
	if t.firer = f; !t.node.Listed() {
		t.counter.triggers.Push(&t.node, t, t.count)
	}
	return true
}

// Release takes a trigger back, fired or not.
func (t *Trigger) Release() {
	t.counter.triggers.Remove(&t.node)
	t.firer = nil
	t.counter.spareTriggers.Put(t)
}

func (c *Counter) fire() {
	for t, count := c.triggers.Min(); t != nil && count <= c.Succeeded; t, count = c.triggers.Min() {
		c.triggers.Remove(&t.node)
		t.firer.Fire()
	}
}
