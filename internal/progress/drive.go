package progress

import "time"

const (
	// pollLoop is how many polls show that their caller will go on making passes.
	pollLoop = 16
	// pollsPerClock is how many empty polls share one look at the clock.
	pollsPerClock = 8
)

// Poll makes one pass, for a caller that may be doing so in a loop. It may then
// release the lock for a while, to let other goroutines run.
func (d *Driver) Poll() {
	if d.stopped {
		return
	}
	if d.turn.owed && !d.work.Gathering() { // posts must not wait for other goroutines
		if d.shareNow(); d.stopped {
			return
		}
	}
	d.polls++
	busy := d.work.Pass()
	d.rouse() // the pass may have left sockets that the sleeper does not watch
	if !busy && d.work.Delegating() {
		d.yieldCore()
	}
	// What the pass has found goes to the caller first, unless others wait for their part of it.
	if d.turn.owed || d.woken > 0 || (!busy && d.polls%pollsPerClock == 0) {
		d.shareNow()
	} else {
		d.turn.owed = busy
	}
}

// shareNow is share for a caller that polls. That never counts as idle: it may have work between its polls.
func (d *Driver) shareNow() {
	d.turn.owed = false
	d.notePass(d.share(clock(), false))
}

// drive makes passes until w is raised or someone else should take over. It
// reports whether w may drive again.
func (d *Driver) drive(ctx Context, w *waiter) bool {
	d.driving, d.polls = w, 0
	defer d.stepDown(w)
	d.spin.renew()
	d.turn.nextLook = 0 // the caller may have just started a goroutine, or woken one
	for now, idle := clock(), false; ; {
		if !d.spin.sparse() { // else it is about to sleep
			now = d.share(now, idle)
		}
		if d.mustStepDown(ctx, w) {
			return true
		}
		if w != &d.self {
			d.notePass(now)
		}
		began := now
		idle = !d.work.Pass()
		if now = clock(); !idle {
			d.spin.found(now)
		}
		switch {
		case d.mustStepDown(ctx, w):
			return true
		case !idle:
		case d.work.Delegating() && d.spin.adapts():
			now, idle = d.sleep(ctx), false // a spin would only keep those threads from the core
		case d.spin.spinOn(began, now):
			if d.work.Delegating() {
				d.yieldCore()
			}
		case w != &d.self && d.spin.sparse() && !d.manual:
			return false // the background goroutine can stay on between calls, which saves the watchdog's wake-ups
		default:
			now, idle = d.sleep(ctx), false
		}
	}
}

func (d *Driver) stepDown(w *waiter) {
	d.driving = nil
	if w != &d.self {
		d.NotePass() // the watchdog may have run out while it slept
	}
}

func (d *Driver) mustStepDown(ctx Context, w *waiter) bool {
	switch {
	case d.stopped:
		return true
	case w != &d.self:
		// Those just woken run next, on this thread, and one of them drives.
		return w.raised || d.woken > 0 || ctx.ended()
	case d.polls >= pollLoop, d.parked == 0 && (d.manual || d.polls > 0):
		return true
	}
	return d.woken > 0 && !d.spin.sparse()
}

// sleep returns the time at which it ended.
func (d *Driver) sleep(ctx Context) time.Duration {
	if !d.work.PrepareSleep() {
		return clock()
	}
	d.asleep = true
	d.mu.Unlock()
	d.alarm.set(ctx)
	d.work.Sleep()
	d.alarm.release()
	d.Lock()
	d.asleep = false
	d.spin.renew()
	now := clock()
	d.turn.nextNetpoll = now + netpollInterval
	return now
}

// rouse ends the driver's sleep.
func (d *Driver) rouse() {
	if d.asleep {
		d.asleep = false
		d.work.Wake()
	}
}

// interrupt has a sleeper look at its context. It is called without the lock.
func (d *Driver) interrupt() {
	d.Lock()
	d.rouse()
	d.Unlock()
}
