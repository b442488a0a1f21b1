package stream

import (
	"fmt"
	"time"

	"github.com/ringfab/ringfab/internal/list"
	"github.com/ringfab/ringfab/op"
)

// Keepalive notices a vanished host only while nothing waits to be delivered.
// TCP_USER_TIMEOUT would cover the rest, but it also kills a live peer that is
// slow to read. So streams that have sent are checked until all is acknowledged.
//
// An outage of half the timeout must end nothing. Keepalive has heard the host at most a
// quarter of the timeout before it, and TCP retries at most a twelfth, or a second, after it.

const (
	// sweepSlack lets one sweep serve the streams that are due at about the same time.
	sweepSlack       = 100 * time.Millisecond
	checksPerTimeout = 12
	// With a shorter timeout, keepalive's whole seconds would leave no room for that
	// outage. Such a stream is always watched, and sends empty frames while it is idle.
	keepaliveSuffices = 5 * time.Second
)

// liveness is the part of a stream that notices a vanished host.
type liveness struct {
	peerTimeout time.Duration
	watch       list.HeapNode[Stream]
	checkDue    time.Duration // since the mux's epoch
	probing     bool
}

func (s *Stream) watchDelivery() {
	if s.peerTimeout <= 0 || s.watch.Listed() || s.state == ended {
		return
	}
	interval := s.peerTimeout / checksPerTimeout
	if !s.probing {
		s.probing = true
		s.mux.engine.ProbeEvery(s.socket, interval)
	}
	s.checkAfter(interval)
}

func (s *Stream) checkAfter(delay time.Duration) {
	m := s.mux
	s.checkDue = m.elapsed() + delay
	m.watched.Push(&s.watch, s, uint64(s.checkDue))
	m.scheduleSweep()
}

func (s *Stream) unwatch() { s.mux.watched.Remove(&s.watch) }

func (m *Mux) scheduleSweep() {
	if s, _ := m.watched.Min(); s != nil && (!m.sweepTimer.Running() || s.checkDue < m.sweepDue) {
		m.sweepDue = s.checkDue
		m.sweepTimer.Set(m.options.Clock, s.checkDue-m.elapsed()+sweepSlack, m.sweep)
	}
}

func (m *Mux) sweep() {
	now := m.elapsed()
	for s, _ := m.watched.Min(); s != nil && now >= s.checkDue; s, _ = m.watched.Min() {
		s.unwatch()
		s.checkHost()
	}
	m.scheduleSweep()
}

func (s *Stream) checkHost() {
	health, interval := s.Health(), s.peerTimeout/checksPerTimeout
	switch left := s.peerTimeout - health.Unanswered; {
	case health.Unacked > 0 && left <= 0:
		s.end(fmt.Errorf("%w: its host has stopped answering", op.ErrTimedOut))
	case health.Unacked > 0:
		s.checkAfter(min(interval, left))
	case s.peerTimeout < keepaliveSuffices:
		s.checkAfter(interval)
		// A process that has exited answers a probe with a reset, which drops what its kernel has yet to send.
		if s.framer != nil && health.SinceData >= sweepSlack && health.Unread == 0 {
			s.framer.Probe()
		}
	}
}
