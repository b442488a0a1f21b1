package progress

import (
	"time"

	"github.com/ringfab/ringfab/internal/list"
)

// Watching a new context takes a channel and a select, which is an eighth of what a small call costs in
// a batch. So while others are being woken, a waiter whose deadline is far off dozes: it parks without
// watching. Most are done before a sweep wakes them to watch after all.

// sweepInterval is how long a waiter dozes at least. A cancel may be noticed twice that late.
const sweepInterval = 4 * time.Millisecond

// dozers are the waiters that doze, oldest first.
type dozers struct {
	waiters list.List[waiter]
	timer   *time.Timer
	due     time.Duration // when that fires, or 0 if it is not running
}

func (d *Driver) mayDoze(ctx *Context) bool {
	if !ctx.unwatched() || d.woken == 0 {
		return false
	}
	if d.dozers.due == 0 {
		d.dozers.plan()
	}
	return ctx.deadline > d.dozers.due+sweepInterval
}

func (z *dozers) plan() {
	z.due = clock() + sweepInterval
	z.timer.Reset(sweepInterval)
}

func (d *Driver) doze(w *waiter) {
	w.nextSweep = d.dozers.due
	d.dozers.waiters.Push(&w.dozing, w)
	d.park(Forever, w)
}

// sweep is called without the lock.
func (d *Driver) sweep() {
	d.Lock()
	defer d.Unlock()
	z := &d.dozers
	for w := z.waiters.Head(); w != nil && w.nextSweep != z.due; w = z.waiters.Head() {
		w.ring()
	}
	if z.waiters.Len() > 0 {
		z.plan()
	} else {
		z.due = 0
	}
}

// watch lets go of the lock while it asks the context.
func (d *Driver) watch(ctx *Context) {
	d.mu.Unlock()
	*ctx = NewContext(ctx.ctx)
	d.Lock()
}
