package conn

import (
	"fmt"
	"math"
	"time"

	"github.com/ringfab/ringfab/internal/life"
	"github.com/ringfab/ringfab/internal/progress"
	"github.com/ringfab/ringfab/internal/wire"
	"github.com/ringfab/ringfab/op"
)

// Heartbeats are sent unasked, and not as answers: a peer that has paused its reading
// could not answer, and is alive all the same.

const beatsPerLimit = 4

// heart sends a connection's heartbeats, and listens for the peer's.
type heart struct {
	beat, check progress.Timer
}

func (c *Conn) ownHeart() *heart {
	if c.heart == nil {
		c.heart = new(heart)
	}
	return c.heart
}

func (h *heart) stop() {
	if h != nil {
		h.beat.Stop()
		h.check.Stop()
	}
}

// expectHeartbeats counts silent checks and not time, so that a process which was
// frozen itself does not blame its peer.
func (c *Conn) expectHeartbeats(limit time.Duration) {
	c.Link.Lane.QueueControl(&wire.Header{Op: wire.Heartbeat, Count: uint64(limit.Milliseconds())})
	h, heard, silent := c.ownHeart(), c.lastHeard(), 0
	var check func()
	check = func() {
		if last := c.lastHeard(); last != heard || c.stream.Behind() || (c.bulk() != nil && c.bulk().stream.Behind()) {
			heard, silent = last, 0
		} else if silent++; silent == beatsPerLimit {
			c.Abort(fmt.Errorf("%w: no heartbeat for %v", op.ErrTimedOut, limit))
			return
		}
		h.check.Set(c.setup.Clock, limit/beatsPerLimit, check)
	}
	h.check.Set(c.setup.Clock, limit/beatsPerLimit, check)
}

func (c *Conn) lastHeard() uint64 {
	if b := c.bulk(); b != nil {
		return max(c.stream.LastHeard(), b.stream.LastHeard())
	}
	return c.stream.LastHeard()
}

// sendHeartbeats obeys the peer's Heartbeat frame.
func (c *Conn) sendHeartbeats(milliseconds uint64) error {
	limit := time.Duration(min(milliseconds, math.MaxInt32)) * time.Millisecond
	if limit < life.MinHeartbeat {
		return wire.Violation("heartbeats within %v, at least %v allowed", limit, life.MinHeartbeat)
	}
	h := c.ownHeart()
	var beat func()
	beat = func() {
		(*framer)(c).Probe()
		h.beat.Set(c.setup.Clock, limit/beatsPerLimit, beat)
	}
	beat()
	return nil
}
