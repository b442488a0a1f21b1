package msg

import (
	"fmt"

	"github.com/ringfab/ringfab/internal/wire"
	"github.com/ringfab/ringfab/internal/xfer"
	"github.com/ringfab/ringfab/op"
)

// announceFrom is the least size at which a tagged message that lacks credit is
// announced instead of holding up those behind it.
const announceFrom = 32 << 10

var errNoTags = fmt.Errorf("%w: this peer takes no tagged messages", op.ErrUnsupported)

// SendNow is the short way for the common case: a payload that is copied at once,
// so that no record of the operation is needed.
func (c *channel) SendNow(payload []byte, tag uint64, tagged bool) bool {
	if len(payload) > xfer.CopyLimit || (tagged && c.link.Features&wire.FeatureTagged == 0) {
		return false
	}
	cost := 0
	if c.theirWindow > 0 {
		cost = len(payload) + overhead
	}
	if cost > c.credit || cost > c.theirWindow/2 || !c.link.EmitPlain(payload, tag, tagged) {
		return false
	}
	c.credit -= cost
	return true
}

func (c *channel) Start(o *xfer.Op) bool {
	h := wire.Header{Op: wire.Msg, Payload: o.Len, Tag: o.Tag, Data: o.Data}
	if o.HasData {
		h.Flags |= wire.FlagData
	}
	if o.Lasting && o.Frame != wire.Body && c.mayHearBack(o.Len+overhead) {
		// A frame that reaches a dead process draws a reset, which drops what its
		// kernel has yet to send. So nothing may be left there when one can come.
		o.Acked = true
	}
	if o.Acked {
		h.Flags |= wire.FlagAck
	}
	switch {
	case o.Frame == wire.Body:
		h.Op, h.Code = wire.Body, o.Code
		if !c.link.Emit(&h, o) {
			c.link.Reply(&wire.Header{Op: wire.Withdraw, Code: h.Code})
		}
		return true
	case o.Tagged && c.link.Features&wire.FeatureTagged == 0:
		c.link.Pool.Finish(o, xfer.NotSent(errNoTags))
		return true
	case o.Tagged:
		h.Op = wire.Tag
	case c.link.Fenced():
		return false
	}
	cost := 0
	if c.theirWindow > 0 {
		cost = o.Len + overhead
		if cost > c.theirWindow/2 || (cost > c.credit && o.Tagged && o.Len >= announceFrom) {
			return c.announce(&h, o)
		}
		if !c.spend(cost) {
			return false
		}
	}
	if !c.link.Emit(&h, o) {
		c.credit += cost
	}
	return true
}

// mayHearBack reports whether the peer could owe an ack or credit, once we have spent cost more.
func (c *channel) mayHearBack(cost int) bool {
	return c.link.Unacked() != nil || (c.theirWindow > 0 && c.theirWindow-c.credit+cost >= repayFrom(c.theirWindow))
}

func (c *channel) spend(cost int) bool {
	if cost <= c.credit {
		c.credit -= cost
		c.stalled = false
		return true
	}
	if !c.stalled {
		c.stalled = true
		c.link.Ledger.Count(xfer.CreditStall)
	}
	return false
}

func (c *channel) earn(credit uint64) error {
	if spent := c.theirWindow - c.credit; credit > uint64(spent) {
		return wire.Violation("%d bytes of credit returned, but %d spent", credit, spent)
	}
	c.credit += int(credit)
	c.link.Wake()
	return nil
}
