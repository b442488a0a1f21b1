package progress

import (
	"context"
	"time"
)

// Context is a caller's context, made safe to look at under the lock. The context's
// methods and those of its cause are the program's code, which may block or call back.
type Context struct {
	ctx  context.Context
	done <-chan struct{}
	// deadline is set instead of done, until a waiter needs that. It counts as clock does.
	deadline time.Duration
}

// Forever is a Context that never ends.
var Forever Context

// NewContext is called without the lock.
func NewContext(ctx context.Context) Context { return Context{ctx: ctx, done: ctx.Done()} }

// NewCallContext is NewContext for a transfer, and also returns its Err. A context with a
// deadline is most likely new, and would have to make its channel.
func NewCallContext(ctx context.Context) (Context, error) {
	if deadline, ok := ctx.Deadline(); ok && ctx.Err() == nil {
		return Context{ctx: ctx, deadline: max(deadline.Sub(epoch), 1)}, nil
	}
	c := NewContext(ctx)
	return c, c.Err()
}

func (c Context) unwatched() bool { return c.deadline != 0 }

func (c Context) ended() bool {
	if c.done == nil {
		return false
	}
	select {
	case <-c.done:
		return true
	default:
		return false
	}
}

// Err returns nil, or why the context has ended. It is called without the lock.
// Under the lock the result may be printed and wrapped, but not given to errors.Is.
func (c Context) Err() error {
	if !c.ended() {
		return nil
	}
	cause := context.Cause(c.ctx)
	return &causeError{cause.Error(), cause}
}

// causeError is a context's cause, with its text worked out.
type causeError struct {
	text  string
	cause error
}

func (e *causeError) Error() string { return e.text }
func (e *causeError) Unwrap() error { return e.cause }

// Cause turns what Err has returned into the cause itself, which callers may compare
// with ==. It returns any other error as it is.
func Cause(err error) error {
	if e, ok := err.(*causeError); ok { //nolint:errorlint // one that is wrapped has been added to
		return e.cause
	}
	return err
}

// IsCause reports whether err is one that Err has returned.
func IsCause(err error) bool {
	_, ok := err.(*causeError) //nolint:errorlint // as in Cause
	return ok
}
