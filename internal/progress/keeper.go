package progress

import (
	"context"
	"runtime"
	"time"
)

// tick is how long callers may neglect the domain before the keeper steps in.
const tick = time.Millisecond

// keeper is the state of the domain's own goroutine.
type keeper struct {
	self    waiter
	nudges  chan struct{}
	done    chan struct{}
	resting bool // in manual mode with nobody waiting, it does not tick
	stopped bool
}

// HandOver has the keeper take over now, unless someone drives or is about to.
func (d *Driver) HandOver() {
	if d.driving == nil && d.woken == 0 && (!d.manual || d.parked > 0) {
		d.nudge()
	}
}

func (d *Driver) nudge() {
	select {
	case d.nudges <- struct{}{}:
	default:
	}
}

// Stop ends all driving, and makes every waiter look again. It needs the lock,
// lets go of it meanwhile, and returns when nobody uses the Work.
func (d *Driver) Stop() {
	d.stopped = true
	for _, w := range d.waiters {
		if w.signal != nil {
			w.signal.Raise()
		}
	}
	d.rouse()
	d.nudge()
	d.mu.Unlock()
	<-d.done
	for d.Lock(); d.driving != nil; d.Lock() {
		d.mu.Unlock()
		runtime.Gosched()
	}
}

func (d *Driver) keep() {
	defer close(d.done)
	timer := time.NewTimer(tick)
	defer timer.Stop()
	for seen, running := uint64(0), true; running; {
		nudged := false
		select {
		case <-timer.C:
		case <-d.nudges:
			nudged = true
		}
		rest := false
		// While callers make passes, a tick costs them no lock.
		if nudged || d.passes.Load() == seen {
			d.Lock()
			d.step(nudged)
			rest, running = d.resting, !d.stopped
			d.Unlock()
		}
		seen = d.passes.Load()
		if rest {
			timer.Stop()
		} else {
			timer.Reset(tick)
		}
	}
}

// step is the keeper's turn: after a nudge, or a whole tick without a pass.
func (d *Driver) step(nudged bool) {
	switch {
	case d.driving == nil && d.woken == 0:
		d.drive(context.Background(), &d.self)
	case d.asleep && !nudged:
		// A caller asleep in the kernel cannot see its context end. Parked, it can.
		d.evicted = true
		d.rouse()
	}
	d.resting = d.manual && d.driving == nil && d.parked == 0
}
