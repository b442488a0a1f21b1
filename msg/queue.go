package msg

import (
	"github.com/ringfab/ringfab/internal/mem"
	"github.com/ringfab/ringfab/internal/xfer"
	"github.com/ringfab/ringfab/op"
)

// side is the receives and the unmatched messages of one kind.
type side struct {
	express express
	posted  posted
	held    messageList // in order of arrival
}

type queue struct {
	*domain
	account          *xfer.Account
	untagged, tagged side
	posts, arrivals  uint64

	// matched are the messages that have a receive but not yet all their bytes.
	matched messageList
	// retired are the multi-receives that wait for such messages to be released.
	retired xfer.Queue

	heldCount, heldBytes, maxHeld int
	// leftBehind is what ended connections still hold, by peer, so that connecting
	// anew earns a peer no further share.
	leftBehind map[op.Peer]int
	full       xfer.Waitlist
}

// domain is what the queues of one domain share.
type domain struct {
	pool   *xfer.Pool
	spares mem.Spares[message]
}

// NewQueues is for package fabric. Programs make receive queues with its Domain.
func NewQueues(pool *xfer.Pool) xfer.RecvQueues { return &domain{pool: pool} }

func (d *domain) New(account *xfer.Account, maxHeld int) xfer.RecvQueue {
	return &queue{domain: d, account: account, maxHeld: maxHeld}
}

func (q *queue) side(tagged bool) *side {
	if tagged {
		return &q.tagged
	}
	return &q.untagged
}

func (q *queue) Post(recv *xfer.Op) {
	s := q.side(recv.Tagged)
	q.promoteAll(s)
	q.posts++
	recv.Position = q.posts
	if isMulti(recv) {
		s.posted.add(recv)
		q.fillMulti(recv)
	} else if m := firstFor(recv, s.held.head); m != nil {
		q.claim(m, recv)
	} else {
		s.posted.add(recv)
	}
}

// repost gives a receive whose message never came whole another chance.
func (q *queue) repost(recv *xfer.Op) {
	s := q.side(recv.Tagged)
	if m := firstFor(recv, s.held.head); m != nil {
		q.claim(m, recv)
	} else {
		s.posted.restore(recv)
	}
}

// find returns the receive that m matches, or nil.
func (q *queue) find(m *message) *xfer.Op {
	s := q.side(m.tagged)
	for {
		recv := s.posted.match(m.tag, m.from.link.Peer)
		switch {
		case recv == nil && !s.express.empty():
			q.promote(s)
		case recv != nil && isMulti(recv) && !fits(m, recv):
			q.retire(recv)
		default:
			return recv
		}
	}
}

// bind gives m to recv, and takes recv off the posted list unless it has room for more.
func (q *queue) bind(m *message, recv *xfer.Op) {
	m.recv, m.target = recv, recv
	if isMulti(recv) {
		m.target = q.carve(m, recv)
	} else if recv.Queue() != nil {
		q.side(m.tagged).posted.remove(recv)
	}
	q.matched.insert(m, nil)
	m.from.repayFor(m)
}

// claim gives a held message to recv, wherever its bytes are.
func (q *queue) claim(m *message, recv *xfer.Op) {
	q.side(m.tagged).held.remove(m)
	m.held = false
	q.heldCount--
	q.bind(m, recv)
	switch m.stage {
	case whole:
		q.complete(m, !m.target.Bufs.CopyFrom(m.body))
		return
	case landing:
		link := m.from.link
		arrived := link.Landing.Arrived
		link.Landing.Reset()
		m.from.aim(m)
		link.Landing.Fill(m.body[:arrived])
	case announced:
		m.from.clear(m)
	case parked:
		m.from.link.Out.Resume()
	case cleared:
	}
	q.uncharge(m)
}

// complete reports a matched message whose bytes are all in place, unless its
// receive's memory has faulted.
func (q *queue) complete(m *message, faulted bool) {
	o, recv, link := m.target, m.recv, m.from.link
	q.matched.remove(m)
	var err error
	switch {
	case faulted:
		o.Len, o.Excess, err = 0, m.length, lostWith(xfer.ErrFault, m)
	case o.Len < m.length:
		o.Excess, err = m.length-o.Len, op.ErrTruncated
	default:
		o.Len = m.length
	}
	o.Tag, o.Data, o.HasData, o.Peer, o.Ledger = m.tag, m.data, m.hasData, link.Peer, link.Ledger
	q.free(m)
	if o == recv {
		q.pool.Finish(o, err)
		return
	}
	o.Err = err
	link.Ledger.Record(op.Recv, o.Len, err)
	recv.Account.CQ.Report(o.Completion)
	q.pool.Put(o)
	q.uncarve(recv)
}

// unbind parts a matched message from its receive, which it returns unless that
// is a multi-receive.
func (q *queue) unbind(m *message) *xfer.Op {
	recv, target := m.recv, m.target
	q.matched.remove(m)
	m.recv, m.target = nil, nil
	if target == recv {
		return recv
	}
	q.pool.Put(target)
	q.uncarve(recv)
	return nil
}

// hold lists m among the unmatched messages, before another one or last.
func (q *queue) hold(m, before *message) {
	q.side(m.tagged).held.insert(m, before)
	m.held = true
	q.heldCount++
}

func (q *queue) hasRoom(bytes int) bool { return bytes <= q.maxHeld-q.heldBytes-overhead }

// store takes backlog for m, and memory for that many of its bytes.
func (q *queue) store(m *message, bytes int) {
	if q.charge(m, bytes); bytes > 0 {
		m.body = q.pool.Bytes.Get(bytes)
	}
}

func (q *queue) charge(m *message, bytes int) {
	m.charge = bytes + overhead
	m.from.heldBytes += m.charge
	q.heldBytes += m.charge
}

func (q *queue) uncharge(m *message) {
	if m.charge == 0 {
		return
	}
	q.pool.Bytes.Put(m.body)
	m.from.heldBytes -= m.charge
	if m.rescued {
		m.from.rescuedBytes -= m.charge
	}
	q.heldBytes -= m.charge
	if m.from.stopped {
		q.leaveBehind(m.from.link.Peer, -m.charge)
	}
	m.body, m.charge = nil, 0
	m.from.link.Out.Resume()
	q.full.Resume()
}

func (q *queue) leaveBehind(from op.Peer, bytes int) {
	if bytes += q.leftBehind[from]; bytes == 0 {
		delete(q.leftBehind, from)
	} else if q.leftBehind == nil {
		q.leftBehind = map[op.Peer]int{from: bytes}
	} else {
		q.leftBehind[from] = bytes
	}
}

// drop forgets a message that will never be whole, or that nobody will receive.
func (q *queue) drop(m *message) {
	var recv *xfer.Op
	if m.held {
		q.side(m.tagged).held.remove(m)
		q.heldCount--
	} else if m.recv != nil {
		recv = q.unbind(m)
	}
	m.from.repayFor(m)
	q.free(m)
	if recv != nil {
		q.repost(recv)
	}
}

func (q *queue) free(m *message) {
	q.uncharge(m)
	*m = message{}
	q.spares.Put(m)
}

func (q *queue) Peek(recv *xfer.Op) (op.Completion, bool) {
	m := firstFor(recv, q.side(recv.Tagged).held.head)
	if m == nil {
		return op.Completion{}, false
	}
	return op.Completion{Kind: op.Recv, Len: m.length, Tag: m.tag, Data: m.data, HasData: m.hasData, Peer: m.from.link.Peer}, true
}

func (q *queue) Held() (messages, bytes int) { return q.heldCount, q.heldBytes }

func (q *queue) Discard() {
	for _, s := range []*side{&q.untagged, &q.tagged} {
		for s.held.head != nil {
			q.drop(s.held.head)
		}
	}
}
