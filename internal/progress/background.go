package progress

import (
	"runtime"
	"time"
)

// neglect is the longest that callers may make no pass before the background goroutine steps in.
const neglect = 2 * time.Millisecond

// background is the state of the domain's own goroutine.
type background struct {
	self   waiter
	nudges chan struct{}
	done   chan struct{}
	// watchdog fires after neglect. Callers keep putting it off, since waking a
	// thread even once a millisecond is felt where the cores are all busy.
	watchdog *time.Timer
	putOffAt time.Duration
	stopped  bool
}

// Attended reports whether someone is about to make a pass.
func (d *Driver) Attended() bool { return (d.driving != nil && !d.asleep) || d.woken > 0 }

// HandOver has the background goroutine take over now, unless someone drives or is about to.
func (d *Driver) HandOver() {
	if d.mustStepIn() {
		d.nudge()
	}
}

func (d *Driver) mustStepIn() bool {
	return d.driving == nil && d.woken == 0 && (!d.manual || d.parked > 0)
}

func (d *Driver) nudge() {
	select {
	case d.nudges <- struct{}{}:
	default:
	}
}

// NotePass tells the background goroutine that a caller has just made a pass of its own.
func (d *Driver) NotePass() { d.notePass(clock()) }

func (d *Driver) notePass(now time.Duration) {
	if d.turn.lastPass = now; now >= d.putOffAt {
		d.putOff(now)
	}
}

func (d *Driver) putOff(now time.Duration) {
	d.watchdog.Reset(neglect)
	d.putOffAt = now + neglect/2
}

// RaiseAll makes every waiter look again.
func (d *Driver) RaiseAll() {
	for _, w := range d.waiters {
		if w.signal != nil {
			w.signal.Raise()
		}
	}
}

// Stop ends all driving, and makes every waiter look again. It needs the lock,
// lets go of it meanwhile, and returns when nobody uses the Work.
func (d *Driver) Stop() {
	d.stopped = true
	d.RaiseAll()
	d.rouse()
	d.nudge()
	d.mu.Unlock()
	<-d.done
	for d.Lock(); d.driving != nil || d.turn.netpolling; d.Lock() {
		d.mu.Unlock()
		runtime.Gosched()
	}
	d.watchdog.Stop()
	d.dozers.timer.Stop()
	d.mu.Unlock()
	d.alarm.clear()
	d.Lock()
}

func (d *Driver) runBackground() {
	defer close(d.done)
	for running := true; running; {
		select {
		case <-d.watchdog.C:
		case <-d.nudges:
		}
		d.Lock()
		d.step()
		running = !d.stopped
		d.Unlock()
	}
}

// step is the background goroutine's turn.
func (d *Driver) step() {
	if d.mustStepIn() {
		d.drive(Forever, &d.self)
	}
	// A caller that drives sets the watchdog when it steps down.
	if d.driving == nil && !d.manual {
		d.putOff(clock())
	}
}
