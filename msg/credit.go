package msg

import (
	"time"

	"github.com/ringfab/ringfab/internal/progress"
	"github.com/ringfab/ringfab/internal/wire"
)

// A message costs its sender credit, which the receiver returns once it has matched.
// That happens in batches of a quarter of the window. But a message may cost up to half
// of it, so a sender with less than that left may be stuck, and then gets what it is
// owed: at once if a receive was waiting for it, and otherwise after creditDelay.

// creditDelay spares a frame for each message while a program works through its backlog.
const creditDelay = 2 * time.Millisecond

// grant is a receiver's account of the window that it has granted.
type grant struct {
	window    int
	batch     int // repayFrom of that
	unmatched int // credit that the peer has spent on held messages
	owed      int // and on those that have matched since the last Credit frame
	delay     progress.Timer
}

func repayFrom(window int) int { return window / 4 }

// largestCost is the most credit that one message takes. A larger one is announced.
func largestCost(window int) int { return window / 2 }

// spentOn notes what m has cost its sender. A stock one keeps no count, and may exceed the window.
func (c *channel) spentOn(m *message, bytes int) {
	cost := min(bytes, c.window) + overhead
	m.credit += cost
	c.unmatched += cost
}

// repay gives back what m has cost.
func (c *channel) repay(m *message, awaited bool) {
	c.unmatched -= m.credit
	c.owed += m.credit
	m.credit = 0
	c.settle(awaited)
}

// settle follows any rise in what the peer has spent or is owed.
func (c *channel) settle(awaited bool) {
	if c.owed+c.unmatched >= c.batch {
		c.returnCredit(awaited)
	}
}

func (c *channel) returnCredit(now bool) {
	switch {
	case c.owed == 0 || (c.owed < c.batch && c.owed+c.unmatched <= largestCost(c.window)):
	case c.link == nil || c.link.Theirs.Window == 0:
		c.owed = 0
	case now || c.owed >= c.batch:
		c.sendCredit()
	case !c.delay.Running():
		c.delay.Set(c.link.Clock, creditDelay, c.sendCredit)
	}
}

func (c *channel) sendCredit() {
	c.delay.Stop()
	c.lane.QueueControl(&wire.Header{Op: wire.Credit, Count: uint64(c.owed)})
	c.owed = 0
}

func (c *channel) Credit() (spent, spentByPeer int) {
	return c.link.Theirs.Window - c.credit, c.owed + c.unmatched
}
