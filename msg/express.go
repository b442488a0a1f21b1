package msg

import (
	"github.com/ringfab/ringfab/internal/mem"
	"github.com/ringfab/ringfab/internal/wire"
	"github.com/ringfab/ringfab/internal/xfer"
	"github.com/ringfab/ringfab/op"
)

// The express lane is the short way for the common case: plain receives, each
// met in its turn by a message that has arrived whole. It needs no record of the
// operation or of the message, which halves the cost of a small one. Whatever
// else happens first promotes the lane's receives to ordinary posted ones, and
// all of those are older than any in the lane.

// plain is a post of one buffer, for one tag from any peer.
type plain struct {
	buf     []byte
	id, tag uint64
	ledger  *xfer.Ledger
}

type express struct {
	recvs []plain // zero before head
	head  int
}

func (e *express) empty() bool { return e.head == len(e.recvs) }

func (e *express) push() *plain {
	n := len(e.recvs)
	if n == cap(e.recvs) {
		e.recvs, e.head = mem.Compact(e.recvs, e.head), 0
		n = len(e.recvs)
	}
	e.recvs = e.recvs[:n+1]
	return &e.recvs[n]
}

func (e *express) pop() {
	e.recvs[e.head].buf = nil
	e.head++
}

func (q *queue) PostPlain(buf []byte, id, tag uint64, tagged bool, ledger *xfer.Ledger) bool {
	s := q.side(tagged)
	if s.held.head != nil || !q.account.Admits() {
		return false
	}
	q.account.Charge()
	r := s.express.push()
	r.buf, r.id, r.tag, r.ledger = buf, id, tag, ledger
	return true
}

// promote moves the oldest receive of a lane to the posted ones.
func (q *queue) promote(s *side) {
	r, o := &s.express.recvs[s.express.head], q.pool.Get()
	q.posts++
	o.Kind, o.ID, o.Len, o.Tag, o.Tagged = op.Recv, r.id, len(r.buf), r.tag, s == &q.tagged
	o.Account, o.Ledger, o.Position = q.account, r.ledger, q.posts
	o.Bufs.Add(r.buf)
	s.express.pop()
	s.posted.add(o)
}

func (q *queue) promoteAll(s *side) {
	for !s.express.empty() {
		q.promote(s)
	}
}

func (c *channel) Deliver(h *wire.Header, payload []byte) bool {
	q, link := c.queue, c.link
	s, tag := &q.untagged, uint64(0)
	if h.Op == wire.Tag {
		s, tag = &q.tagged, h.Tag
	}
	if (h.Op == wire.Tag && link.Features&wire.FeatureTagged == 0) || (h.WantsAck() && !link.MayReply()) {
		return false
	}
	if s.express.empty() {
		return c.holdWhole(s, tag, h, payload)
	}
	r := &s.express.recvs[s.express.head]
	if r.tag != tag || len(r.buf) < len(payload) || (s.posted.count > 0 && !s.posted.passes(tag, link.Peer)) {
		return false
	}
	if !mem.CopyToUser(r.buf[:len(payload)], payload) {
		return false
	}
	done := q.account.Discharge()
	done.Kind, done.ID, done.Len, done.Tag, done.Peer = op.Recv, r.id, len(payload), tag, link.Peer
	if h.Flags&wire.FlagData != 0 {
		done.Data, done.HasData = h.Data, true
	}
	s.express.pop()
	link.Ledger.Succeed(op.Recv, len(payload))
	if h.WantsAck() {
		link.Reply(&wire.Header{Op: wire.Ack})
	}
	c.repay(len(payload) + overhead)
	c.streak = true
	return true
}
