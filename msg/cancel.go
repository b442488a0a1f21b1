package msg

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/ringfab/ringfab/internal/xfer"
	"github.com/ringfab/ringfab/op"
)

// pending returns the receives that are wanted, in posting order.
func (q *queue) pending(wanted func(*xfer.Op) bool) []*xfer.Op {
	q.promoteAll(&q.untagged)
	q.promoteAll(&q.tagged)
	if q.account.Pending == 0 {
		return nil
	}
	all := q.tagged.posted.appendAll(q.untagged.posted.appendAll(nil, wanted), wanted)
	for m := q.matched.head; m != nil; m = m.next {
		if wanted(m.recv) {
			all = append(all, m.recv)
		}
	}
	slices.SortFunc(all, func(a, b *xfer.Op) int { return cmp.Compare(a.Position, b.Position) })
	return slices.Compact(all) // a multi-receive may have several messages
}

func (q *queue) Find(wanted func(*xfer.Op) bool) *xfer.Op {
	if all := q.pending(wanted); len(all) > 0 {
		return all[0]
	}
	return nil
}

func (q *queue) Fail(wanted func(*xfer.Op) bool, cause error) {
	for _, recv := range q.pending(wanted) {
		// An earlier cancel may have passed its message on to this one, and so finished it.
		if recv.Account != nil && !recv.Done {
			q.Cancel(recv, cause)
		}
	}
}

// Cancel takes a receive back. A message that had begun to arrive in it goes
// to the next receive, if there is room to keep it.
func (q *queue) Cancel(recv *xfer.Op, cause error) {
	multi := isMulti(recv)
	if multi {
		recv.Carved++
		if recv.Queue() != &q.retired {
			q.retire(recv)
		}
	} else if recv.Queue() != nil {
		q.side(recv.Tagged).posted.remove(recv)
	}
	for m := q.matched.tail; m != nil; {
		if m.recv != recv {
			m = m.prev
			continue
		}
		if !q.rescue(m) {
			cause = lostWith(cause, m)
		}
		m = q.matched.tail
	}
	if multi {
		recv.Err = cause
		q.uncarve(recv)
	} else {
		recv.Len = 0
		q.pool.Finish(recv, cause)
	}
}

func lostWith(cause error, m *message) error {
	return fmt.Errorf("%w, and a message of %d bytes is lost with it: %w", cause, m.length, op.ErrTruncated)
}

// canKeep reports whether a matched message can be held instead. The sender's
// claim alone never justifies more memory than its window.
func (q *queue) canKeep(m *message) bool {
	c := m.from
	fitted := m.length <= m.target.Len
	intact := m.stage != landing || (c.link.Landing.Arrived <= m.target.Len && !c.link.Landing.Faulted)
	return intact && (fitted || m.length <= c.ourWindow) && m.length <= c.shareLeft() && q.hasRoom(m.length)
}

// rescue parts m from its receive, and reports whether m can still be received.
func (q *queue) rescue(m *message) bool {
	link := m.from.link
	saved := m.stage == parked || q.canKeep(m)
	if saved && m.stage != parked {
		q.store(m, m.length)
		m.rescued = true
		m.from.rescuedBytes += m.charge
	}
	if m.stage == landing {
		arrived := link.Landing.Arrived
		if saved && !m.target.Bufs.CopyTo(m.body[:arrived]) {
			q.uncharge(m)
			saved = false
		}
		link.Landing.Reset()
		link.Landing.Add(m.body)
		link.Landing.Skip(arrived)
	}
	q.unbind(m)
	if saved {
		later := q.side(m.tagged).held.head
		for later != nil && later.arrival < m.arrival {
			later = later.next
		}
		q.hold(m, later)
		if recv := q.find(m); recv != nil {
			q.claim(m, recv)
		}
	}
	return saved
}
