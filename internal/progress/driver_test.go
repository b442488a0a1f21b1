package progress

import (
	"context"
	"errors"
	"runtime"
	"sync/atomic"
	"testing"
	"time"

	"go.uber.org/goleak"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// fakeWork does in each pass what the test says, and sleeps until it is woken.
type fakeWork struct {
	pass           func() bool
	delegating     bool
	gathering      bool
	passes, sleeps atomic.Int64
	yields         atomic.Int64
	asleep, woken  chan struct{}
}

func (w *fakeWork) Pass() bool {
	w.passes.Add(1)
	return w.pass != nil && w.pass()
}

func (w *fakeWork) Sleep() {
	w.sleeps.Add(1)
	select {
	case w.asleep <- struct{}{}:
	default:
	}
	<-w.woken
}

func (w *fakeWork) Wake()            { w.woken <- struct{}{} }
func (w *fakeWork) Delegating() bool { return w.delegating }
func (w *fakeWork) YieldCore()       { w.yields.Add(1) }
func (*fakeWork) PrepareSleep() bool { return true }
func (*fakeWork) Pending() bool      { return false }
func (w *fakeWork) Gathering() bool  { return w.gathering }
func (*fakeWork) FlushLone()         {}
func (*fakeWork) YieldToNetpoller()  { runtime.Gosched() }

// startManual returns a driver whose passes are all made for the test's own waits.
func startManual(t *testing.T, spin time.Duration) (*Driver, *fakeWork) {
	w := &fakeWork{asleep: make(chan struct{}, 1), woken: make(chan struct{}, 1)}
	d := Start(w, spin, true)
	t.Cleanup(func() {
		d.Lock()
		d.Stop()
		d.Unlock()
	})
	return d, w
}

// flag is something to wait for.
type flag struct {
	Signal
	set bool
}

func (f *flag) raise() {
	f.set = true
	f.Raise()
}

func (f *flag) await(ctx context.Context, d *Driver) error {
	c := NewContext(ctx)
	d.Lock()
	defer d.Unlock()
	return d.Await(c, &f.Signal, true, func() bool { return f.set })
}

func TestGoroutineStartedBeforeAWaitRunsBeforeItsFirstPass(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
	d, w := startManual(t, time.Hour)
	const rounds = 100
	for range rounds {
		var f flag
		var ran atomic.Bool
		w.pass = func() bool {
			if ran.Load() {
				f.raise()
			}
			return false
		}
		go ran.Store(true)
		if err := f.await(t.Context(), d); err != nil {
			t.Fatal(err)
		}
	}
	// Now and then the runtime picks the goroutine that has just yielded.
	if passes := w.passes.Load(); passes > 20*rounds {
		t.Errorf("%d handlers waited for %d passes", rounds, passes)
	}
}

func TestBusyDriverLetsOthersRun(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
	d, w := startManual(t, 0)
	const rounds, passTime = 20, 50 * time.Microsecond
	var f flag
	var started, ran atomic.Int64
	w.pass = func() bool {
		for begun := clock(); clock()-begun < passTime; {
		}
		if ran.Load() == rounds {
			f.raise()
		} else if ran.Load() == started.Load() {
			started.Add(1)
			go ran.Add(1)
		}
		return true
	}
	// The runtime's own preemption would take 200 passes each time.
	if err := f.await(t.Context(), d); err != nil || w.passes.Load() > 100*rounds {
		t.Errorf("%d goroutines waited for %d passes: %v", rounds, w.passes.Load(), err)
	}
}

func TestSleeperSeesItsContextEnd(t *testing.T) {
	d, w := startManual(t, -1)
	for _, earlierSleeps := range []int{0, 1, 3, 0} { // a context that comes again is kept registered
		ctx, cancel := context.WithCancel(t.Context())
		for range earlierSleeps {
			var f flag
			go func() {
				<-w.asleep
				d.Lock()
				f.raise()
				d.Unlock()
			}()
			if err := f.await(ctx, d); err != nil {
				t.Fatal(err)
			}
		}
		go func() {
			<-w.asleep
			cancel()
		}()
		if err := new(flag).await(ctx, d); !errors.Is(err, context.Canceled) {
			t.Fatalf("got %v", err)
		}
	}
}

func TestSetSpinNeverSleepsEarly(t *testing.T) {
	d, w := startManual(t, time.Hour)
	ctx, cancel := context.WithTimeout(t.Context(), 20*longestSpin)
	defer cancel()
	if err := new(flag).await(ctx, d); !errors.Is(err, context.DeadlineExceeded) || w.sleeps.Load() > 0 {
		t.Errorf("it slept %d times, and returned %v", w.sleeps.Load(), err)
	}
}

func TestAdaptiveSpinLeavesTheCoreToTheThreadsThatItWaitsFor(t *testing.T) {
	d, w := startManual(t, 0)
	w.delegating = true
	ctx, cancel := context.WithCancel(t.Context())
	var passes int64
	go func() {
		<-w.asleep
		passes = w.passes.Load()
		cancel()
	}()
	if err := new(flag).await(ctx, d); !errors.Is(err, context.Canceled) || passes != 1 {
		t.Errorf("it slept after %d passes, and returned %v", passes, err)
	}
}

func TestSpinnerYieldsItsCoreOnlyWhileItWaitsForOtherThreads(t *testing.T) {
	const passes = 10
	spinners := map[string]func(*Driver, *flag){
		"set spin": func(d *Driver, f *flag) { _ = f.await(t.Context(), d) },
		"polls": func(d *Driver, f *flag) {
			d.Lock()
			defer d.Unlock()
			for !f.set {
				d.Poll()
			}
		},
	}
	for name, spin := range spinners {
		for delegating, want := range map[bool]int64{false: 0, true: passes - 1} {
			d, w := startManual(t, time.Hour)
			var f flag
			w.delegating, w.pass = delegating, func() bool {
				if w.passes.Load() == passes {
					f.raise()
				}
				return f.set
			}
			if spin(d, &f); w.yields.Load() != want {
				t.Errorf("%s, delegating %t: %d yields, want %d", name, delegating, w.yields.Load(), want)
			}
		}
	}
}

func TestSetSpinIsForEachWait(t *testing.T) {
	const spin = 20 * time.Millisecond
	d, w := startManual(t, spin)
	for range 2 {
		ctx, cancel := context.WithCancel(t.Context())
		go func() {
			<-w.asleep
			cancel()
		}()
		began := clock()
		if err := new(flag).await(ctx, d); clock()-began < spin {
			t.Errorf("it slept after %v, and returned %v", clock()-began, err)
		}
	}
}

// A nudge may come after the wait that it was for has ended.
func TestLateNudgeDoesNotDriveAManualDomain(t *testing.T) {
	d, _ := startManual(t, time.Hour)
	attended := make(chan bool)
	d.Lock()
	go func() {
		d.Lock()
		seen := d.Attended()
		d.Unlock()
		attended <- seen
	}()
	for d.blocked.Load() == 0 {
		runtime.Gosched()
	}
	d.step()
	d.Unlock()
	if <-attended {
		t.Error("a caller was told that someone is about to make a pass")
	}
}

func TestAPollGivesWayAfterItsCallerHasItsResultsAndItsPostsHaveLeft(t *testing.T) {
	for _, gathering := range []bool{false, true} {
		d, w := startManual(t, 0)
		gaveWay := func() bool { return d.turn.lastPass != 0 }
		var beforePass bool
		w.gathering, w.pass = gathering, func() bool { beforePass = gaveWay(); return true }
		d.Lock()
		if d.Poll(); gaveWay() {
			t.Error("the first poll has kept its results from the caller")
		}
		if d.Poll(); !gaveWay() || beforePass == gathering {
			t.Errorf("with gathered posts: %v, the second poll gave way: %v, and before its pass: %v", gathering, gaveWay(), beforePass)
		}
		d.Unlock()
	}
}
