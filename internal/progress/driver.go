// Package progress decides which goroutine drives a domain, and when it spins
// or sleeps. It also owns the domain's one lock.
//
// A goroutine that waits drives if nobody else does, and parks otherwise. The
// keeper, a goroutine of the domain's own, drives when no caller does.
package progress

import (
	"context"
	"runtime"
	"sync"
	"sync/atomic"
	"time"
)

// Work is what gets driven. Only Sleep is called without the lock.
type Work interface {
	// Pass does what can be done now, and reports whether there was anything.
	Pass() bool
	// Flush sends what has gathered.
	Flush()
	// Pending reports work that would not end a Sleep.
	Pending() bool
	// PrepareSleep reports whether Sleep may follow.
	PrepareSleep() bool
	Sleep()
	Wake()
}

const (
	passesPerClock = 16 // empty passes between looks at the clock
	passesPerYield = 64 // and between turns for other goroutines
)

// Driver guards and drives one Work.
type Driver struct {
	mu      sync.Mutex
	blocked atomic.Int32  // goroutines waiting for mu
	passes  atomic.Uint64 // made by callers; the keeper reads it without the lock

	work   Work
	spin   time.Duration
	manual bool

	driving *waiter // who is in drive
	asleep  bool    // it sleeps in the kernel, and has not been roused
	evicted bool    // it must give way to the keeper
	woken   int     // waiters that are runnable but not yet running
	parked  int     // urgent waiters that depend on someone else driving

	waiters, spare []*waiter

	keeper
}

// Start returns a driver whose keeper runs until Stop. In manual mode the keeper
// drives only on behalf of a goroutine that waits.
func Start(work Work, spin time.Duration, manual bool) *Driver {
	d := &Driver{work: work, spin: spin, manual: manual}
	d.nudges, d.done = make(chan struct{}, 1), make(chan struct{})
	go d.keep()
	return d
}

// Lock takes the domain's lock.
func (d *Driver) Lock() {
	if !d.mu.TryLock() {
		d.blocked.Add(1)
		d.mu.Lock()
		d.blocked.Add(-1)
	}
}

// LockLast is Lock for a spinner: it lets those who wait go first.
func (d *Driver) LockLast() {
	for i := 0; i < 16 && d.blocked.Load() > 0; i++ {
		runtime.Gosched()
	}
	d.Lock()
}

// Unlock releases the lock. It never leaves work behind for a sleeper.
func (d *Driver) Unlock() {
	if d.asleep && d.work.Pending() {
		d.work.Flush()
		d.rouse()
	}
	d.mu.Unlock()
}

func (d *Driver) rouse() {
	if d.asleep {
		d.asleep = false
		d.work.Wake()
	}
}

// Pass makes progress once, for a caller that polls.
func (d *Driver) Pass() {
	if d.stopped {
		return
	}
	d.passes.Add(1)
	d.work.Pass()
	d.rouse() // the pass may have left sockets that the sleeper does not watch
}

// Touch tells the keeper that a caller has just made a pass of its own.
func (d *Driver) Touch() { d.passes.Add(1) }

// Await returns nil once done does, or the context's cause. It is entered and
// left with the lock held, and signal must be raised when done may have changed.
// An urgent waiter drives; a patient one leaves that to others, so that it costs
// the data path nothing.
func (d *Driver) Await(ctx context.Context, signal *Signal, urgent bool, done func() bool) error {
	if done() {
		return nil
	}
	w := d.newWaiter(urgent || d.manual)
	if !w.urgent {
		d.HandOver()
	}
	var err error
	for mayDrive := w.urgent; !done(); {
		if ctx.Err() != nil {
			err = context.Cause(ctx)
			break
		}
		signal.add(w)
		if mayDrive && d.driving == nil && d.woken == 0 && !d.stopped {
			mayDrive = d.drive(ctx, w)
		} else {
			d.park(ctx, w)
			mayDrive = w.urgent
		}
		signal.remove(w)
	}
	d.spare = append(d.spare, w)
	if d.parked > 0 {
		d.HandOver()
	}
	return err
}

func (d *Driver) newWaiter(urgent bool) *waiter {
	last := len(d.spare) - 1
	if last < 0 {
		w := &waiter{driver: d, bell: make(chan struct{}, 1), urgent: urgent}
		d.waiters = append(d.waiters, w)
		return w
	}
	w := d.spare[last]
	d.spare, w.urgent = d.spare[:last], urgent
	return w
}

func (d *Driver) park(ctx context.Context, w *waiter) {
	w.parked = true
	if w.urgent {
		d.parked++
	}
	d.HandOver()
	d.Unlock()
	rung := true
	if cancel := ctx.Done(); cancel == nil {
		<-w.bell
	} else {
		select {
		case <-w.bell:
		case <-cancel:
			rung = false
		}
	}
	d.Lock()
	if w.parked {
		w.unpark()
		return
	}
	d.woken--
	if !rung {
		<-w.bell
	}
}

// drive makes passes until w is raised or someone else should take over. It
// reports whether w may drive again.
func (d *Driver) drive(ctx context.Context, w *waiter) bool {
	d.driving = w
	isKeeper, passes := w == &d.self, d.passes.Load()
	var idle int
	var idleSince time.Time
	for !w.raised && !d.evicted && !d.stopped {
		if !isKeeper {
			d.passes.Add(1)
		} else if d.passes.Load() != passes || (d.manual && d.parked == 0) {
			break
		}
		if d.work.Pass() {
			idle = 0
		} else {
			idle++
		}
		// Those just woken run next, on this thread, and one of them drives.
		if w.raised || d.woken > 0 || ctx.Err() != nil {
			break
		}
		if idle == passesPerClock {
			idleSince = time.Now()
		}
		switch {
		case idle > 0 && d.spin <= 0, idle > passesPerClock && idle%passesPerClock == 0 && time.Since(idleSince) >= d.spin:
			d.sleep(w)
			idle = 0
		case d.blocked.Load() > 0 || idle%passesPerYield == passesPerYield-1:
			d.yield()
		}
	}
	evicted := d.evicted
	d.driving, d.evicted = nil, false
	return !evicted
}

func (d *Driver) yield() {
	d.mu.Unlock()
	runtime.Gosched()
	d.LockLast()
}

func (d *Driver) sleep(w *waiter) {
	// A goroutine queued behind this one would wait until the runtime notices
	// that the thread is blocked.
	d.yield()
	if w.raised || d.evicted || d.stopped || !d.work.PrepareSleep() {
		return
	}
	d.asleep = true
	if d.resting {
		d.nudge() // only the keeper can end this sleep for a context
	}
	d.mu.Unlock()
	d.work.Sleep()
	d.Lock()
	d.asleep = false
}
