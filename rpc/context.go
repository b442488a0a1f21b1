package rpc

import (
	"context"
	"sync"
	"time"
)

// callContext is a handler's context. A timer and a channel would cost more than the
// rest of a small call, so it gets them only once somebody waits for it.
type callContext struct {
	conn     context.Context
	deadline time.Time // zero for none

	mu      sync.Mutex
	err     error
	watched context.Context // a child of conn that ends with this one; or nil
	cancel  context.CancelFunc
	timer   *time.Timer // or nil
}

func (c *callContext) Deadline() (time.Time, bool) { return c.deadline, !c.deadline.IsZero() }

func (*callContext) Value(any) any { return nil }

func (c *callContext) Done() <-chan struct{} { return c.watch().Done() }

// AfterFunc spares package context a goroutine for each child.
func (c *callContext) AfterFunc(f func()) (stop func() bool) { return context.AfterFunc(c.watch(), f) }

func (c *callContext) Err() error {
	switch {
	case c.conn.Err() != nil:
		return c.end(context.Canceled)
	case !c.deadline.IsZero() && time.Until(c.deadline) <= 0:
		return c.end(context.DeadlineExceeded)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.err
}

// end returns the error of the first end.
func (c *callContext) end(err error) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.err == nil {
		c.err = err
	}
	if c.watched != nil {
		c.cancel()
	}
	if c.timer != nil {
		c.timer.Stop()
	}
	return c.err
}

func (c *callContext) watch() context.Context {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.watched != nil {
		return c.watched
	}
	if c.watched, c.cancel = context.WithCancel(c.conn); c.err != nil {
		c.cancel()
	} else if !c.deadline.IsZero() {
		c.timer = time.AfterFunc(time.Until(c.deadline), func() { _ = c.end(context.DeadlineExceeded) })
	}
	return c.watched
}
