package conn

import (
	"github.com/ringfab/ringfab/internal/wire"
	"github.com/ringfab/ringfab/internal/xfer"
)

// framer is a Conn as its stream sees it once frames flow. It hands each to its protocol.
type framer Conn

func (c *framer) Sent(position uint64)        { c.Link.Lane.Sent(position) }
func (c *framer) SendFaulted(position uint64) { c.Link.Lane.SendFaulted(position) }
func (c *framer) Released()                   { c.Link.Lane.Released() }
func (c *framer) HungUp(unread int)           { c.Link.Lane.HungUp, c.Link.Lane.Unread = true, int32(unread) }

func (c *framer) Pump() bool {
	more := c.Link.Pump()
	if c.Link.State() != xfer.Draining {
		return more
	}
	c.Machine.Progressed()
	return c.Link.Pump()
}

func (c *framer) RecvFast(h *wire.Header, payload []byte) bool {
	link := c.Link
	switch {
	case h.Op == wire.Msg || h.Op == wire.Tag:
		return link.Messages().RecvFast(&link.Lane, h, payload)
	case h.Op == wire.Ack && link.Lane.Unacked() != nil:
		link.Lane.Acked(nil)
		return true
	case h.Op == wire.Write || h.Op == wire.ReadRequest || h.Op == wire.ReadResponse:
		return link.Memory().RecvFast(&link.Lane, h, payload)
	}
	return false
}

func (c *framer) BeginFrame(h *wire.Header) (wire.Verdict, error) {
	lane := &c.Link.Lane
	if h.Op.Extension() && !c.Link.Extended() {
		return wire.Pause, wire.Violation("frame op %d from a peer without the extensions", h.Op)
	}
	switch c.receiving = nil; h.Op {
	case wire.Msg, wire.Tag, wire.Announce, wire.Clear, wire.Body, wire.Credit, wire.Withdraw:
		c.receiving = c.Link.Messages()
	case wire.Write, wire.ReadRequest, wire.ReadResponse, wire.Atomic, wire.Answer, wire.Refuse:
		c.receiving = c.Link.Memory()
	case wire.Ack:
		return lane.Expect(lane.Unacked(), "an ack")
	case wire.Goodbye, wire.Farewell, wire.Confirm:
		return wire.Proceed, nil
	default:
		return wire.Pause, wire.Violation("frame op %d, which no protocol takes", h.Op)
	}
	verdict, err := c.receiving.BeginFrame(lane, h)
	lane.Tried(verdict)
	return verdict, err
}

func (c *framer) EndFrame(h *wire.Header) error {
	switch {
	case c.receiving != nil:
		return c.receiving.EndFrame(&c.Link.Lane, h)
	case h.Op == wire.Ack:
		c.Link.Lane.Acked(nil)
		return nil
	}
	c.PeerDone = c.PeerDone || h.Op == wire.Goodbye
	return c.Machine.Notified(h.Op)
}
