package netconn

import (
	"context"
	"os"
	"sync"
	"time"
)

// deadline is a context whose time can be moved while calls wait on it.
type deadline struct {
	parent context.Context

	mu     sync.Mutex
	ctx    context.Context // replaced only once it has ended
	expire context.CancelCauseFunc
	timer  *time.Timer
}

func (d *deadline) init(parent context.Context) {
	d.parent = parent
	d.ctx, d.expire = context.WithCancelCause(parent)
}

func (d *deadline) context() context.Context {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.ctx
}

// set moves the deadline. The zero time removes it.
func (d *deadline) set(t time.Time) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.timer != nil {
		d.timer.Stop()
		d.timer = nil
	}
	if d.parent.Err() != nil {
		return
	}
	if d.ctx.Err() != nil {
		d.ctx, d.expire = context.WithCancelCause(d.parent)
	}
	if t.IsZero() {
		return
	}
	left := time.Until(t)
	if left <= 0 {
		d.expire(os.ErrDeadlineExceeded)
		return
	}
	var timer *time.Timer
	timer = time.AfterFunc(left, func() {
		d.mu.Lock()
		defer d.mu.Unlock()
		if d.timer == timer { // else it fired just as it was moved
			d.expire(os.ErrDeadlineExceeded)
		}
	})
	d.timer = timer
}
