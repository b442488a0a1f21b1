package conn

import (
	"github.com/ringfab/ringfab/internal/stream"
	"github.com/ringfab/ringfab/internal/wire"
	"github.com/ringfab/ringfab/internal/xfer"
)

// framer is a Conn as its stream sees it once frames flow. It hands each to the first
// lane, or to the state machine.
type framer Conn

func (c *framer) Sent(position uint64)        { c.Link.Lane.Sent(position) }
func (c *framer) SendFaulted(position uint64) { c.Link.Lane.SendFaulted(position) }
func (c *framer) Released()                   { c.Link.Lane.Released() }
func (c *framer) HangUp(unread int)           { (*Conn)(c).firstHungUp(unread) }
func (c *framer) Probe()                      { probe(&c.Link.Lane, c.stream) }
func (c *framer) CarriesBulk()                { (*Conn)(c).carriesBulk() }

// probe sends a write of nothing: the one frame that libfabric and every release take without a trace.
func probe(lane *xfer.Lane, s *stream.Stream) {
	if s.Buffered() == 0 && s.Open() {
		lane.QueueControl(&wire.Header{Op: wire.Write})
	}
}

func (c *framer) Pump() bool {
	more := c.Link.Lane.Pump()
	if c.Link.WantsBulk() {
		(*Conn)(c).seekBulk()
	}
	if c.Link.State() != xfer.ShuttingDown {
		return more
	}
	c.Machine.Progressed()
	return c.Link.Lane.Pump()
}

func (c *framer) RecvFast(h *wire.Header, payload []byte) bool {
	return c.Link.Lane.RecvFast(h, payload)
}

func (c *framer) RecvRun(p []byte) int { return c.Link.Lane.RecvRun(p) }

func (c *framer) BeginFrame(h *wire.Header) (wire.Verdict, error) { return c.Link.Lane.BeginFrame(h) }

func (c *framer) EndFrame(h *wire.Header) error {
	switch err := c.Link.Lane.EndFrame(h); {
	case !h.Op.Notice():
		return err
	case h.Op == wire.Heartbeat:
		return (*Conn)(c).sendHeartbeats(h.Count)
	case h.Op.Needs() == wire.FeatureLanes:
		return (*Conn)(c).ownJoins().notified(h)
	}
	c.PeerDone = c.PeerDone || h.Op == wire.Goodbye
	return c.Machine.Notified(h.Op)
}
