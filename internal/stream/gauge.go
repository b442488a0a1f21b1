package stream

import (
	"time"

	"github.com/ringfab/ringfab/internal/engine"
)

// ratePeriod is the least time over which a rate is taken.
const ratePeriod = 4 * time.Millisecond

// gauge measures how one socket's bytes get to the peer's host.
type gauge struct {
	written uint64
	backlog int     // bytes that have not, at the last look
	rate    float64 // bytes a second, or 0 if that is not known

	since     time.Duration // when this period began
	delivered uint64        // by then
}

func (m *Mux) measure(g *gauge, socket *engine.Socket, now time.Duration) {
	g.backlog = m.engine.Unacked(socket)
	delivered, period := g.written-min(uint64(g.backlog), g.written), now-g.since
	if period < ratePeriod {
		return
	}
	if g.backlog > 0 || period < 4*ratePeriod { // a socket that has been idle says nothing
		g.rate = (g.rate + float64(delivered-g.delivered)/period.Seconds()) / 2
	}
	g.since, g.delivered = now, delivered
}

// drainTime returns how long the backlog will take.
func (g *gauge) drainTime() time.Duration {
	const leastRate = 64 << 10
	return time.Duration(float64(g.backlog) / max(g.rate, leastRate) * float64(time.Second))
}
