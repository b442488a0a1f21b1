package stream

import (
	"cmp"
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
// still gets most of its fair rate.

const (
	burstBytes, longestBurst = 64 << 10, 600 * time.Microsecond
	// A period has both, since acks come for a burst at a time.
	pacerPeriod, pacerBytes = 8 * time.Millisecond, 8 * burstBytes
	// The path counts as queueing once the round trip has grown by this much, and by a quarter.
	queueingFrom = 200 * time.Microsecond
	// An ack also waits while a host copies to or from the socket, which it does more of the time at higher rates.
	hostDelayPerGBs, longestHostDelay = 500 * time.Microsecond, time.Millisecond
	pacedShare                        = 0.85
	// From this age a measurement is tested, in steps of a period.
	capacityLasts, probeStep = time.Second, 1.3
	// It is lowered if the path queues all the same, and dropped after so many periods of that.
	backOffStep, futilePeriods = 0.9, 6
	// A peer that stalls looks like a queue too. So a rate far below a recent one is not the path's.
	leastOfPeak, peakLasts = 0.6, 2 * time.Second
)

// pacer is one socket's.
type pacer struct {
	socket *engine.Socket
	gauge

	rates    []float64 // of the last periods that have ended with a queue, without a pace
	capacity float64   // or 0
	measured time.Duration

	peak, lastPeak float64 // the best rates of this peakLasts, and of the one before
	peakSince      time.Duration

	pace   float64 // or 0
	proven float64 // the capacity before a test began, or 0 outside one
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
	p.notePeak(m.now)
	if p.busy.bytes >= pacerBytes {
		if rate, ok := p.busy.take(pacerPeriod); ok {
			p.endPeriod(rate, p.seesQueue(m.engine.Health(p.socket), rate), m.now)
		}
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

func (p *pacer) notePeak(now time.Duration) {
	load, ok := p.all.take(2 * pacerPeriod)
	if !ok {
		return
	}
	if now-p.peakSince > peakLasts {
		p.lastPeak, p.peak, p.peakSince = p.peak, 0, now
	}
	p.peak = max(p.peak, load)
}

func (p *pacer) seesQueue(tcp engine.Health, rate float64) bool {
	allowed := max(queueingFrom, tcp.MinRTT/4, min(time.Duration(rate/1e9*float64(hostDelayPerGBs)), longestHostDelay))
	if p.pace > 0 { // TCP still sends in bursts, which queue behind themselves
		allowed += min(time.Duration(burstBytes/p.capacity*float64(time.Second)), longestBurst)
	}
	return tcp.RTT-tcp.MinRTT >= allowed
}

func (p *pacer) endPeriod(rate float64, queued bool, now time.Duration) {
	switch {
	case p.pace == 0:
		p.proven = 0
		p.measure(rate, queued, now)
	case queued && p.proven > 0:
		p.capacity, p.measured, p.proven = max(rate, p.proven), now, 0
	case queued:
		p.backOff(now)
	case now-p.measured > capacityLasts:
		p.proven, p.futile = cmp.Or(p.proven, p.capacity), 0
		p.capacity = min(probeStep*p.capacity, math.MaxUint32/pacedShare)
	default:
		p.futile = 0
	}
}

func (p *pacer) measure(rate float64, queued bool, now time.Duration) {
	const keep = 3 // a stall may spoil one or two
	if !queued || rate < leastOfPeak*max(p.peak, p.lastPeak) {
		p.rates, p.capacity = p.rates[:0], 0
		return
	}
	if p.rates = append(p.rates[max(len(p.rates)-keep+1, 0):], rate); len(p.rates) > 1 {
		p.capacity, p.measured = slices.Max(p.rates), now
	}
}

// backOff follows a period with a queue despite the pace. At first an old one may just be draining.
func (p *pacer) backOff(now time.Duration) {
	switch p.futile++; {
	case p.futile == futilePeriods:
		p.rates, p.capacity, p.futile = p.rates[:0], 0, 0
	case p.futile > futilePeriods/2:
		p.capacity, p.measured = backOffStep*p.capacity, now
	}
}
