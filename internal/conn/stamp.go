package conn

import "time"

// stamper tells the time for the ages of operations.
type stamper struct {
	epoch time.Time
	last  time.Duration
	pass  uint64 // in which last was read
}

// Elapsed returns the time on the domain's clock.
func (e *Env) Elapsed() time.Duration {
	now := e.Clock.Now()
	if e.epoch.IsZero() {
		e.epoch = now
	}
	return now.Sub(e.epoch)
}

// Stamp is Elapsed, except that the posts of a burst share one look at the clock.
func (e *Env) Stamp() time.Duration {
	if pass := e.Mux.Passes(); pass != e.pass || !e.Mux.Gathering() {
		e.last, e.pass = e.Elapsed(), pass
	}
	return e.last
}
