package testlink

import (
	"slices"
	"time"
)

// Clock is a progress.Clock, and a domain's source of time, that moves only when told to.
type Clock struct {
	elapsed time.Duration
	calls   []*call // by when they are due
}

type call struct {
	due time.Duration
	f   func()
}

func (c *Clock) Now() time.Time { return time.Unix(1e9, 0).Add(c.elapsed) }

// Pending counts the calls that are still to come.
func (c *Clock) Pending() int { return len(c.calls) }

func (c *Clock) After(delay time.Duration, f func()) (cancel func()) {
	stop := c.AfterFunc(delay, f)
	return func() { stop() }
}

func (c *Clock) AfterFunc(delay time.Duration, f func()) (stop func() bool) {
	added := &call{c.elapsed + delay, f}
	place := len(c.calls)
	for place > 0 && c.calls[place-1].due > added.due {
		place--
	}
	c.calls = slices.Insert(c.calls, place, added)
	return func() bool {
		before := len(c.calls)
		c.calls = slices.DeleteFunc(c.calls, func(other *call) bool { return other == added })
		return len(c.calls) < before
	}
}

// Advance makes the calls that fall due, in order, and reports whether there were any.
func (c *Clock) Advance(by time.Duration) (called bool) {
	end := c.elapsed + by
	for ; len(c.calls) > 0 && c.calls[0].due <= end; called = true {
		next := c.calls[0]
		c.calls, c.elapsed = c.calls[1:], max(c.elapsed, next.due)
		next.f()
	}
	c.elapsed = end
	return called
}
