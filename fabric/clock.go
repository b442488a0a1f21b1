package fabric

import "time"

// timeSource is the system's time, or a simulation's.
type timeSource interface {
	Now() time.Time
	// AfterFunc calls f after a delay, without the domain's lock.
	AfterFunc(delay time.Duration, f func()) (stop func() bool)
}

type systemTime struct{}

func (systemTime) Now() time.Time { return time.Now() }

func (systemTime) AfterFunc(delay time.Duration, f func()) (stop func() bool) {
	return time.AfterFunc(delay, f).Stop
}

// clock implements progress.Clock.
type clock struct {
	timeSource
	domain *Domain
}

func (c clock) After(delay time.Duration, f func()) (cancel func()) {
	d := c.domain
	stop := c.AfterFunc(delay, func() {
		d.driver.Lock()
		defer d.driver.Unlock()
		if f != nil && !d.closed {
			f()
		}
	})
	return func() {
		f = nil // the runtime may keep a stopped timer, and with it all that f refers to
		stop()
	}
}

// aside is a record.Aside.
func (c clock) aside(work, then func()) {
	c.AfterFunc(0, func() {
		work()
		c.domain.driver.Lock()
		defer c.domain.driver.Unlock()
		then()
	})
}

// visit is a conn.Env's.
func (c clock) visit(f func()) { c.aside(func() {}, f) }
