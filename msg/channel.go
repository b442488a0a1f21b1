package msg

import (
	"github.com/ringfab/ringfab/internal/wire"
	"github.com/ringfab/ringfab/internal/xfer"
)

// channel is the message protocol of one connection. This file has its
// receiving half.
type channel struct {
	link  *xfer.Link
	queue *queue

	arriving     *message           // whose frame is paused or landing
	rendezvous   map[uint8]*message // announced by the peer, by index
	heldBytes    int
	rescuedBytes int // the part of that which is outside the window
	ourWindow    int // the most that we hold for this peer
	owed         int // credit that the peer has earned back
	stopped      bool
	streak       bool // the last message matched on arrival

	theirWindow int // 0 if the peer has no flow control
	credit      int
	nextIndex   uint8
	stalled     bool
}

func (q *queue) Attach(l *xfer.Link, ourWindow, theirWindow int) xfer.Messenger {
	return &channel{link: l, queue: q, ourWindow: ourWindow, theirWindow: theirWindow, credit: theirWindow}
}

func (c *channel) Begin(h *wire.Header) (xfer.Verdict, error) {
	if h.Op == wire.Credit {
		return xfer.Proceed, c.earn(h.Count)
	}
	if (h.WantsAck() || h.Op > wire.Tag) && !c.link.MayReply() {
		return xfer.Pause, nil
	}
	switch h.Op {
	case wire.Clear:
		return xfer.Proceed, c.cleared(h.Code)
	case wire.Withdraw:
		return xfer.Proceed, c.withdrawn(h.Code)
	case wire.Body:
		return xfer.Proceed, c.beginBody(h)
	default:
		return c.beginMessage(h)
	}
}

func (c *channel) beginMessage(h *wire.Header) (xfer.Verdict, error) {
	q, m := c.queue, c.arriving
	if m == nil {
		if err := c.check(h); err != nil {
			return xfer.Pause, err
		}
		m = c.describe(h)
		c.arriving = m
	}
	// A parked message is held, where a new receive finds it.
	if m.recv == nil && !m.held {
		if recv := q.find(m); recv == nil {
			q.hold(m, nil)
		} else if isMulti(recv) && !recv.Account.CQ.Admit(c.link) {
			return xfer.Pause, nil
		} else {
			q.bind(m, recv)
			c.streak = !recv.Blocking
		}
	}
	if m.held {
		if verdict := c.makeRoom(m, h.Payload); verdict != xfer.Proceed {
			return verdict, nil
		}
	}
	if h.Op == wire.Announce {
		c.announced(m)
	} else {
		c.aim(m)
	}
	return xfer.Proceed, nil
}

func (c *channel) check(h *wire.Header) error {
	switch {
	case h.Op == wire.Msg:
	case isTagged(h) && c.link.Features&wire.FeatureTagged == 0:
		return wire.Violation("a tagged message on a connection without tags")
	case !isTagged(h) && !c.link.Extended():
		return wire.Violation("an untagged rendezvous from a stock peer")
	case h.Op == wire.Announce && c.rendezvous[h.Code] != nil:
		return wire.Violation("rendezvous %d announced twice", h.Code)
	}
	return nil
}

func isTagged(h *wire.Header) bool {
	return h.Op == wire.Tag || (h.Op == wire.Announce && h.Flags&wire.FlagUntagged == 0)
}

func (c *channel) describe(h *wire.Header) *message {
	m := c.queue.spares.Get()
	c.queue.arrivals++
	m.arrival = c.queue.arrivals
	m.from, m.wantsAck, m.credit = c, h.WantsAck(), min(h.Payload, c.ourWindow)+overhead
	m.length, m.tagged, m.hasData = h.Payload, isTagged(h), h.HasData()
	if m.tagged {
		m.tag = h.Tag
	}
	if m.hasData {
		m.data = h.Data
	}
	if h.Op == wire.Announce {
		m.length, m.index = int(h.Count), h.Code
	}
	return m
}

// makeRoom finds memory for an unmatched message, or leaves it parked.
func (c *channel) makeRoom(m *message, bytes int) xfer.Verdict {
	switch {
	case c.streak:
		// The program posts receives ahead, and will likely post again before the
		// next pass. That saves holding this message and the many behind it.
		c.streak = false
		return xfer.Yield
	case bytes > c.allowance():
	case !c.queueHasRoom(bytes):
		c.queue.full.Add(c.link)
	default:
		c.queue.store(m, bytes)
		return xfer.Proceed
	}
	c.link.Ledger.Count(xfer.RecvStall)
	return xfer.Pause
}

// allowance is the largest message that the peer may still have held.
func (c *channel) allowance() int {
	if c.link.HungUp {
		return min(c.link.Unread, c.shareLeft())
	}
	return c.ourWindow - (c.heldBytes - c.rescuedBytes) - overhead
}

func (c *channel) queueHasRoom(bytes int) bool {
	return c.queue.hasRoom(bytes) && (c.queue.leftBehind[c.link.Peer] == 0 || bytes <= c.shareLeft())
}

// holdWhole takes a message that has arrived whole, if it matches no receive and
// there is room. Its bytes stay where they are for now: a goroutine that receives
// in a loop takes them before the next pass.
func (c *channel) holdWhole(s *side, tag uint64, h *wire.Header, payload []byte) bool {
	if c.streak || !s.posted.passes(tag, c.link.Peer) || len(payload) > c.allowance() || !c.queueHasRoom(len(payload)) {
		return false
	}
	q, m := c.queue, c.describe(h)
	m.stage = whole
	q.hold(m, nil)
	q.charge(m, len(payload))
	if len(payload) > 0 {
		q.pool.Bytes.CloneLazily(&m.body, payload)
	}
	if m.wantsAck {
		c.link.Reply(&wire.Header{Op: wire.Ack})
	}
	return true
}

// shareLeft is what the peer may still have held when its window does not apply.
func (c *channel) shareLeft() int {
	return c.queue.maxHeld/xfer.PeersToFill - c.heldBytes - c.queue.leftBehind[c.link.Peer] - overhead
}

// aim points the incoming payload at m's receive, or else at its body.
func (c *channel) aim(m *message) {
	m.stage = landing
	if m.target != nil {
		c.link.Landing.AddPrefix(m.target.Bufs.Bufs(), m.length)
	} else {
		c.link.Landing.Add(m.body)
	}
}

func (c *channel) End(*wire.Header) error {
	m := c.arriving
	if m == nil {
		return nil
	}
	c.arriving = nil
	if m.wantsAck {
		c.link.Reply(&wire.Header{Op: wire.Ack})
	}
	switch {
	case m.recv != nil:
		c.queue.complete(m, c.link.Landing.Faulted)
	case m.held:
		m.stage = whole
	default:
		c.queue.drop(m)
	}
	return nil
}

func (c *channel) repayFor(m *message) {
	c.repay(m.credit)
	m.credit = 0
}

// repay returns credit, in batches. The sender never waits for the last
// quarter of its window, since a message that large goes by rendezvous.
func (c *channel) repay(credit int) {
	if c.owed += credit; c.owed >= repayFrom(c.ourWindow) {
		c.sendCredit()
	}
}

func repayFrom(window int) int { return window / 4 }

func (c *channel) sendCredit() {
	if c.theirWindow > 0 {
		c.link.Reply(&wire.Header{Op: wire.Credit, Count: uint64(c.owed)})
	}
	c.owed = 0
}

// Stop keeps the whole messages, which can still be received.
func (c *channel) Stop() {
	c.theirWindow = 0
	incomplete := c.takeRendezvous()
	if c.arriving != nil {
		incomplete, c.arriving = append(incomplete, c.arriving), nil
	}
	// The unmatched go first, so that no receive that is set free claims one.
	for _, matched := range []bool{false, true} {
		for _, m := range incomplete {
			if m.from == c && (m.recv != nil) == matched {
				c.queue.drop(m)
			}
		}
	}
	c.stopped = true
	c.queue.leaveBehind(c.link.Peer, c.heldBytes)
}
