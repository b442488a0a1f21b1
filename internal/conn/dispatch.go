package conn

import (
	"github.com/ringfab/ringfab/internal/wire"
	"github.com/ringfab/ringfab/internal/xfer"
)

// framer is a Conn as its stream sees it once frames flow. It hands each to the link,
// or to the state machine.
type framer Conn

func (c *framer) Sent(position uint64)        { c.Link.Lane.Sent(position) }
func (c *framer) SendFaulted(position uint64) { c.Link.Lane.SendFaulted(position) }
func (c *framer) Released()                   { c.Link.Lane.Released() }
func (c *framer) HungUp(unread int)           { c.Link.Lane.HungUp, c.Link.Lane.Unread = true, int32(unread) }

func (c *framer) Probe() {
	// A write of nothing is the one frame that libfabric and every release take without a trace.
	if c.stream.Buffered() == 0 && c.stream.Open() {
		c.Link.QueueControl(&wire.Header{Op: wire.Write})
	}
}

func (c *framer) Pump() bool {
	more := c.Link.Pump()
	if c.Link.State() != xfer.ShuttingDown {
		return more
	}
	c.Machine.Progressed()
	return c.Link.Pump()
}

func (c *framer) RecvFast(h *wire.Header, payload []byte) bool    { return c.Link.RecvFast(h, payload) }
func (c *framer) BeginFrame(h *wire.Header) (wire.Verdict, error) { return c.Link.BeginFrame(h) }

func (c *framer) EndFrame(h *wire.Header) error {
	if !h.Op.Notice() {
		return c.Link.EndFrame(h)
	}
	if h.Op == wire.Heartbeat {
		return (*Conn)(c).sendHeartbeats(h.Count)
	}
	c.PeerDone = c.PeerDone || h.Op == wire.Goodbye
	return c.Machine.Notified(h.Op)
}
