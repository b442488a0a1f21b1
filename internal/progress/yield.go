package progress

import (
	"runtime"
	"runtime/metrics"
	"sync"
	"time"
)

const (
	// A driver asks whether other goroutines want to run at an eighth of the time
	// since one last did, within these bounds.
	minLookInterval, maxLookInterval = 4 * time.Microsecond, 100 * time.Microsecond
	// netpollInterval is how long a driver may keep the runtime from its sockets and timers.
	netpollInterval = 500 * time.Microsecond
	// longYield is more than the callers or the handlers of one batch take.
	longYield = 2 * time.Millisecond
	// longestTurn is the runtime's own time slice.
	longestTurn = 10 * time.Millisecond
)

var epoch = time.Now()

// clock reads the monotonic clock alone, which costs half of what time.Now does.
func clock() time.Duration { return time.Since(epoch) }

// turn is when those who make passes next give way to other goroutines.
type turn struct {
	nextLook, nextNetpoll, aloneSince time.Duration
	// busyUntil gives passes that find work as long as the last yield has left them waiting.
	// Otherwise a goroutine that computes would leave them one pass in each time slice.
	busyUntil, lastPass time.Duration
	owed                bool // the last Poll found work, and has left its share to the next
	netpolling          bool // someone is in YieldToNetpoller
}

// share goes between passes. It releases the lock and lets others run, if any want to.
// It takes the time and returns it anew.
func (d *Driver) share(now time.Duration, idle bool) time.Duration {
	t := &d.turn
	if d.blocked.Load() > 0 {
		return d.yield(now, false)
	}
	if now < t.nextLook || (!idle && now < t.busyUntil) {
		return now
	}
	runnable, saturated := scheduler.look()
	if runnable {
		t.aloneSince = now
	}
	t.nextLook = now + min(max((now-t.aloneSince)/8, minLookInterval), maxLookInterval)
	if !saturated { // an idle P watches the netpoller
		t.nextNetpoll = now + netpollInterval
	}
	if netpoll := now >= t.nextNetpoll && !t.netpolling && !d.stopped; netpoll || runnable {
		return d.yield(now, netpoll)
	}
	return now
}

func (d *Driver) yield(now time.Duration, netpoll bool) time.Duration {
	t := &d.turn
	if netpoll {
		t.netpolling = true
		d.mu.Unlock()
		d.work.YieldToNetpoller()
	} else {
		d.mu.Unlock()
		runtime.Gosched()
	}
	d.LockLast()
	after := clock()
	if waited := after - max(now, t.lastPass); waited >= longYield {
		t.busyUntil = after + min(waited, longestTurn)
	}
	if netpoll {
		t.netpolling, t.nextNetpoll = false, after+netpollInterval
	}
	return after
}

// yieldCore lets the threads run that a spinner waits for. The kernel may have woken them
// on its core, where they would wait for the end of its time slice.
func (d *Driver) yieldCore() {
	d.mu.Unlock()
	d.work.YieldCore()
	d.LockLast()
}

// schedulerView reads the state of Go's scheduler. That is much cheaper than a
// needless runtime.Gosched, which wakes a thread whenever a P is idle.
type schedulerView struct {
	mu      sync.Mutex
	samples [3]metrics.Sample
}

var scheduler = schedulerView{samples: [...]metrics.Sample{
	{Name: "/sched/goroutines/runnable:goroutines"},
	{Name: "/sched/goroutines/running:goroutines"},
	{Name: "/sched/gomaxprocs:threads"},
}}

// Crowded reports whether a goroutine waits for a P. It needs no lock.
func Crowded() bool {
	scheduler.mu.Lock()
	defer scheduler.mu.Unlock()
	runnable, _ := scheduler.read()
	return runnable
}

// look reports whether a goroutine waits for a P, and whether every P is taken.
// It does not wait while another domain looks.
func (v *schedulerView) look() (runnable, saturated bool) {
	if !v.mu.TryLock() {
		return false, true
	}
	defer v.mu.Unlock()
	return v.read()
}

func (v *schedulerView) read() (runnable, saturated bool) {
	metrics.Read(v.samples[:])
	waiting, running, procs := v.samples[0].Value.Uint64(), v.samples[1].Value.Uint64(), v.samples[2].Value.Uint64()
	return waiting > 0, running >= procs
}
