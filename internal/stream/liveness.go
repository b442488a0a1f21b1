package stream

import (
	"cmp"
	"fmt"
	"time"

	"github.com/ringfab/ringfab/internal/list"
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

// liveness is the part of a stream that notices a vanished host.
type liveness struct {
	peerTimeout time.Duration
	watch       list.HeapNode[Stream]
	checkDue    time.Time
	probing     bool
}

func (s *Stream) watchDelivery() {
	if s.peerTimeout <= 0 || s.watch.Listed() || s.state == ended {
		return
	}
	m, interval := s.mux, s.peerTimeout/checksPerTimeout
	if !s.probing {
		s.probing = true
		m.engine.ProbeEvery(s.socket, interval)
	}
	s.checkDue = m.options.Clock.Now().Add(interval)
	m.watched.Push(&s.watch, s, uint64(s.checkDue.Sub(m.epoch)))
	m.scheduleSweep()
}

func (s *Stream) unwatch() { s.mux.watched.Remove(&s.watch) }

func (m *Mux) scheduleSweep() {
	if s, _ := m.watched.Min(); s != nil && (!m.sweepTimer.Running() || s.checkDue.Before(m.sweepDue)) {
		m.sweepDue = s.checkDue
		m.sweepTimer.Set(m.options.Clock, s.checkDue.Sub(m.options.Clock.Now())+sweepSlack, m.sweep)
	}
}

func (m *Mux) sweep() {
	now := m.options.Clock.Now()
	for s, _ := m.watched.Min(); s != nil && !now.Before(s.checkDue); s, _ = m.watched.Min() {
		s.unwatch()
		health := m.engine.Health(s.socket)
		s.fault = cmp.Or(s.fault, health.Err)
		switch {
		case health.Unacked == 0:
		case health.Unanswered >= s.peerTimeout*2/3:
			s.end(fmt.Errorf("%w: its host has stopped answering", op.ErrTimedOut))
		default:
			s.watchDelivery()
		}
	}
	m.scheduleSweep()
}
