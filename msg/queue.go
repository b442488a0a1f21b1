package msg

import (
	"cmp"
	"slices"

	"github.com/ringfab/ringfab/internal/cq"
	"github.com/ringfab/ringfab/internal/mem"
	"github.com/ringfab/ringfab/internal/xfer"
	"github.com/ringfab/ringfab/op"
)

// maxDiscards bounds the discards that wait for messages which may never come.
const maxDiscards = 1 << 16

// side is the receives and the unmatched messages of one kind.
type side struct {
	fastRecvs mem.FIFO[fastRecv]
	posted    posted
	held      messageTable // in order of arrival
}

// queue matches messages to receives.
type queue struct {
	*domain
	quota           *cq.Quota
	recvs, discards xfer.Pending

	untagged        side
	rare            *rareSides // nil until one is used, which most connections never do
	posts, arrivals uint64
	// matched are the messages that have a receive but not yet all their bytes.
	matched messageTable
	room
}

type rareSides struct {
	tagged  side
	claimed side // which has no receives
	// byClaim has the claimed messages until they are freed.
	byClaim map[uint64]*message
}

// domain is what the queues of one domain share.
type domain struct {
	pool   *xfer.Pool
	spares mem.Spares[message]

	allHeld, allHeldBytes int
}

func (d *domain) Held() (messages, bytes int) { return d.allHeld, d.allHeldBytes }

// NewQueues is for package fabric. Programs make receive queues with its Domain.
func NewQueues(pool *xfer.Pool) xfer.RecvQueues { return &domain{pool: pool} }

func (d *domain) New(quota *cq.Quota, limits xfer.RecvLimits) xfer.RecvQueue {
	return &queue{domain: d, quota: quota, room: room{RecvLimits: limits}}
}

func (q *queue) side(tagged bool) *side {
	if !tagged {
		return &q.untagged
	}
	return &q.ownRare().tagged
}

func (q *queue) ownRare() *rareSides {
	if q.rare == nil {
		q.rare = new(rareSides)
	}
	return q.rare
}

// sideOf returns where m is held.
func (q *queue) sideOf(m *message) *side {
	if m.claim != 0 {
		return &q.rare.claimed
	}
	return q.side(m.tagged)
}

// sides yields the sides that are in use.
func (q *queue) sides(yield func(*side) bool) {
	if yield(&q.untagged) && q.rare != nil && yield(&q.rare.tagged) {
		yield(&q.rare.claimed)
	}
}

// heldFor returns the message that recv would take now, or nil.
func (q *queue) heldFor(recv *xfer.Op) *message {
	if recv.Claim != 0 {
		return q.claimed(recv.Claim)
	}
	return firstFor(recv, &q.side(recv.Tagged).held)
}

func (q *queue) Post(recv *xfer.Op) {
	s := q.side(recv.Tagged)
	q.promoteAll(s)
	q.posts++
	recv.Seq = q.posts
	m := q.heldFor(recv)
	if m != nil && m.stage == whole && recv.Role != xfer.MultiRecv && recv.Role != xfer.Probe { // it need never be listed
		q.unhold(m)
		m.from.repay(m, false)
		q.pool.Finish(recv, m.fill(recv, false))
		q.free(m)
		return
	}
	if recv.Quota == nil {
		q.discards.Add(recv)
	} else {
		q.recvs.Add(recv)
	}
	switch {
	case recv.Role == xfer.MultiRecv:
		s.posted.add(recv)
		q.fillMulti(recv)
	case m != nil:
		q.assign(m, recv)
	case recv.Claim != 0:
		q.pool.Finish(recv, errClaimGone)
	default:
		s.posted.add(recv)
	}
	if q.discards.Len() > maxDiscards {
		q.Cancel(q.discards.Oldest(), op.ErrCanceled)
	}
}

func (q *queue) Pending() (recvs, discards *xfer.Pending) { return &q.recvs, &q.discards }

// repost gives a receive whose message never came whole another chance.
func (q *queue) repost(recv *xfer.Op) {
	switch m := q.heldFor(recv); {
	case m != nil:
		q.assign(m, recv)
	case recv.Claim != 0:
		q.pool.Finish(recv, errClaimGone)
	default:
		q.side(recv.Tagged).posted.restore(recv)
	}
}

func (q *queue) Redirect(named, to op.Peer) {
	q.Promote()
	recvs := append(q.discards.AllNaming(named), q.recvs.AllNaming(named)...)
	slices.SortFunc(recvs, func(a, b *xfer.Op) int { return cmp.Compare(a.Seq, b.Seq) })
	for _, recv := range recvs {
		if recv.Named = named; recv.Stage() != xfer.Posted {
			recv.Peer = to // in case its message never comes whole
			continue
		}
		s := q.side(recv.Tagged)
		s.posted.remove(recv)
		recv.Peer = to
		recv.Become(xfer.Matched)
		if recv.Role == xfer.MultiRecv {
			s.posted.restore(recv)
			q.fillMulti(recv)
		} else {
			q.repost(recv)
		}
	}
}

// find returns the receive that m matches, or nil. If that is a probe, m is claimed instead.
func (q *queue) find(m *message) *xfer.Op {
	s := q.sideOf(m)
	for {
		recv := s.posted.match(m.tag, m.from.peer)
		switch {
		case recv == nil && s.fastRecvs.Len() > 0:
			q.promote(s)
		case recv != nil && recv.Role == xfer.MultiRecv && !fits(m, recv):
			q.retire(recv)
		case recv != nil && recv.Role == xfer.Probe:
			q.claim(m, recv)
			return nil
		default:
			return recv
		}
	}
}

// bind gives m to recv, and takes recv off the posted list unless it has room for more.
func (q *queue) bind(m *message, recv *xfer.Op) {
	m.recv, m.target = recv, recv
	q.matched.Push(&m.entry, m)
	if recv.Role == xfer.MultiRecv {
		m.target = q.carve(m, recv)
		return
	}
	if recv.Stage() == xfer.Posted {
		q.side(m.tagged).posted.remove(recv)
	}
	recv.Become(xfer.Matched)
}

// assign gives a held message to recv, wherever its bytes are.
func (q *queue) assign(m *message, recv *xfer.Op) {
	if recv.Role == xfer.Probe {
		q.claim(m, recv)
		return
	}
	c := m.from
	q.unhold(m)
	q.bind(m, recv)
	c.repay(m, false)
	switch m.stage {
	case whole:
		q.complete(m, false)
		return
	case landing:
		if m.rescued {
			return // this receive may give up too, and the bytes must not be copied to and fro
		}
		sink := &c.lane.Sink
		arrived := sink.Arrived
		sink.Reset()
		sink.AddPrefix(m.target.Bufs.Bufs(), m.length)
		sink.Fill(m.body[:arrived])
	case announced:
		c.wantBody(m)
	case parked:
		c.stopWaiting()
		c.resume()
	case cleared:
	}
	q.uncharge(m)
}

// complete reports a matched message that is whole.
func (q *queue) complete(m *message, faulted bool) {
	q.report(m, m.fill(m.target, faulted))
	q.free(m)
}

// fill gives o what has not landed there already, and the message's description. It
// returns o's error.
func (m *message) fill(o *xfer.Op, faulted bool) (err error) {
	switch {
	case faulted || (m.body != nil && !o.Bufs.CopyFrom(m.body)):
		err = lostWith(xfer.ErrFault, m)
	case o.Len < m.length:
		o.Placed, err = o.Len, op.ErrTruncated
	default:
		o.Placed = m.length
	}
	o.Excess = m.length - o.Placed
	m.from.attribute(o, m.tag, m.data, m.hasData)
	return err
}

// attribute says whose message a receive has got, and with what.
func (c *channel) attribute(o *xfer.Op, tag, data uint64, hasData bool) {
	o.Tag, o.Data, o.HasData, o.Peer, o.Stats = tag, data, hasData, c.peer, c.stats
}

// report ends m's receive, or its part of one, once that is filled.
func (q *queue) report(m *message, err error) {
	o, recv := m.target, m.recv
	q.matched.Remove(&m.entry)
	m.recv, m.target = nil, nil
	if o == recv {
		q.pool.Finish(o, err)
		return
	}
	q.pool.Report(o, recv.Quota.CQ, err)
	q.endPart(recv)
}

// unbind parts a matched message from its receive, which it returns unless that
// is a multi-receive.
func (q *queue) unbind(m *message) *xfer.Op {
	recv, target := m.recv, m.target
	q.matched.Remove(&m.entry)
	m.recv, m.target = nil, nil
	if target == recv {
		return recv
	}
	q.pool.Put(target)
	q.endPart(recv)
	return nil
}

// hold lists the newest message among the unmatched ones.
func (q *queue) hold(m *message) {
	q.sideOf(m).held.Push(&m.entry, m)
	q.allHeld++
}

// holdAgain puts an older one back in its place.
func (q *queue) holdAgain(m *message) {
	q.sideOf(m).held.InsertInOrder(&m.entry, m, arrivalOf)
	q.allHeld++
}

func (q *queue) unhold(m *message) {
	q.sideOf(m).held.Remove(&m.entry)
	q.allHeld--
}

// drop forgets a message that will never be whole, or that nobody will receive.
func (q *queue) drop(m *message) {
	var recv *xfer.Op
	if m.isHeld() {
		q.unhold(m)
	} else if m.recv != nil {
		recv = q.unbind(m)
	}
	m.from.repay(m, false)
	q.free(m)
	if recv != nil {
		q.repost(recv)
	}
}

func (q *queue) free(m *message) {
	if q.uncharge(m); m.claim != 0 {
		delete(q.rare.byClaim, m.claim)
	}
	*m = message{}
	q.spares.Put(m)
}

func (q *queue) Peek(recv *xfer.Op) (c op.Completion, found bool) {
	m := q.heldFor(recv)
	if m == nil {
		return c, false
	}
	xfer.Describe(&c, op.Recv, 0, cmp.Or(recv.Named, m.from.peer), m.length, m.tag)
	c.Data, c.HasData = m.data, m.hasData
	return c, true
}

func (q *queue) DropHeld() {
	for s := range q.sides {
		for s.held.Len() > 0 {
			q.drop(s.held.Head())
		}
	}
}
