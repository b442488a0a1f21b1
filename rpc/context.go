package rpc

import (
	"context"
	"sync"
	"time"
)

// callContext is a handler's context. A timer and a channel would cost more than the rest of
// a small call, so it becomes an ordinary context only once somebody waits for it, or finds it ended.
type callContext struct {
	conn     context.Context
	deadline time.Time // zero for none

	mu        sync.Mutex
	cause     error           // of a cancel before that
	full      context.Context // or nil
	finish    context.CancelCauseFunc
	stopTimer context.CancelFunc // or nil
}

func (c *callContext) Deadline() (time.Time, bool) { return c.deadline, !c.deadline.IsZero() }

func (c *callContext) Done() <-chan struct{} {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.inflate().Done()
}

func (c *callContext) Err() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.full == nil && c.cause == nil && c.conn.Err() == nil && (c.deadline.IsZero() || time.Until(c.deadline) > 0) {
		return nil
	}
	return c.inflate().Err()
}

// Value lets package context find the ordinary one, for its cause and to attach children. It asks for Err or Done first.
func (c *callContext) Value(key any) any {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.full == nil {
		return nil
	}
	return c.full.Value(key)
}

func (c *callContext) cancel(cause error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.full != nil {
		c.finish(cause)
	} else if c.cause == nil {
		c.cause = cause
	}
	if c.stopTimer != nil {
		c.stopTimer()
	}
}

// inflate needs the lock.
func (c *callContext) inflate() context.Context {
	if c.full != nil {
		return c.full
	}
	parent := c.conn
	if c.cause == nil && !c.deadline.IsZero() {
		parent, c.stopTimer = context.WithDeadline(parent, c.deadline)
	}
	if c.full, c.finish = context.WithCancelCause(parent); c.cause != nil {
		c.finish(c.cause)
	}
	return c.full
}
