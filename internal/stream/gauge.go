package stream

import "time"

// gauge follows how one socket's bytes get to the peer's host. Someone must look before each write.
type gauge struct {
	written, delivered uint64
	backlog            int // the difference, at the last look
	lookedAt           time.Duration

	// What has been delivered in all, and between looks that have both found a backlog. Only
	// that is the path's rate, and not the program's.
	all, busy tally
}

type tally struct {
	bytes uint64
	time  time.Duration
}

func (g *gauge) look(backlog int, now time.Duration) {
	delivered := max(g.written-min(uint64(backlog), g.written), g.delivered)
	bytes, elapsed := delivered-g.delivered, now-g.lookedAt
	if g.all.add(bytes, elapsed); g.backlog > 0 && backlog > 0 {
		g.busy.add(bytes, elapsed)
	}
	g.delivered, g.backlog, g.lookedAt = delivered, backlog, now
}

func (t *tally) add(bytes uint64, elapsed time.Duration) {
	t.bytes, t.time = t.bytes+bytes, t.time+elapsed
}

// take returns bytes a second and starts anew, once t covers a period.
func (t *tally) take(period time.Duration) (rate float64, ok bool) {
	if t.time < period {
		return 0, false
	}
	rate, *t = float64(t.bytes)/t.time.Seconds(), tally{}
	return rate, true
}
