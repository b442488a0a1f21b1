package rma

import (
	"github.com/ringfab/ringfab/internal/bswap"
	"github.com/ringfab/ringfab/internal/cq"
	"github.com/ringfab/ringfab/internal/mem"
	"github.com/ringfab/ringfab/internal/wire"
	"github.com/ringfab/ringfab/internal/xfer"
	"github.com/ringfab/ringfab/mr"
)

// This file has the atomics on vectors, at both ends. Their elements travel in the byte order of the headers.

func (c *channel) startVector(o *xfer.Op) {
	h := wire.Header{Op: wire.Vector, Flags: o.Flags(), IOVs: o.Ranges(), Code: o.AtomicOp, Value: uint64(o.Element), Payload: o.Len}
	if o.Role == xfer.FetchVector {
		h.Flags |= wire.FlagFetch
	}
	c.lane.Emit(&h, o)
}

// beginVector has the operands arrive in the buffer of their answer.
func (c *channel) beginVector(h *wire.Header) {
	c.vector = c.link.Pool.GetWithBuffer(xfer.Answer, h.Payload)
	c.lane.Sink.AddPrefix(c.vector.Bufs.Bufs(), h.Payload)
}

func (c *channel) serveVector(h *wire.Header) {
	answer := c.vector
	c.vector, answer.Element = nil, wire.Element(h.Value)
	status := c.performVector(h, answer.Bufs.Bufs()[0])
	c.link.Stats.Record(cq.RemoteAtomic, 0, status.Err())
	if answer.Status[0] = byte(status); status != wire.OK || h.Flags&wire.FlagFetch == 0 {
		c.link.Pool.DropBuffer(answer)
	}
	c.lane.QueueResponse(answer)
}

// performVector leaves the old values in place of the operands.
func (c *channel) performVector(h *wire.Header, operands []byte) wire.Status {
	words, status := c.memory.regions.Resolve(h.IOVs[0], uint8(mr.RemoteAtomic), c.link.Peer)
	element := wire.Element(h.Value)
	switch {
	case status != wire.OK:
		return status
	case mem.Address(words)%uintptr(element.Size()) != 0:
		return wire.Misaligned
	case c.link.Swap:
		bswap.Elements(operands, element.Size())
	}
	return AtomicOp(h.Code).applyToEach(element, words, operands)
}

// swapResults reports false if they fault.
func (c *channel) swapResults(o *xfer.Op) bool {
	return !c.link.Swap || mem.Guard(func() { bswap.Elements(o.Results()[0], o.Element.Size()) })
}
