package stream

import (
	"math"
	"slices"
	"time"

	"github.com/ringfab/ringfab/internal/engine"
)

// TCP fills the queue before a path's narrowest link, and small requests wait there whatever
// socket they have. So a socket whose bulk is seen to queue measures what the path carries, and
// while the mux is courteous it is paced below that. The queue then stays empty.
//
// Only a socket that is not paced measures. So beside others who keep the queue full, it
// still gets pacedShare of its fair rate.

const (
	pacerPeriod = 8 * time.Millisecond
	// The path counts as queueing once the round trip has grown by this much, and by a quarter.
	queueingFrom = 200 * time.Microsecond
	pacedShare   = 0.85
	// A measurement ends at this age, or if the path queues for so many periods all the same.
	capacityLasts = 5 * time.Second
	futilePeriods = 4
	// A lower rate cannot be told from a stall, in periods so short.
	leastPaced = 4 << 20
)

// pacer is one socket's.
type pacer struct {
	socket *engine.Socket
	gauge

	rates    []float64 // of the last periods that have ended with a queue
	measured time.Duration

	paced  bool
	futile int    // periods in a row
	before uint32 // the socket's own limit
}

// sent follows each send on the socket.
func (p *pacer) sent(m *Mux, n int) {
	p.update(m, max(m.engine.Unacked(p.socket)-n, 0))
	p.written += uint64(n)
}

// glance is for the time between sends, which is long if the socket takes a transfer whole.
func (p *pacer) glance(m *Mux) {
	if m.now-p.lookedAt >= pacerPeriod/8 {
		p.update(m, m.engine.Unacked(p.socket))
	}
}

func (p *pacer) update(m *Mux, backlog int) {
	p.look(backlog, m.now)
	if rate, ok := p.busy.take(pacerPeriod); ok {
		p.endPeriod(rate, m.engine.Health(p.socket), m.now)
	}
	if p.futile >= futilePeriods || m.now-p.measured > capacityLasts {
		p.rates, p.futile = p.rates[:0], 0
	}
	switch wanted := m.courteous && len(p.rates) >= 2; {
	case wanted && !p.paced:
		p.paced, p.before = true, m.engine.Pace(p.socket, uint32(min(pacedShare*slices.Max(p.rates), math.MaxUint32)))
	case p.paced && !wanted:
		p.paced = false
		m.engine.Unpace(p.socket, p.before)
	}
}

func (p *pacer) endPeriod(rate float64, tcp engine.Health, now time.Duration) {
	const keep = 3 // a stall may spoil one or two
	switch {
	case tcp.RTT-tcp.MinRTT < max(queueingFrom, tcp.MinRTT/4):
		p.futile = 0
	case p.paced:
		p.futile++
	case rate >= leastPaced:
		p.rates, p.measured = append(p.rates[max(len(p.rates)-keep+1, 0):], rate), now
	}
}
