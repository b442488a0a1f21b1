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
// Others may have left the path, so an old measurement is tested by raising the pace until a queue
// shows. Others may also keep the queue full. Then the socket measures anew without a pace, and so
// still gets pacedShare of its fair rate.

const (
	pacerPeriod = 8 * time.Millisecond
	// The path counts as queueing once the round trip has grown by this much, and by a quarter.
	queueingFrom = 200 * time.Microsecond
	pacedShare   = 0.85
	// From this age a measurement is tested, in steps of a period.
	capacityLasts, probeStep = time.Second, 1.3
	// It is dropped if the path queues for so many periods all the same.
	futilePeriods = 4
	// A lower rate cannot be told from a stall, in periods so short.
	leastPaced = 4 << 20
)

// pacer is one socket's.
type pacer struct {
	socket *engine.Socket
	gauge

	rates    []float64 // of the last periods that have ended with a queue, without a pace
	capacity float64   // or 0
	measured time.Duration

	pace   float64 // or 0
	futile int     // periods in a row
	before uint32  // the socket's own limit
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
		tcp := m.engine.Health(p.socket)
		p.endPeriod(rate, tcp.RTT-tcp.MinRTT >= max(queueingFrom, tcp.MinRTT/4), m.now)
	}
	pace := min(pacedShare*p.capacity, math.MaxUint32)
	if !m.courteous {
		pace = 0
	}
	if pace == p.pace {
		return
	}
	if p.pace > 0 {
		m.engine.Unpace(p.socket, p.before)
	}
	if p.pace = pace; pace > 0 {
		p.before = m.engine.Pace(p.socket, uint32(pace))
	}
}

func (p *pacer) endPeriod(rate float64, queued bool, now time.Duration) {
	const keep = 3 // a stall may spoil one or two
	switch probing := now-p.measured > capacityLasts; {
	case p.pace == 0:
		if queued && rate >= leastPaced {
			if p.rates = append(p.rates[max(len(p.rates)-keep+1, 0):], rate); len(p.rates) > 1 {
				p.capacity, p.measured = slices.Max(p.rates), now
			}
		}
	case probing && queued:
		p.capacity, p.measured = max(rate, p.pace/probeStep), now
	case probing:
		p.capacity = min(probeStep*p.capacity, math.MaxUint32/pacedShare)
	case queued:
		if p.futile++; p.futile == futilePeriods {
			p.rates, p.capacity, p.futile = p.rates[:0], 0, 0
		}
	default:
		p.futile = 0
	}
}
