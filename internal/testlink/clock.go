package testlink

import (
	"slices"
	"time"
)

// Clock is a progress.Clock that moves only when told to.
type Clock struct {
	now   time.Time
	calls []*call
}

type call struct {
	at time.Time
	f  func()
}

func (c *Clock) Now() time.Time { return c.now }

func (c *Clock) After(delay time.Duration, f func()) (cancel func()) {
	added := &call{c.now.Add(delay), f}
	c.calls = append(c.calls, added)
	slices.SortStableFunc(c.calls, func(a, b *call) int { return a.at.Compare(b.at) })
	return func() { c.calls = slices.DeleteFunc(c.calls, func(o *call) bool { return o == added }) }
}

// Advance makes the calls that fall due, in order.
func (c *Clock) Advance(by time.Duration) {
	end := c.now.Add(by)
	for len(c.calls) > 0 && !c.calls[0].at.After(end) {
		next := c.calls[0]
		c.now, c.calls = next.at, c.calls[1:]
		next.f()
	}
	c.now = end
}
