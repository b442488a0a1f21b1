package progress

import "time"

// Clock is a domain's time. Its methods need the lock.
type Clock interface {
	Now() time.Time
	// After calls f, with the lock held, after a delay, unless cancel comes first.
	After(delay time.Duration, f func()) (cancel func())
}

// Timer is a call on a Clock that is due at most once at a time. The zero value is stopped.
type Timer struct{ cancel func() }

// Running reports whether the call is still to come.
func (t *Timer) Running() bool { return t.cancel != nil }

// Set asks for a call of f after a delay, in place of any earlier one.
func (t *Timer) Set(clock Clock, delay time.Duration, f func()) {
	t.Stop()
	t.cancel = clock.After(delay, func() {
		t.cancel = nil
		f()
	})
}

// Stop takes the call back.
func (t *Timer) Stop() {
	if t.cancel != nil {
		t.cancel()
		t.cancel = nil
	}
}
