// Package progress decides which goroutine drives a domain, and when it spins,
// yields or sleeps. It also owns the domain's one lock.
//
// A goroutine that waits drives if nobody else does, and parks otherwise. The
// domain's background goroutine drives when no caller does.
package progress

import (
	"runtime"
	"sync"
	"sync/atomic"
	"time"
)

// Work is what gets driven. Only Sleep and the yields are called without the lock.
type Work interface {
	// Pass does what can be done now, and reports whether there was anything.
	Pass() bool
	// Gathering reports whether bytes wait for the next pass.
	Gathering() bool
	// FlushLone sends what has gathered, unless more is likely to follow.
	FlushLone()
	// Pending reports work that would not end a Sleep.
	Pending() bool
	// Delegating reports whether other threads are at work for it. Their end ends a Sleep.
	Delegating() bool
	// PrepareSleep reports whether Sleep may follow.
	PrepareSleep() bool
	Sleep()
	Wake()
	YieldToNetpoller()
	YieldCore()
}

// Driver guards and drives one Work.
type Driver struct {
	mu      sync.Mutex
	blocked atomic.Int32 // goroutines waiting for mu

	work   Work
	manual bool
	spin   spinPolicy
	turn   turn
	alarm  alarm

	driving *waiter // who is in drive
	asleep  bool    // it is in Sleep, and has not been roused
	woken   int     // waiters that are runnable but not yet running
	parked  int     // waiters that would drive, and depend on someone else doing so

	polls int // since the last drive began

	waiters, spare []*waiter
	dozers         dozers

	background
}

// Start returns a driver whose background goroutine runs until Stop. A waiter spins for as long
// as spin says before it sleeps, or if that is zero for as long as it pays. In
// manual mode that goroutine drives only on behalf of a goroutine that waits.
func Start(work Work, spin time.Duration, manual bool) *Driver {
	d := &Driver{work: work, spin: spinPolicy{fixed: spin}, manual: manual}
	d.nudges, d.done = make(chan struct{}, 1), make(chan struct{})
	d.watchdog = time.NewTimer(neglect)
	d.dozers.timer = time.AfterFunc(sweepInterval, d.sweep)
	d.dozers.timer.Stop()
	d.alarm.ring = d.interrupt
	go d.runBackground()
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
		d.work.FlushLone()
		if d.work.Pending() {
			d.rouse()
		}
	}
	d.mu.Unlock()
}

// Await returns nil once done does, or else the context's Err. It is entered and
// left with the lock held, and signal must be raised when done may have changed.
// A waiter that never drives leaves that to others, and so costs the data path nothing.
func (d *Driver) Await(ctx Context, signal *Signal, drives bool, done func() bool) error {
	if done() {
		return nil
	}
	w := d.newWaiter(drives || d.manual)
	var err error
	if d.mayDoze(&ctx) {
		signal.add(w)
		d.doze(w)
		signal.remove(w)
	}
	if ctx.unwatched() && !done() {
		d.watch(&ctx)
	}
	for mayDrive := w.drives; !done(); {
		if ctx.ended() {
			if cause := d.causeOf(ctx); !done() {
				err = cause
			}
			break
		}
		signal.add(w)
		if mayDrive && d.driving == nil && d.woken == 0 && !d.stopped {
			mayDrive = d.drive(ctx, w)
			if w.raised && d.woken > 0 {
				// They have waited longer, and would queue behind any goroutine that our caller starts.
				d.yield(clock(), false)
			}
		} else {
			d.park(ctx, w)
			mayDrive = w.drives
		}
		signal.remove(w)
	}
	d.spare = append(d.spare, w)
	if d.parked > 0 || d.work.Gathering() { // they may have counted on this goroutine to drive
		d.HandOver()
	}
	return err
}

// causeOf lets go of the lock while it asks the context.
func (d *Driver) causeOf(ctx Context) error {
	d.mu.Unlock()
	defer d.Lock()
	return ctx.Err()
}

func (d *Driver) newWaiter(drives bool) *waiter {
	last := len(d.spare) - 1
	if last < 0 {
		w := &waiter{driver: d, bell: make(chan struct{}, 1), drives: drives}
		d.waiters = append(d.waiters, w)
		return w
	}
	w := d.spare[last]
	d.spare, w.drives = d.spare[:last], drives
	return w
}

func (d *Driver) park(ctx Context, w *waiter) {
	w.parked = true
	if w.drives {
		d.parked++
	}
	d.HandOver()
	d.Unlock()
	rung := true
	if ctx.done == nil {
		<-w.bell
	} else {
		select {
		case <-w.bell:
		case <-ctx.done:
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
