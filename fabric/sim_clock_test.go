package fabric_test

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/ringfab/ringfab/op"
)

// simClock is time that passes only when the script says so.
type simClock struct {
	elapsed time.Duration
	timers  []*simTimer // by when they are due
}

type simTimer struct {
	due time.Duration
	f   func()
}

func (c *simClock) Now() time.Time { return time.Unix(1e9, 0).Add(c.elapsed) }

func (c *simClock) AfterFunc(delay time.Duration, f func()) (stop func() bool) {
	t := &simTimer{c.elapsed + delay, f}
	place := len(c.timers)
	for place > 0 && c.timers[place-1].due > t.due {
		place--
	}
	c.timers = slices.Insert(c.timers, place, t)
	return func() bool {
		before := len(c.timers)
		c.timers = slices.DeleteFunc(c.timers, func(other *simTimer) bool { return other == t })
		return len(c.timers) < before
	}
}

// advance runs the timers that fall due, and reports whether there were any.
func (c *simClock) advance(by time.Duration) (fired bool) {
	end := c.elapsed + by
	for ; len(c.timers) > 0 && c.timers[0].due <= end; fired = true {
		t := c.timers[0]
		c.timers, c.elapsed = c.timers[1:], max(c.elapsed, t.due)
		t.f()
	}
	c.elapsed = end
	return fired
}

var errSimTimeout = fmt.Errorf("the script has no more patience: %w", op.ErrCanceled)

// simContext ends when the script says so. Unlike package context, it starts no goroutine then.
type simContext struct {
	context.Context
	done chan struct{}
	err  error
}

func newSimContext() *simContext {
	return &simContext{Context: context.Background(), done: make(chan struct{})}
}

func (c *simContext) Done() <-chan struct{}             { return c.done }
func (c *simContext) Err() error                        { return c.err }
func (*simContext) AfterFunc(func()) (stop func() bool) { return func() bool { return true } }

func (c *simContext) cancel() {
	if c.err == nil {
		c.err = errSimTimeout
		close(c.done)
	}
}

// block makes a blocking call on a node. Whenever that sleeps, the rest of the world goes
// on inside its Sleep, so that one goroutine does everything and a run can be replayed.
// The call's context ends once meanwhile reports false.
func (w *simWorld) block(n *simNode, call func(context.Context), meanwhile func() bool) {
	ctx := newSimContext()
	n.engine.sleep = func() {
		if !meanwhile() {
			ctx.cancel()
		}
	}
	call(ctx)
	n.engine.sleep = nil
}
