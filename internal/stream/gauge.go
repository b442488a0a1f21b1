package stream

import "time"

// ratePeriod is the least time over which a rate is taken.
const ratePeriod = 4 * time.Millisecond

// gauge measures how a rail's bytes get to the peer's host.
type gauge struct {
	written uint64
	backlog int     // bytes that had not, at the last look
	rate    float64 // bytes a second, or 0 if that is not known

	period mark // where this one began, and what had been delivered by then
	oldest mark // what had been written at some time, and is not yet delivered
	// lag is how long that is known to have taken, and lastLag the same for the mark before it.
	lag, lastLag time.Duration
}

type mark struct {
	at    time.Duration
	bytes uint64
}

func (g *gauge) look(backlog int, now time.Duration) {
	delivered := g.written - min(uint64(backlog), g.written)
	if g.backlog = backlog; delivered >= g.oldest.bytes {
		g.oldest, g.lastLag = mark{now, g.written}, g.lag
	}
	g.lag = now - g.oldest.at
	period := now - g.period.at
	if period < ratePeriod {
		return
	}
	if backlog > 0 || period < 4*ratePeriod { // a rail that has been idle says nothing
		g.rate = (g.rate + float64(delivered-g.period.bytes)/period.Seconds()) / 2
	}
	g.period = mark{now, delivered}
}

// drainTime estimates how many seconds the backlog will take.
func (g *gauge) drainTime() float64 {
	const leastRate = 1 << 20
	return float64(g.backlog) / max(g.rate, leastRate)
}
