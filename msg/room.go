package msg

import (
	"fmt"

	"github.com/ringfab/ringfab/internal/cq"
	"github.com/ringfab/ringfab/internal/list"
	"github.com/ringfab/ringfab/internal/wire"
	"github.com/ringfab/ringfab/internal/xfer"
	"github.com/ringfab/ringfab/op"
)

// This file decides which unmatched messages get memory. A message needs room both in
// its peer's share and in its queue. Until it has that, its connection is paused.
//
// Rescued messages cannot wait for room, and come on top. When they have come to twice
// MaxHeld, the peers that they are from are paused before their next message.

const (
	// maxStockTags is how many tagged messages libfabric holds for a peer, whatever their size.
	maxStockTags = 64
	// minAnnouncements is what even a small queue grants.
	minAnnouncements = 16 << 10
)

// room is a queue's account of its memory.
type room struct {
	xfer.RecvLimits
	heldBytes     int
	rescuedBytes  int // the part of that which is on top of MaxHeld
	clearedBytes  int // of the bodies that have yet to begin
	announcements int
	// full are the channels that wait for room, by how much they need. The larger needs
	// do not starve: their messages are in line for the receives all the same.
	full      list.Heap[channel]
	overdrawn list.List[channel] // those that wait for rescued messages instead

	// leftBehind is what ended connections still hold, by peer, so that connecting
	// anew earns a peer no further share.
	leftBehind    map[op.Peer]*remains
	departed      list.List[remains] // those that give way, in the order that they left
	departedBytes int
}

// remains are the held messages of one peer's ended connections.
type remains struct {
	peer      op.Peer
	bytes     int
	successor *account // the peer's present connection, if it has had to wait for them
	departed  list.Node[remains]
}

// share is a connection's part of that account.
type share struct {
	heldBytes    int
	heldTags     int // messages
	rescuedBytes int
}

// peerLimit is the most that one peer may have held, when its window does not apply.
func (r *room) peerLimit() int { return r.MaxHeld / xfer.PeersToFill }

func (r *room) freeBytes() int { return r.MaxHeld - (r.heldBytes - r.rescuedBytes) }

// Announcements is also how many a queue takes in all before they count against MaxHeld.
func (r *room) Announcements() uint32 {
	return uint32(min(max(r.peerLimit()/overhead, minAnnouncements), 1<<30))
}

// makeRoom finds memory for an unmatched frame, or leaves its message parked.
func (c *channel) makeRoom(m *message, h *wire.Header) wire.Verdict {
	q := c.queue
	switch {
	case c.streak:
		// The program posts receives ahead, and will likely post again before the
		// next pass. That saves holding this message and the many behind it.
		c.streak = false
		return wire.Yield
	case h.Op == wire.Announce && q.announcements < int(q.Announcements()):
		c.stopWaiting()
		c.settle(false)
		return wire.Proceed
	case h.Op != wire.Announce && !c.mayHold(m):
	case m.rescued || q.findRoom(h.Payload+overhead) || c.clearedBodies > 0:
		// With a body behind it, a pause could stop the very receive that would make room.
		m.rescued = m.rescued || h.Payload+overhead > q.freeBytes()
		c.stopWaiting()
		q.store(m, h.Payload)
		return wire.Proceed
	case !c.waiting.Listed():
		q.full.Push(&c.waiting, c, uint64(h.Payload+overhead))
	}
	c.stats.Count(cq.RecvStall)
	return wire.Pause
}

// mayHold reports whether the peer's share has room for m.
func (c *channel) mayHold(m *message) bool {
	q, used, left := c.queue, c.heldBytes-c.rescuedBytes, c.inherit()
	if left != nil {
		used += left.bytes
	}
	inLimit := m.length <= q.peerLimit()-used-overhead
	switch {
	case c.lane.HungUp && m.length > int(c.lane.Unread): // it will never be whole
		return false
	case m.rescued:
		return m.length <= q.peerLimit()
	case c.unmatched <= c.window && (left == nil || inLimit):
		return true
	case m.tagged && !c.link.Extended() && c.heldTags < maxStockTags && m.length <= q.MaxStock-used+c.heldTags*overhead:
		return true
	}
	return c.lane.HungUp && inLimit // it cannot wait
}

// inherit returns what the peer's earlier connections hold, or nil. From now on c is
// resumed whenever that shrinks.
func (c *channel) inherit() *remains {
	left := c.queue.leftBehind[c.peer]
	if left != nil {
		left.successor = c.account
	}
	return left
}

func (r *room) isOverdrawn() bool { return r.rescuedBytes-r.MaxHeld > r.MaxHeld }

// waitsForRescued reports whether the peer is paused until rescued messages are received.
func (c *channel) waitsForRescued() bool {
	q := c.queue
	if !q.isOverdrawn() || (c.rescuedBytes == 0 && c.inherit() == nil) {
		return false
	}
	if !c.overdrawn.Listed() {
		q.overdrawn.Push(&c.overdrawn, c)
	}
	return true
}

// holdWhole takes a message that has arrived whole and matches no receive, if there
// is plenty of room. Its bytes stay where they are for now: a goroutine that
// receives in a loop takes them before the next pass.
func (c *channel) holdWhole(h *wire.Header, payload []byte) bool {
	q, cost := c.queue, len(payload)+overhead
	if c.streak || cost > c.window-c.unmatched || cost > q.freeBytes() ||
		(len(q.leftBehind) > 0 && q.leftBehind[c.peer] != nil) {
		return false
	}
	m := c.describe(h)
	m.stage = whole
	q.hold(m)
	q.charge(m, len(payload))
	if len(payload) > 0 {
		q.pool.Bytes.CloneLazily(&m.body, payload)
	}
	if m.wantsAck {
		c.lane.Ack()
	}
	return true
}

// findRoom reports whether the queue has room for a charge, after evictions if those may be enough.
func (q *queue) findRoom(charge int) bool {
	for charge > q.freeBytes() && charge-q.freeBytes() <= q.departedBytes {
		q.evict()
	}
	return charge <= q.freeBytes()
}

// evict drops a message of the peer that departed first: its newest, so as to leave no gap.
func (q *queue) evict() {
	m := q.newestFrom(q.departed.Head().peer)
	m.from.stats.Count(cq.Eviction)
	q.unhold(m)
	q.release(m)
	q.free(m)
}

func (q *queue) newestFrom(peer op.Peer) (newest *message) {
	for s := range q.sides {
		held := s.held.Group(byPeer, messageKey{from: peer})
		if m := held.Tail(); m != nil && (newest == nil || m.arrival > newest.arrival) {
			newest = m
		}
	}
	return newest
}

// store gives m memory for so many of its bytes.
func (q *queue) store(m *message, bytes int) {
	if q.charge(m, bytes); bytes > 0 {
		m.body = q.pool.Bytes.Get(bytes)
	}
}

func (q *queue) charge(m *message, bytes int) {
	m.charge = bytes + overhead
	q.account(m, 1)
	m.from.settle(false)
}

// account counts a charged message in, or with -1 out.
func (q *queue) account(m *message, sign int) {
	c := m.from
	q.heldBytes += sign * m.charge
	q.allHeldBytes += sign * m.charge
	c.heldBytes += sign * m.charge
	if m.tagged {
		c.heldTags += sign
	}
	if m.rescued {
		c.rescuedBytes += sign * m.charge
		q.rescuedBytes += sign * m.charge
	}
}

// uncharge takes m's memory back, and passes it on to those who wait.
func (q *queue) uncharge(m *message) {
	if m.charge > 0 {
		q.release(m)
		q.serveWaiting()
	}
}

func (q *queue) release(m *message) {
	q.pool.Bytes.Put(m.body)
	if q.account(m, -1); m.from.link == nil {
		q.leaveBehind(m.from.peer, -m.charge)
	}
	m.body, m.charge = nil, 0
	m.from.resume()
}

// serveWaiting resumes only the channels for which there is room, and keeps it for them.
func (q *queue) serveWaiting() {
	for c, charge := q.full.Min(); c != nil && q.findRoom(int(charge)); c, charge = q.full.Min() {
		q.full.Remove(&c.waiting)
		q.store(c.arriving, int(charge)-overhead)
		c.resume()
	}
	for q.overdrawn.Len() > 0 && !q.isOverdrawn() {
		c := q.overdrawn.Head()
		q.overdrawn.Remove(&c.overdrawn)
		c.resume()
	}
}

// endAnnouncements counts some out, and lets as many of those that wait try again.
func (q *queue) endAnnouncements(n int) {
	q.announcements -= n
	for c, charge := q.full.Min(); n > 0 && charge == overhead; c, charge = q.full.Min() {
		q.full.Remove(&c.waiting)
		c.resume()
		n--
	}
}

// stopWaiting follows whatever ends the arriving message's need for room.
func (c *channel) stopWaiting() {
	if c.queue.full.Remove(&c.waiting); c.overdrawn.Listed() {
		c.queue.overdrawn.Remove(&c.overdrawn)
	}
}

// leaveBehind adds to what a peer's ended connections hold.
func (r *room) leaveBehind(peer op.Peer, bytes int) {
	left := r.leftBehind[peer]
	if bytes == 0 {
		return
	}
	if left == nil {
		if left = (&remains{peer: peer}); r.leftBehind == nil {
			r.leftBehind = map[op.Peer]*remains{}
		}
		r.leftBehind[peer] = left
	}
	if left.bytes += bytes; left.departed.Listed() {
		r.departedBytes += bytes
	}
	if left.successor != nil {
		left.successor.resume()
	}
	if left.bytes == 0 {
		if delete(r.leftBehind, peer); left.departed.Listed() {
			r.departed.Remove(&left.departed)
		}
	}
}

func (q *queue) Depart(peer op.Peer) {
	if left := q.leftBehind[peer]; left != nil && !left.departed.Listed() {
		q.departed.Push(&left.departed, left)
		q.departedBytes += left.bytes
		if q.rescuedBytes > 0 {
			q.countWithin(peer)
		}
		q.serveWaiting()
	}
}

// countWithin brings a departed peer's rescued messages within MaxHeld.
func (q *queue) countWithin(peer op.Peer) {
	for s := range q.sides {
		held := s.held.Group(byPeer, messageKey{from: peer})
		for m := range held.All {
			q.account(m, -1)
			m.rescued = false
			q.account(m, 1)
		}
	}
	q.findRoom(0)
}

func (q *queue) Held() (messages, bytes int) {
	for s := range q.sides {
		messages += s.held.Len()
	}
	return messages, q.heldBytes
}

func (q *queue) Audit() error {
	var held, left, announcements int
	tables := []*messageTable{&q.matched}
	for s := range q.sides {
		tables = append(tables, &s.held)
	}
	for _, table := range tables {
		for m := range table.All {
			if held += m.charge; m.from.link == nil {
				left += m.charge
			}
			if m.stage == announced || m.stage == cleared {
				announcements++
			}
		}
	}
	for _, remains := range q.leftBehind {
		left -= remains.bytes
	}
	if held != q.heldBytes || left != 0 || announcements > q.announcements {
		return fmt.Errorf("%d bytes are held but %d counted, %d more are left behind than counted, and %d messages are announced but %d counted",
			held, q.heldBytes, left, announcements, q.announcements)
	}
	return nil
}
