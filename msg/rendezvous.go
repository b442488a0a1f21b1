package msg

import (
	"github.com/ringfab/ringfab/internal/list"
	"github.com/ringfab/ringfab/internal/wire"
)

// This file has the receiver's half of a rendezvous.
//
// A body that has been cleared comes even if its receive gives up, and must then be
// held. So no more is cleared ahead than the queue could hold, or else one body for each
// peer. A receive that gives up before its turn leaves its message at the sender.

type rendezvous struct {
	toClear list.List[message] // matched, and waiting for their turn
	// The bodies that are cleared, and have yet to begin.
	clearedBodies, clearedBytes int
}

func (c *channel) maxIndex() uint32 { return max(c.link.Ours.Announcements, wire.MaxStockIndex) }

func (c *channel) checkIndex(index uint64) error {
	switch {
	case index > uint64(c.maxIndex()):
		return wire.Violation("rendezvous %d, but only %d are granted", index, c.maxIndex())
	case c.lookUp(index) != nil:
		return wire.Violation("rendezvous %d announced twice", index)
	}
	return nil
}

func (c *channel) lookUp(index uint64) *message {
	if index > uint64(c.maxIndex()) {
		return nil
	}
	return c.announced[uint32(index)]
}

func (c *channel) onAnnounce(m *message) {
	if c.announced == nil {
		c.announced = map[uint32]*message{}
	}
	c.arriving, c.announced[m.index], m.stage = nil, m, announced
	c.queue.announcements++
	if m.recv != nil {
		c.wantBody(m)
	}
}

// wantBody follows the match of an announced message.
func (c *channel) wantBody(m *message) {
	c.toClear.Push(&m.toClear, m)
	c.clearSome()
}

// unwantBody reverses that, unless the Clear has gone.
func (c *channel) unwantBody(m *message) {
	if m.toClear.Listed() {
		c.toClear.Remove(&m.toClear)
	}
}

func (c *channel) clearSome() {
	q := c.queue
	for m := c.toClear.Head(); m != nil; m = c.toClear.Head() {
		if c.clearedBodies > 0 && m.length > q.MaxHeld-q.rescuedBytes-q.clearedBytes {
			return
		}
		c.toClear.Remove(&m.toClear)
		c.countCleared(m, 1)
		m.stage = cleared
		m.from.sendAbout(wire.Clear, m.index)
		c.resume() // a frame that waits for room must not hold the body up
	}
}

func (c *channel) countCleared(m *message, sign int) {
	bytes := sign * min(m.length, c.queue.peerLimit()) // a longer one would not be held
	c.clearedBodies += sign
	c.clearedBytes += bytes
	c.queue.clearedBytes += bytes
}

// sendAbout sends a Clear or a Withdraw for a rendezvous.
func (c *channel) sendAbout(frame wire.Op, index uint32) {
	h := wire.Header{Op: frame}
	h.SetIndex(index)
	c.lane.QueueControl(&h)
}

// endRendezvous follows a Body or a Withdraw.
func (c *channel) endRendezvous(m *message) {
	delete(c.announced, m.index)
	c.queue.endAnnouncements(1)
	if c.unwantBody(m); m.stage == cleared {
		c.countCleared(m, -1)
	} else {
		c.sendAbout(wire.Clear, m.index)
	}
	m.stage = parked
	c.clearSome()
}

func (c *channel) onBody(h *wire.Header) error {
	m, paid := c.lookUp(h.Index()), h.Flags&wire.FlagPaid != 0 && c.link.Ours.Announcements > 0
	if m == nil || m.length != h.Payload || (m.stage != cleared && !paid) {
		return wire.Violation("%d bytes for rendezvous %d, which was not cleared for that", h.Payload, h.Index())
	}
	c.endRendezvous(m)
	c.queue.uncharge(m)
	if c.arriving = m; paid {
		c.spentOn(m, m.length)
		m.rescued = false
	}
	if !m.isHeld() {
		c.repay(m, true)
	}
	return nil
}

func (c *channel) onWithdraw(index uint64) error {
	m := c.lookUp(index)
	if m == nil {
		return wire.Violation("rendezvous %d withdrawn but not announced", index)
	}
	c.endRendezvous(m)
	c.queue.drop(m)
	return nil
}

// takeAnnounced ends the lane's every rendezvous, and appends their messages to all.
func (c *channel) takeAnnounced(all []*message) []*message {
	for _, m := range c.announced {
		c.unwantBody(m)
		all = append(all, m)
	}
	c.queue.endAnnouncements(len(c.announced))
	c.announced = nil
	return all
}
