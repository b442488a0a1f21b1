package msg

import (
	"time"

	"github.com/ringfab/ringfab/internal/cq"
	"github.com/ringfab/ringfab/internal/progress"
	"github.com/ringfab/ringfab/internal/wire"
	"github.com/ringfab/ringfab/internal/xfer"
	"github.com/ringfab/ringfab/op"
)

// A send must reach a receive that waits for it, even if no credit ever comes. So one that
// lacks credit is announced. That costs more than waiting for a receiver that is merely
// slower, so unless it is tagged and large it first waits for starvedAfter.
const (
	announceAtOnceFrom = 32 << 10
	starvedAfter       = 5 * time.Millisecond
)

// flow is how a sender stands for credit.
type flow uint8

const (
	flowing flow = iota
	stalled      // a send waits for some
	starved      // and none has come for starvedAfter
)

// sender is the sending half of an account.
type sender struct {
	credit     int
	maxFast    int // the largest payload for SendFast
	flow       flow
	stalledAt  time.Time
	patience   progress.Timer // outlasts a stall, since setting it for each would allocate
	announcing int            // indexes in use, on all lanes
}

// cost returns the credit that a payload takes, and whether it is too large to be sent on credit.
func (c *channel) cost(payload int) (cost int, tooLarge bool) {
	window := c.link.Theirs.Window
	if window == 0 {
		return 0, false
	}
	return payload + overhead, payload+overhead > largestCost(window)
}

// SendFast is for the common case: a payload that is copied at once, so that no record
// of the operation is needed.
func (c *channel) SendFast(payload []byte, tag uint64, tagged bool) bool {
	cost, _ := c.cost(len(payload))
	if len(payload) > c.maxFast || cost > c.credit || (tagged && !c.takesTags()) || !c.lane.EmitFast(payload, tag, tagged) {
		return false
	}
	c.credit -= cost
	c.stats.Succeed(op.Send, len(payload))
	return true
}

func (c *channel) Start(o *xfer.Op) bool {
	if o.Index != 0 {
		c.sendBody(o)
		return true
	}
	cost, tooLarge := c.cost(o.Len)
	if o.Lasting && c.mayHearBack(cost) {
		// A frame that reaches a dead process draws a reset, which drops what its
		// kernel has yet to send. So nothing may be left there when one can come.
		o.WantsAck = true
	}
	switch from := c.link.RendezvousFrom; {
	case tooLarge || o.AwaitsMatch || (o.Tagged && from > 0 && o.Len >= from):
		return c.announce(o)
	case cost > c.credit:
		c.stall()
		return (c.flow == starved || (o.Tagged && o.Len >= announceAtOnceFrom)) && c.announce(o)
	}
	h := headerOf(o, wire.Msg)
	if o.Tagged {
		h.Op = wire.Tag
	}
	if c.lane.Emit(&h, o) {
		c.credit -= cost
	}
	return true
}

func headerOf(o *xfer.Op, frame wire.Op) wire.Header {
	return wire.Header{Op: frame, Flags: o.Flags(), Payload: o.Len, Tag: o.Tag, Data: o.Data}
}

// mayHearBack reports whether the peer could owe a heartbeat, an ack, a Clear or credit, once we have spent cost more.
func (c *channel) mayHearBack(cost int) bool {
	window := c.link.Theirs.Window
	return c.link.Heartbeats || c.lane.Unacked() != nil || c.announcing > 0 || (window > 0 && window-c.credit+cost >= repayFrom(window))
}

// stall notes that a send lacks credit.
func (c *channel) stall() {
	if c.flow == flowing {
		c.flow, c.stalledAt = stalled, c.link.Clock.Now()
		c.stats.Count(cq.CreditStall)
	}
	if c.flow == stalled && c.link.Theirs.Announcements > 0 && !c.patience.Running() {
		c.patience.Set(c.link.Clock, starvedAfter, c.checkPatience)
	}
}

func (c *channel) checkPatience() {
	if c.flow != stalled {
		return
	}
	if left := starvedAfter - c.link.Clock.Now().Sub(c.stalledAt); left > 0 {
		c.patience.Set(c.link.Clock, left, c.checkPatience)
		return
	}
	c.flow = starved
	c.link.Wake()
}

func (c *channel) earn(credit uint64) error {
	window := c.link.Theirs.Window
	if spent := window - c.credit; credit > uint64(spent) {
		return wire.Violation("%d bytes of credit returned, but %d spent", credit, spent)
	}
	c.credit += int(credit)
	// Beside a backlog that stays, a trickle must not make each larger send wait anew.
	if c.flow != starved || c.credit >= repayFrom(window) {
		c.flow = flowing
	}
	c.link.Wake()
	return nil
}
