package msg

import (
	"fmt"

	"github.com/ringfab/ringfab/internal/xfer"
	"github.com/ringfab/ringfab/op"
)

// Cancel takes a receive back. A message that it had matched goes to the next receive.
func (q *queue) Cancel(recv *xfer.Op, cause error) {
	if recv.Role == xfer.MultiRecv {
		q.cancelMulti(recv, cause)
		return
	}
	if recv.Stage() == xfer.Posted {
		q.side(recv.Tagged).posted.remove(recv)
		q.pool.Finish(recv, cause)
		return
	}
	m := q.oldestMatchOf(recv)
	if isTruncated(m) {
		q.report(m, fmt.Errorf("%w: %w", cause, m.fill(recv, false)))
	} else {
		q.pool.Finish(recv, q.rescue(m, cause))
	}
}

func (q *queue) cancelMulti(multi *xfer.Op, cause error) {
	multi.Parts++ // so that it is not released under us
	if multi.Stage() == xfer.Posted {
		q.retire(multi)
	}
	for multi.Parts > 1 {
		if m := q.oldestMatchOf(multi); isTruncated(m) {
			q.report(m, m.fill(m.target, false))
		} else {
			cause = q.rescue(m, cause)
		}
	}
	multi.Err = cause
	q.endPart(multi)
}

func (q *queue) oldestMatchOf(recv *xfer.Op) *message {
	matches := q.matched.Group(byRecv, messageKey{recv: recv})
	return matches.Head()
}

// isTruncated reports whether a matched message has overflowed its receive already. That
// has all that it would ever get, and the rest is skipped.
func isTruncated(m *message) bool {
	return m.stage == landing && m.body == nil && m.from.lane.Sink.Arrived > m.target.Len && !m.from.lane.Sink.Faulted
}

func lostWith(cause error, m *message) error {
	return fmt.Errorf("%w, and a message of %d bytes is lost with it: %w", cause, m.length, op.ErrTruncated)
}

// rescue parts m from its receive and holds it again. It returns that receive's error.
func (q *queue) rescue(m *message, cause error) error {
	c := m.from
	kept := q.keepBytes(m)
	q.unbind(m)
	if !kept {
		return lostWith(cause, m)
	}
	q.holdAgain(m)
	if recv := q.find(m); recv != nil {
		q.assign(m, recv)
	} else if m.stage == parked {
		c.resume()
	}
	return cause
}

// keepBytes frees m's bytes of its receive, and reports false if they must be skipped
// instead.
func (q *queue) keepBytes(m *message) bool {
	c := m.from
	switch {
	case m.stage == announced:
		c.unwantBody(m)
		return true
	case m.body != nil:
		return true
	case m.stage != landing:
		m.rescued = true
		return m.stage == parked || m.length <= q.peerLimit()
	}
	sink := &c.lane.Sink
	arrived, kept := sink.Arrived, m.length <= q.peerLimit() && !sink.Faulted
	if kept {
		m.rescued = true
		q.store(m, m.length)
		if kept = m.target.Bufs.CopyTo(m.body[:arrived]); !kept {
			q.uncharge(m)
		}
	}
	sink.Reset()
	sink.Add(m.body)
	sink.Skip(arrived)
	return kept
}
