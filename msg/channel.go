package msg

import (
	"cmp"
	"slices"

	"github.com/ringfab/ringfab/internal/cq"
	"github.com/ringfab/ringfab/internal/list"
	"github.com/ringfab/ringfab/internal/wire"
	"github.com/ringfab/ringfab/internal/xfer"
	"github.com/ringfab/ringfab/op"
)

// channel is the message protocol of one lane. This file takes its frames in.
type channel struct {
	*account
	lane *xfer.Lane // nil once it has stopped

	arriving *message // whose frame is paused or landing
	streak   bool     // the last message matched a post on arrival
	// Its places among those that are paused for room, and for rescued messages.
	waiting   list.HeapNode[channel]
	overdrawn list.Node[channel]

	announced map[uint32]*message // by index
	announcer
}

// account is what the lanes of one connection share: its credit, and its part of the queue.
type account struct {
	// link is nil once the connection has ended. The messages that are still held then
	// must not keep its endpoint alive.
	link     *xfer.Link
	queue    *queue
	peer     op.Peer
	stats    *cq.Stats
	channels []*channel

	grant
	share
	rendezvous
	sender
}

func (q *queue) Attach(lane *xfer.Lane) xfer.Messenger {
	l := lane.Link()
	a := &account{link: l, queue: q, peer: l.Peer, stats: l.Stats}
	a.window, a.batch, a.credit = l.Ours.Window, repayFrom(l.Ours.Window), l.Theirs.Window
	if a.maxFast = wire.CopyLimit; a.credit > 0 {
		a.maxFast = min(a.maxFast, largestCost(a.credit)-overhead)
	}
	return a.Fork(lane)
}

func (a *account) Fork(lane *xfer.Lane) xfer.Messenger {
	c := &channel{account: a, lane: lane}
	a.channels = append(a.channels, c)
	return c
}

func (c *channel) BeginFrame(h *wire.Header) (wire.Verdict, error) {
	switch {
	case h.Op == wire.Credit:
		return wire.Proceed, c.earn(h.Count)
	case h.Op == wire.Clear:
		return wire.Proceed, c.onClear(h.Index())
	case h.Op == wire.Withdraw:
		return wire.Proceed, c.onWithdraw(h.Index())
	case c.arriving != nil: // it was paused
	case !c.mayBegin(h):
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
func (c *channel) mayBegin(h *wire.Header) bool {
	switch {
	case h.Op == wire.Announce:
		return c.lane.MayClear(c.maxIndex() + 1)
	case !c.lane.HungUp && c.waitsForRescued():
		c.stats.Count(cq.RecvStall)
		return false
	}
	return (!h.WantsAck() && h.Op != wire.Body) || c.lane.MayReply()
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

func (c *channel) EndFrame(_ *wire.Header) error {
	m := c.arriving
	if m == nil {
		return nil
	}
	c.arriving = nil
	if m.wantsAck {
		c.lane.Ack()
	}
	switch m.stage = whole; {
	case m.recv != nil:
		c.queue.complete(m, c.lane.Sink.Faulted)
	case !m.isHeld():
		c.queue.drop(m)
	}
	return nil
}

// resume has the paused frames tried again.
func (a *account) resume() {
	for _, c := range a.channels {
		if c.lane != nil {
			c.lane.Out.Resume()
		}
	}
}

// Stop ends all of the connection's lanes, so that no receive which one sets free takes
// another's message. It keeps the whole messages, which can still be received.
func (a *account) Stop() {
	if a.link == nil {
		return
	}
	a.delay.Stop()
	a.patience.Stop()
	var incomplete []*message
	for _, c := range a.channels {
		c.stopWaiting()
		if incomplete = c.takeAnnounced(incomplete); c.arriving != nil {
			incomplete = append(incomplete, c.arriving)
		}
		c.lane, c.arriving, c.announcer = nil, nil, announcer{}
	}
	slices.SortFunc(incomplete, func(a, b *message) int { return cmp.Compare(a.arrival, b.arrival) })
	a.queue.clearedBytes -= a.clearedBytes
	a.link, a.rendezvous = nil, rendezvous{}
	a.queue.leaveBehind(a.peer, a.heldBytes)
	if left := a.queue.leftBehind[a.peer]; left != nil && left.successor == a {
		left.successor = nil
	}
	// The unmatched go first, so that no receive that is set free takes one.
	for _, matched := range []bool{false, true} {
		for _, m := range incomplete {
			if m.from != nil && (m.recv != nil) == matched {
				a.queue.drop(m)
			}
		}
	}
}
