package progress

import (
	"context"
	"errors"
	"runtime"
	"testing"
	"time"
)

func isClosed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}

// until returns once something holds that the driver's lock guards.
func until(d *Driver, holds func() bool) {
	for done := false; !done; runtime.Gosched() {
		d.Lock()
		done = holds()
		d.Unlock()
	}
}

func TestWatchIsClosedByTheNextRaise(t *testing.T) {
	var s Signal
	for range 2 {
		s.Raise()
		first, second := s.Watch(false), s.Watch(false)
		if !isClosed(s.Watch(true)) {
			t.Fatal("a watch for what has happened is open")
		}
		if isClosed(first) || isClosed(second) {
			t.Fatal("a watch is closed before the next Raise")
		}
		if s.Raise(); !isClosed(first) || !isClosed(second) {
			t.Fatal("a watch is open after a Raise")
		}
	}
}

func TestRaiseMakesEveryWaiterLookAgain(t *testing.T) {
	const waiters = 4
	d, _ := startManual(t, time.Nanosecond)
	var f flag
	results := make(chan error, waiters)
	for range waiters {
		go func() { results <- f.await(t.Context(), d) }()
	}
	for _, raise := range []func(){f.Raise, f.raise} { // the first changes nothing, so they wait on
		until(d, func() bool { return f.waiters.Len() == waiters })
		d.Lock()
		if raise(); f.waiters.Len() != 0 {
			t.Errorf("%d waiters were not woken", f.waiters.Len())
		}
		d.Unlock()
	}
	for range waiters {
		if err := <-results; err != nil {
			t.Error(err)
		}
	}
}

func TestWaiterThatGivesUpLeavesTheOthersListed(t *testing.T) {
	d, _ := startManual(t, time.Nanosecond)
	var f flag
	ctx, cancel := context.WithCancel(t.Context())
	results := make(chan error, 2)
	go func() { results <- f.await(ctx, d) }()
	go func() { results <- f.await(t.Context(), d) }()
	until(d, func() bool { return f.waiters.Len() == 2 })
	cancel()
	if err := <-results; !errors.Is(err, context.Canceled) {
		t.Errorf("the cancelled waiter got %v", err)
	}
	until(d, func() bool { return f.waiters.Len() == 1 })
	d.Lock()
	f.raise()
	d.Unlock()
	if err := <-results; err != nil {
		t.Errorf("the other got %v", err)
	}
}
