package msg

import (
	"github.com/ringfab/ringfab/internal/cq"
	"github.com/ringfab/ringfab/internal/mem"
	"github.com/ringfab/ringfab/internal/wire"
	"github.com/ringfab/ringfab/internal/xfer"
	"github.com/ringfab/ringfab/op"
)

// The fast path for receives is for the common case: posts of one buffer, each met in its
// turn by a message that has arrived whole. It needs no record of the operation or of
// the message, which halves the cost of a small one. Whatever else happens first promotes
// the fast receives to ordinary posted ones, and all of those are older than any fast one.

// fastRecv is a post of one buffer, for one tag.
type fastRecv struct {
	buf          []byte
	id, tag, seq uint64
	from         op.Peer
	owner        *cq.Stats
}

func (r *fastRecv) accepts(tag uint64, from op.Peer) bool {
	return r.tag == tag && (r.from == op.AnyPeer || r.from == from)
}

func (q *queue) PostFast(buf []byte, id, tag uint64, tagged bool, from op.Peer, owner *cq.Stats) bool {
	s := q.side(tagged)
	if s.held.Len() > 0 || !q.quota.Admits() {
		return false
	}
	q.quota.Reserve()
	r := s.fastRecvs.Push()
	q.posts++
	r.buf, r.id, r.tag, r.seq, r.from, r.owner = buf, id, tag, q.posts, from, owner
	return true
}

// promote moves the oldest fast receive to the posted ones.
func (q *queue) promote(s *side) {
	r, o := s.fastRecvs.Head(), q.pool.Get(xfer.Recv)
	o.ID, o.Len, o.Tag, o.Tagged, o.Quota, o.Seq = r.id, len(r.buf), r.tag, s != &q.untagged, q.quota, r.seq
	o.Bufs.Add(r.buf)
	o.Peer, o.Stats = r.from, r.owner
	q.recvs.Add(o)
	s.fastRecvs.Pop()
	s.posted.add(o)
}

func (q *queue) promoteAll(s *side) {
	for s.fastRecvs.Len() > 0 {
		q.promote(s)
	}
}

func (q *queue) Promote() {
	for s := range q.sides {
		q.promoteAll(s)
	}
}

// RecvFast spares a message that has arrived whole its record, if a receive waits that it
// fits. It leaves every other outcome to the general path, or to holdWhole.
func (c *channel) RecvFast(h *wire.Header, payload []byte) bool {
	q := c.queue
	s, tag := &q.untagged, uint64(0)
	if h.Op == wire.Tag {
		s, tag = q.side(true), h.Tag
	}
	if (h.Op == wire.Tag && !c.takesTags()) || (h.WantsAck() && !c.lane.MayReply()) {
		return false
	}
	var recv *xfer.Op
	if s.posted.count > 0 {
		recv = s.posted.match(tag, c.peer)
	}
	data, hasData := uint64(0), h.Flags&wire.FlagData != 0
	if hasData {
		data = h.Data
	}
	switch {
	case recv != nil:
		if recv.Role != xfer.Recv || recv.Len < len(payload) || !recv.Bufs.CopyFrom(payload) {
			return false
		}
		s.posted.remove(recv)
		c.streak, recv.Placed = !recv.Blocking, len(payload)
		c.attribute(recv, tag, data, hasData)
		q.pool.Finish(recv, nil)
	case s.fastRecvs.Len() > 0:
		r := s.fastRecvs.Head()
		if !r.accepts(tag, c.peer) || len(r.buf) < len(payload) || !mem.CopyToUser(r.buf[:len(payload)], payload) {
			return false
		}
		done := q.quota.Commit()
		xfer.Describe(done, op.Recv, r.id, c.peer, len(payload), tag)
		done.Data, done.HasData = data, hasData
		s.fastRecvs.Pop()
		c.stats.Succeed(op.Recv, len(payload))
		c.streak = true
	default:
		return c.holdWhole(h, payload)
	}
	c.owed += len(payload) + overhead
	if c.settle(true); h.WantsAck() {
		c.lane.Ack()
	}
	return true
}

// RecvRun is RecvFast for a stream of small messages, each of which meets a fast receive. They share
// one guard against faults. The message at which it stops is untouched, but for its receive's buffer.
func (c *channel) RecvRun(p []byte) (bytes, frames int) {
	if q := c.queue; !c.streak || (q.untagged.fastRecvs.Len() == 0 && (q.rare == nil || q.rare.tagged.fastRecvs.Len() == 0)) {
		return 0, 0
	}
	mem.Guard(func() {
		for size := c.recvPlain(p); size > 0; size = c.recvPlain(p[bytes:]) {
			bytes += size
			frames++
		}
	})
	return bytes, frames
}

// recvPlain takes the frame at the start of p and returns its length, or else 0. Its copy may fault.
func (c *channel) recvPlain(p []byte) int {
	q := c.queue
	s := &q.untagged
	size, headerSize, tag := wire.DecodeFast(p)
	if headerSize == wire.FastSize(true) {
		if s = q.side(true); !c.takesTags() {
			return 0
		}
	}
	if size == 0 || size-headerSize > wire.CopyLimit || s.fastRecvs.Len() == 0 || (s.posted.count > 0 && s.posted.match(tag, c.peer) != nil) {
		return 0
	}
	r, payload := s.fastRecvs.Head(), p[headerSize:size]
	if !r.accepts(tag, c.peer) || len(r.buf) < len(payload) {
		return 0
	}
	copy(r.buf, payload)
	xfer.Describe(q.quota.Commit(), op.Recv, r.id, c.peer, len(payload), tag)
	s.fastRecvs.Pop()
	c.stats.Succeed(op.Recv, len(payload))
	c.owed += len(payload) + overhead
	c.settle(true)
	return size
}
