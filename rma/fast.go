package rma

import (
	"github.com/ringfab/ringfab/internal/cq"
	"github.com/ringfab/ringfab/internal/mem"
	"github.com/ringfab/ringfab/internal/wire"
	"github.com/ringfab/ringfab/internal/xfer"
	"github.com/ringfab/ringfab/mr"
	"github.com/ringfab/ringfab/op"
)

// RecvFast takes the frames of small reads and writes that succeed. A frame that has
// arrived whole cannot be revoked half way, so it needs no bookkeeping.
func (c *channel) RecvFast(h *wire.Header, payload []byte) bool {
	switch {
	case h.Op == wire.ReadResponse:
		return takeResponse(c.lane, h, payload)
	case !c.lane.MayReply():
		return false
	case h.Op == wire.Write:
		return c.takeWrite(h, payload)
	}
	if !c.respondFast(h) {
		c.queueResponse(h)
	}
	return true
}

func (c *channel) respondFast(request *wire.Header) bool {
	if len(request.IOVs) != 1 || request.IOVs[0].Len == 0 || request.IOVs[0].Len > wire.CopyLimit {
		return false
	}
	p, status := c.memory.regions.Resolve(request.IOVs[0], uint8(mr.RemoteRead), c.link.Peer)
	if status != wire.OK || !c.lane.RespondFast(p) {
		return false
	}
	c.link.Stats.Succeed(cq.RemoteRead, len(p))
	return true
}

func takeResponse(lane *xfer.Lane, h *wire.Header, payload []byte) bool {
	o := lane.Fetching()
	if o == nil || o.Role != xfer.Read || o.Len != len(payload) || h.Flags&wire.FlagTrailer != 0 || !o.Bufs.CopyFrom(payload) {
		return false
	}
	lane.Fetched(nil)
	return true
}

func (c *channel) takeWrite(h *wire.Header, payload []byte) bool {
	if len(h.IOVs) != 1 || h.Flags&(wire.FlagData|wire.FlagCommit) != 0 {
		return false
	}
	p, status := c.memory.regions.Resolve(h.IOVs[0], uint8(mr.RemoteWrite), c.link.Peer)
	if status != wire.OK || !mem.CopyToUser(p[:len(payload)], payload) {
		return false
	}
	if c.link.Stats.Succeed(op.RemoteWrite, len(payload)); h.WantsAck() {
		c.lane.Ack()
	}
	return true
}
