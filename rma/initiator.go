package rma

import (
	"fmt"

	"github.com/ringfab/ringfab/internal/wire"
	"github.com/ringfab/ringfab/internal/xfer"
	"github.com/ringfab/ringfab/op"
)

var errNoAtomics = fmt.Errorf("%w: this peer has no atomics", op.ErrUnsupported)

// channel is the RMA protocol of one connection. This file has its half that
// starts operations.
type channel struct {
	link   *xfer.Link
	memory *memory
	target
	unacked uint64                 // Local writes, which the peer could still refuse
	trailer [wire.TrailerSize]byte // of the response that is arriving
}

func (c *channel) Start(o *xfer.Op) bool {
	h := wire.Header{Op: wire.ReadRequest, IOVs: o.Ranges()}
	switch {
	case o.Frame == wire.ReadResponse:
		c.respond(o)
		return true
	case o.Kind == op.Read:
	case c.link.Fenced():
		return false
	case o.Kind == op.Write:
		h.Op, h.Payload, h.Data = wire.Write, o.Len, o.Data
		if o.HasData {
			h.Flags |= wire.FlagData
		}
		if o.Acked {
			h.Flags |= wire.FlagAck
		}
	case c.link.Features&wire.FeatureAtomics == 0:
		c.link.Pool.Finish(o, xfer.NotSent(errNoAtomics))
		return true
	default:
		h.Op, h.Code, h.Value, h.Compare = wire.Atomic, o.Code, o.Data, o.Mask
		o.Data = 0
	}
	if c.link.Emit(&h, o) && h.Op == wire.Write && !h.WantsAck() {
		c.unacked++
	}
	return true
}

func (c *channel) Begin(h *wire.Header) (xfer.Verdict, error) {
	switch h.Op {
	case wire.ReadResponse:
		return c.beginResponse(h)
	case wire.Answer:
		return c.link.Expect(&c.link.Fetches, "an answer")
	case wire.Refuse:
		if h.WantsAck() {
			return c.link.ExpectAck()
		}
		if cq := c.link.SendCQ; cq != nil && !cq.Admit(c.link) {
			return xfer.Pause, nil
		}
		return xfer.Proceed, nil
	default:
		return c.beginRequest(h)
	}
}

func (c *channel) End(h *wire.Header) error {
	switch h.Op {
	case wire.ReadResponse:
		c.link.Fetching = false
		if c.link.Landing.Faulted {
			c.fetched(xfer.ErrFault)
		} else {
			c.fetched(wire.Status(c.trailer[0]).Err())
		}
	case wire.Answer:
		o := c.link.Fetches.Head()
		if o.Kind == op.Read && wire.Status(h.Code) == wire.OK {
			return wire.Violation("a read answered without its bytes")
		}
		o.Data = h.Value
		c.fetched(wire.Status(h.Code).Err())
	case wire.Refuse:
		return c.refused(h)
	default:
		return c.endRequest(h)
	}
	return nil
}

func (c *channel) beginResponse(h *wire.Header) (xfer.Verdict, error) {
	if verdict, err := c.link.Expect(&c.link.Fetches, "a read response"); verdict != xfer.Proceed {
		return verdict, err
	}
	o, length := c.link.Fetches.Head(), h.Payload
	hasTrailer := h.Flags&wire.FlagTrailer != 0 && c.link.Extended()
	if hasTrailer {
		length -= wire.TrailerSize
	}
	if o.Kind != op.Read || length != o.Len {
		return xfer.Pause, wire.Violation("a response of %d bytes to a %v of %d", length, o.Kind, o.Len)
	}
	c.link.Fetching, c.trailer[0] = true, byte(wire.OK)
	c.link.Landing.AddPrefix(o.Bufs.Bufs(), length)
	if hasTrailer && o.Account != nil {
		c.link.Landing.Add(c.trailer[:])
	}
	return xfer.Proceed, nil
}

func (c *channel) fetched(err error) {
	c.link.Pool.Finish(c.link.Fetches.Pop(), err)
	c.link.Wake()
}

func (c *channel) refused(h *wire.Header) error {
	err := wire.Status(h.Code).Err()
	switch {
	case err == nil:
		return wire.Violation("a refusal without a reason")
	case h.WantsAck() && c.link.Unacked().Kind == op.Write:
		c.link.Acked(err)
		return nil
	case h.WantsAck() || h.Count == 0 || h.Count > c.unacked:
		return wire.Violation("a refusal of writes that were not made")
	case c.link.SendCQ != nil:
		c.link.SendCQ.Report(op.Completion{Kind: op.Refusal, Err: err, Peer: c.link.Peer, Data: h.Value, Len: int(h.Count)})
	case c.link.Refused == nil:
		c.link.Refused = fmt.Errorf("an earlier write with key %#x: %w", h.Value, err)
	}
	c.unacked -= h.Count
	c.link.Ledger.Record(op.Write, 0, err)
	return nil
}
