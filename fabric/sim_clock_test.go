package fabric_test

import (
	"context"
	"fmt"

	"github.com/ringfab/ringfab/op"
)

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
