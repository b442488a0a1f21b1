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
)

// pacer is one socket's.
type pacer struct {
	written   uint64
	since     time.Duration // when this period began
	delivered uint64        // by then
	queued    int           // periods in a row that have ended with a queue

	rates    []float64 // of the last periods that were spent queueing
	measured time.Duration

	paced  bool
	before uint32 // the socket's limit until then
}

// sent follows each send of bulk.
func (p *pacer) sent(m *Mux, socket *engine.Socket, n int) {
	p.written += uint64(n)
	if m.now-p.since >= pacerPeriod {
		p.endPeriod(m.engine.Health(socket), m.now)
	}
	switch wanted := m.courteous && len(p.rates) >= 2; {
	case wanted && !p.paced:
		p.paced, p.queued = true, 0
		p.before = m.engine.Pace(socket, uint32(min(pacedShare*slices.Max(p.rates), math.MaxUint32)))
	case p.paced && !wanted:
		p.paced, p.queued = false, 0
		m.engine.Unpace(socket, p.before)
	}
}

func (p *pacer) endPeriod(tcp engine.Health, now time.Duration) {
	const keep = 3 // a stall spoils one, and the best of several is robust against that
	delivered := p.written - min(uint64(tcp.Unacked), p.written)
	rate := float64(max(delivered, p.delivered)-p.delivered) / (now - p.since).Seconds()
	p.since, p.delivered = now, delivered
	if p.queued++; tcp.RTT-tcp.MinRTT < max(queueingFrom, tcp.MinRTT/4) || tcp.Unsent <= 0 {
		p.queued = 0
	}
	switch {
	case !p.paced && p.queued >= 2:
		p.rates, p.measured = append(p.rates[max(len(p.rates)-keep+1, 0):], rate), now
	case p.queued >= futilePeriods || now-p.measured > capacityLasts:
		p.rates = p.rates[:0]
	}
}
