package stream

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/ringfab/ringfab/op"
)

// Keepalive notices a vanished host only while nothing waits to be delivered.
// TCP_USER_TIMEOUT would cover the rest, but it also kills a live peer that is
// slow to read. So streams that have sent are checked until all is acknowledged.

const (
	// sweepSlack lets one sweep serve the streams that are due at about the same time.
	sweepSlack       = 100 * time.Millisecond
	checksPerTimeout = 6
)

func (s *Stream) watchDelivery() {
	if s.peerTimeout <= 0 || !s.checkDue.IsZero() {
		return
	}
	m := s.mux
	s.checkDue = time.Now().Add(s.peerTimeout / checksPerTimeout)
	if !s.probing {
		s.probing = true
		m.engine.ProbeEvery(s.socket, s.peerTimeout/checksPerTimeout)
	}
	m.watched = append(m.watched, s)
	m.sweepBy(s.checkDue)
}

func (m *Mux) sweepBy(due time.Time) {
	if m.cancelSweep != nil {
		if !due.Before(m.sweepDue) {
			return
		}
		m.cancelSweep()
	}
	m.sweepDue, m.cancelSweep = due, m.options.After(time.Until(due)+sweepSlack, m.sweep)
}

// Close stops the mux's timer, after its streams have ended.
func (m *Mux) Close() {
	m.Flush() // closes what was accepted too late
	m.pool.Evacuate()
	if m.cancelSweep != nil {
		m.cancelSweep()
	}
}

func (m *Mux) sweep() {
	now := time.Now()
	var dead []*Stream
	m.watched = slices.DeleteFunc(m.watched, func(s *Stream) bool {
		if s.ended || now.Before(s.checkDue) {
			return s.ended
		}
		health := m.engine.Health(s.socket)
		s.fault = cmp.Or(s.fault, health.Err)
		s.checkDue = now.Add(s.peerTimeout / checksPerTimeout)
		if health.Unacked == 0 {
			s.checkDue = time.Time{}
		} else if health.Unanswered >= s.peerTimeout*2/3 {
			dead = append(dead, s)
		}
		return health.Unacked == 0
	})
	if m.cancelSweep = nil; len(m.watched) > 0 {
		m.sweepBy(slices.MinFunc(m.watched, func(a, b *Stream) int { return a.checkDue.Compare(b.checkDue) }).checkDue)
	}
	for _, s := range dead {
		s.End(fmt.Errorf("%w: its host has stopped answering", op.ErrTimedOut))
	}
}
