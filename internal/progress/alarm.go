package progress

import "context"

// alarm ends the driver's sleep when its context ends. It belongs to whoever
// drives, and is used without the lock, since a context is the program's code.
type alarm struct {
	ring   func()
	done   <-chan struct{} // of the last context
	stop   func() bool     // nil unless it is set
	reused bool            // that context came twice in a row
}

func (a *alarm) set(ctx Context) {
	done := ctx.done
	if done == nil {
		return
	}
	if a.reused = done == a.done; !a.reused {
		a.clear()
	}
	if a.done = done; a.stop == nil {
		a.stop = context.AfterFunc(ctx.ctx, a.ring)
	} else if ctx.ended() { // it may have rung before the sleep began
		a.ring()
	}
}

// release follows the sleep. A context that serves call after call stays
// registered, so that those calls allocate nothing.
func (a *alarm) release() {
	if !a.reused {
		a.clear()
	}
}

func (a *alarm) clear() {
	if a.stop != nil {
		a.stop()
		a.stop = nil
	}
}
