package msg

import (
	"github.com/ringfab/ringfab/internal/cq"
	"github.com/ringfab/ringfab/internal/wire"
	"github.com/ringfab/ringfab/internal/xfer"
	"github.com/ringfab/ringfab/op"
)

// channel is the message protocol of one connection. This file takes its frames in.
type channel struct {
	// link is nil once the connection has ended. The messages that are still held then
	// must not keep its endpoint alive.
	link  *xfer.Link
	queue *queue
	peer  op.Peer
	stats *cq.Stats

	arriving *message   // whose frame is paused or landing
	lane     *xfer.Lane // that the last frame came on
	streak   bool       // the last message matched a post on arrival

	grant
	share
	rendezvous
	sender
}

func (q *queue) Attach(l *xfer.Link) xfer.Messenger {
	c := &channel{link: l, queue: q, peer: l.Peer, stats: l.Stats}
	c.window, c.batch, c.credit = l.Ours.Window, repayFrom(l.Ours.Window), l.Theirs.Window
	if c.maxFast = wire.CopyLimit; c.credit > 0 {
		c.maxFast = min(c.maxFast, largestCost(c.credit)-overhead)
	}
	return c
}

func (c *channel) BeginFrame(lane *xfer.Lane, h *wire.Header) (wire.Verdict, error) {
	switch c.lane = lane; {
	case h.Op == wire.Credit:
		return wire.Proceed, c.earn(h.Count)
	case h.Op == wire.Clear:
		return wire.Proceed, c.onClear(h.Index())
	case h.Op == wire.Withdraw:
		return wire.Proceed, c.onWithdraw(h.Index())
	case c.arriving != nil: // it was paused
	case !c.mayBegin(lane, h):
		return wire.Pause, nil
	default:
		if err := c.begin(h); err != nil {
			return wire.Pause, err
		}
	}
	m := c.arriving
	if verdict := c.findPlace(m, h); verdict != wire.Proceed {
		return verdict, nil
	}
	if h.Op == wire.Announce {
		c.onAnnounce(m)
	} else {
		c.aim(m)
	}
	return wire.Proceed, nil
}

// mayBegin reports whether a frame can be answered, and its payload kept if its receive gives it up.
func (c *channel) mayBegin(lane *xfer.Lane, h *wire.Header) bool {
	switch {
	case h.Op == wire.Announce:
		return c.link.MayClear(c.maxIndex() + 1)
	case !lane.HungUp && c.waitsForRescued():
		c.stats.Count(cq.RecvStall)
		return false
	}
	return (!h.WantsAck() && h.Op != wire.Body) || c.link.MayReply()
}

// begin makes the message of a frame the arriving one, matched or held.
func (c *channel) begin(h *wire.Header) error {
	if h.Op == wire.Body {
		return c.onBody(h)
	}
	if err := c.check(h); err != nil {
		return err
	}
	q, m := c.queue, c.describe(h)
	c.arriving = m
	if recv := q.find(m); recv != nil {
		q.bind(m, recv)
		c.repay(m, true)
		c.streak = recv.Quota != nil && !recv.Blocking
	} else {
		q.hold(m)
	}
	return nil
}

func (c *channel) check(h *wire.Header) error {
	switch {
	case h.Op == wire.Msg:
	case isTagged(h) && !c.takesTags():
		return wire.Violation("a tagged message on a connection without tags")
	case !isTagged(h) && !c.link.Extended():
		return wire.Violation("an untagged rendezvous from a stock peer")
	case h.Op == wire.Announce:
		return c.checkIndex(h.Index())
	}
	return nil
}

func (c *channel) takesTags() bool { return c.link.Features&wire.FeatureTagged != 0 }

func isTagged(h *wire.Header) bool {
	return h.Op == wire.Tag || (h.Op == wire.Announce && h.Flags&wire.FlagUntagged == 0)
}

func (c *channel) describe(h *wire.Header) *message {
	m := c.queue.spares.Get()
	c.queue.arrivals++
	m.arrival, m.from, m.wantsAck = c.queue.arrivals, c, h.WantsAck()
	m.length, m.tagged, m.hasData = h.Payload, isTagged(h), h.HasData()
	if m.tagged {
		m.tag = h.Tag
	}
	if m.hasData {
		m.data = h.Data
	}
	if h.Op == wire.Announce {
		m.length, m.index = int(h.Count), uint32(h.Index())
	}
	if h.Op != wire.Announce || c.link.Ours.Announcements == 0 {
		c.spentOn(m, h.Payload)
	}
	return m
}

// findPlace sees to it that there is somewhere for the arriving frame's payload, and
// for its completion. Until there is, the message stays parked.
func (c *channel) findPlace(m *message, h *wire.Header) wire.Verdict {
	switch {
	case m.isHeld() && m.charge == 0:
		return c.makeRoom(m, h)
	case m.target != m.recv && h.Op != wire.Announce && !c.lane.Admit(m.recv.Quota.CQ):
		return wire.Pause
	}
	return wire.Proceed
}

// aim points the incoming payload at m's body if it has one, or else at its receive.
func (c *channel) aim(m *message) {
	m.stage = landing
	if m.body == nil && m.target != nil {
		c.lane.Sink.AddPrefix(m.target.Bufs.Bufs(), m.length)
	} else {
		c.lane.Sink.Add(m.body)
	}
}

func (c *channel) EndFrame(lane *xfer.Lane, _ *wire.Header) error {
	m := c.arriving
	if m == nil {
		return nil
	}
	c.arriving = nil
	if m.wantsAck {
		c.link.QueueControl(&wire.Header{Op: wire.Ack})
	}
	switch m.stage = whole; {
	case m.recv != nil:
		c.queue.complete(m, lane.Sink.Faulted)
	case !m.isHeld():
		c.queue.drop(m)
	}
	return nil
}

// resume has a paused frame tried again.
func (c *channel) resume() {
	if c.lane != nil {
		c.lane.Out.Resume()
	}
}

// Stop keeps the whole messages, which can still be received.
func (c *channel) Stop() {
	c.stopCredit()
	c.stopSending()
	c.stopWaiting()
	incomplete := c.takeAnnounced()
	if c.arriving != nil {
		incomplete = append(incomplete, c.arriving)
	}
	c.link, c.lane, c.arriving = nil, nil, nil
	c.queue.leaveBehind(c.peer, c.heldBytes)
	// The unmatched go first, so that no receive that is set free claims one.
	for _, matched := range []bool{false, true} {
		for _, m := range incomplete {
			if m.from == c && (m.recv != nil) == matched {
				c.queue.drop(m)
			}
		}
	}
}
