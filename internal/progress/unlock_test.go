package progress

import (
	"sync/atomic"
	"testing"
)

// leftWork is work that a caller can leave for the next pass.
type leftWork struct {
	*fakeWork
	pending atomic.Bool
}

func (w *leftWork) Pending() bool { return w.pending.Load() }

// A caller may take in an event, and so leave work, that the sleeper never sees.
func TestUnlockWakesTheSleeperForWorkThatIsLeft(t *testing.T) {
	w := &leftWork{fakeWork: &fakeWork{asleep: make(chan struct{}, 1), woken: make(chan struct{}, 1)}}
	var f flag
	w.pass = func() bool {
		if w.pending.Swap(false) {
			f.raise()
		}
		return false
	}
	d := Start(w, -1, true)
	done := make(chan error)
	go func() { done <- f.await(t.Context(), d) }()
	<-w.asleep
	d.Lock()
	w.pending.Store(true)
	d.Unlock()
	d.Lock()
	stillAsleep := d.asleep
	d.rouse()
	d.Unlock()
	if err := <-done; err != nil || stillAsleep {
		t.Errorf("the wait gave %v; the sleeper was left asleep: %t", err, stillAsleep)
	}
	d.Lock()
	d.Stop()
	d.Unlock()
}
