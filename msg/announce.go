package msg

import (
	"cmp"

	"github.com/ringfab/ringfab/internal/list"
	"github.com/ringfab/ringfab/internal/wire"
	"github.com/ringfab/ringfab/internal/xfer"
)

// In a rendezvous the sender announces a message, the receiver clears it once it has
// matched, and only then do its bytes travel. This file has the sender's half.
//
// A message that was announced only for want of credit is paid for and sent as soon as
// that comes, cleared or not. A sender may also withdraw a message. Either way each
// Announce gets exactly one Clear, and its index is in use until then.

// announcement is one index, and what it is used for.
type announcement struct {
	index   uint32
	op      *xfer.Op // nil once its body has started, or it is withdrawn
	awaited bool     // its Clear is still to come
	unpaid  list.Node[announcement]
}

type announcer struct {
	announcements []*announcement // by index, from 1 as with libfabric
	unused        []*announcement
	unpaid        list.List[announcement] // those that credit would let go, oldest first
}

// announce reports false if o must wait.
func (c *channel) announce(o *xfer.Op) bool {
	granted := c.link.Theirs.Announcements
	cost := 0
	if granted == 0 {
		cost, _ = c.cost(0)
	}
	if cost > c.credit {
		c.stall()
		return false
	}
	if uint32(c.announcing) == cmp.Or(granted, wire.MaxStockIndex) {
		return false
	}
	if !c.link.Keep(o) {
		return true
	}
	a := c.takeIndex()
	c.announcing++
	a.op, a.awaited, o.Index = o, true, a.index
	if _, tooLarge := c.cost(o.Len); granted > 0 && !tooLarge && !o.AwaitsMatch {
		c.unpaid.InsertInOrder(&a.unpaid, a, func(a *announcement) uint64 { return a.op.Seq })
	}
	h := headerOf(o, wire.Announce)
	if h.Count, h.Payload = uint64(o.Len), 0; !o.Tagged {
		h.Flags |= wire.FlagUntagged
	}
	h.SetIndex(a.index)
	c.lane.Reserve(&h, 0)
	c.credit -= cost
	c.lane.Announce(o)
	return true
}

func (s *announcer) takeIndex() *announcement {
	if last := len(s.unused) - 1; last >= 0 {
		a := s.unused[last]
		s.unused = s.unused[:last]
		return a
	}
	a := &announcement{index: uint32(len(s.announcements) + 1)}
	s.announcements = append(s.announcements, a)
	return a
}

// update follows a change to a: it can no longer be paid for, and its index may be free.
func (c *channel) update(a *announcement) {
	if a.unpaid.Listed() {
		c.unpaid.Remove(&a.unpaid)
	}
	if a.op == nil && !a.awaited {
		c.unused = append(c.unused, a)
		c.announcing--
		c.link.Wake() // a send on the other lane may wait for one
	}
}

func (c *channel) onClear(index uint64) error {
	if index == 0 || index > uint64(len(c.announcements)) || !c.announcements[index-1].awaited {
		return wire.Violation("rendezvous %d cleared but not announced", index)
	}
	a := c.announcements[index-1]
	a.awaited = false
	if c.update(a); a.op != nil {
		c.lane.Clear(a.op)
	}
	return nil
}

func (c *channel) Prepay() *xfer.Op {
	a := c.unpaid.Head()
	if a == nil {
		return nil
	}
	if cost, _ := c.cost(a.op.Len); cost > c.credit {
		return nil
	}
	return a.op
}

func (c *channel) sendBody(o *xfer.Op) {
	a, h, cost := c.announcements[o.Index-1], headerOf(o, wire.Body), 0
	if a.awaited {
		h.Flags |= wire.FlagPaid
		cost, _ = c.cost(o.Len)
		c.flow = flowing
	}
	h.SetIndex(a.index)
	a.op = nil
	if c.update(a); c.lane.Emit(&h, o) {
		c.credit -= cost
	} else {
		c.sendAbout(wire.Withdraw, a.index)
	}
}

func (c *channel) Withdraw(o, copied *xfer.Op) {
	a := c.announcements[o.Index-1]
	if a.op = copied; copied == nil {
		c.update(a)
		c.sendAbout(wire.Withdraw, a.index)
	}
}
