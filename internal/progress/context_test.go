package progress

import (
	"context"
	"errors"
	"fmt"
	"runtime/debug"
	"testing"
	"time"
)

// lockingContext is a program's context, and a cause, whose methods call back into the domain.
type lockingContext struct {
	context.Context
	callBack func()
}

func (c lockingContext) Done() <-chan struct{} { c.callBack(); return c.Context.Done() }
func (c lockingContext) Err() error            { c.callBack(); return c.Context.Err() }
func (c lockingContext) Value(key any) any     { c.callBack(); return c.Context.Value(key) }

type lockingError struct{ callBack func() }

func (e *lockingError) Error() string { e.callBack(); return "given up" }

// newLockingContext reports a call under the lock, where a real one would hang for good.
func newLockingContext(t *testing.T, d *Driver) (ctx context.Context, cancel func(), cause error) {
	callBack := func() {
		got := make(chan struct{})
		go func() {
			d.mu.Lock()
			defer d.mu.Unlock()
			close(got)
		}()
		select {
		case <-got:
		case <-time.After(5 * time.Second):
			t.Errorf("called with the lock held:\n%s", debug.Stack())
		}
	}
	inner, cancelWith := context.WithCancelCause(context.Background())
	cause = &lockingError{callBack}
	return lockingContext{inner, callBack}, func() { cancelWith(cause) }, cause
}

func TestContextIsNeverCalledWithTheLockHeld(t *testing.T) {
	for _, state := range []string{"ended", "spinning", "asleep", "parked"} {
		t.Run(state, func(t *testing.T) {
			spin := time.Nanosecond
			if state == "spinning" {
				spin = time.Hour
			}
			d, _ := startManual(t, spin)
			ctx, cancel, cause := newLockingContext(t, d)
			var f, other flag
			result := make(chan error)
			switch state {
			case "ended":
				cancel()
			case "parked":
				go func() { _ = other.await(t.Context(), d) }() // drives until the test ends
				until(d, func() bool { return d.asleep })
			}
			go func() { result <- f.await(ctx, d) }()
			until(d, func() bool { return state == "ended" || (f.waiters.Len() == 1 && (d.asleep || state == "spinning")) })
			cancel()
			err := <-result
			d.Lock()
			wrapped := fmt.Errorf("receive: %w", err)
			d.Unlock()
			if !errors.Is(wrapped, cause) || wrapped.Error() != "receive: given up" {
				t.Errorf("got %v", wrapped)
			}
		})
	}
}

// A context that serves twice in a row stays registered, and is let go of later.
func TestReusedContextIsLetGoOfWithoutTheLock(t *testing.T) {
	d, w := startManual(t, time.Nanosecond)
	first, _, _ := newLockingContext(t, d)
	second, _, _ := newLockingContext(t, d)
	for _, ctx := range []context.Context{first, first, second, second} {
		var f flag
		result := make(chan error)
		go func() { result <- f.await(ctx, d) }()
		<-w.asleep
		d.Lock()
		f.raise()
		d.Unlock()
		if err := <-result; err != nil {
			t.Fatal(err)
		}
	}
}

func TestCause(t *testing.T) {
	ctx, cancel := context.WithCancelCause(t.Context())
	c, cause := NewContext(ctx), errors.New("given up")
	if c.Err() != nil || Forever.Err() != nil || Cause(nil) != nil {
		t.Fatal("an error before any context has ended")
	}
	cancel(cause)
	wrapped := fmt.Errorf("receive: %w", c.Err())
	for err, want := range map[error]error{c.Err(): cause, wrapped: wrapped, cause: cause} {
		if got := Cause(err); got != want { //nolint:errorlint // callers may compare with ==
			t.Errorf("Cause(%#v) = %#v, want %#v", err, got, want)
		}
	}
}
