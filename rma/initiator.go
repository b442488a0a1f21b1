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
	usage
	unacked uint64                 // Local writes, which the peer could still refuse
	trailer [wire.TrailerSize]byte // of the response that is arriving
}

func (c *channel) Start(lane *xfer.Lane, o *xfer.Op) bool {
	switch o.Role {
	case xfer.Read:
		lane.Emit(&wire.Header{Op: wire.ReadRequest, IOVs: o.Ranges()}, o)
	case xfer.Write, xfer.Flush:
		c.startWrite(lane, o)
	case xfer.Atomic:
		c.startAtomic(lane, o)
	case xfer.Response:
		c.respond(lane, o)
	case xfer.Answer:
		c.answer(lane, o)
	default:
		panic(fmt.Sprintf("rma: cannot start an operation of role %d", o.Role))
	}
	return true
}

func (c *channel) startWrite(lane *xfer.Lane, o *xfer.Op) {
	h := wire.Header{Op: wire.Write, Flags: o.Flags(), IOVs: o.Ranges(), Payload: o.Len, Data: o.Data}
	if lane.Emit(&h, o) && !h.WantsAck() {
		c.unacked++
	}
}

func (c *channel) startAtomic(lane *xfer.Lane, o *xfer.Op) {
	if c.link.Features&wire.FeatureAtomics == 0 {
		c.link.Finish(o, xfer.NotSent(errNoAtomics))
		return
	}
	lane.Emit(&wire.Header{Op: wire.Atomic, IOVs: o.Ranges(), Code: o.AtomicOp, Value: o.Operand, Compare: o.Compare}, o)
}

func (c *channel) BeginFrame(lane *xfer.Lane, h *wire.Header) (wire.Verdict, error) {
	switch {
	case h.Op == wire.ReadResponse:
		return c.beginResponse(lane, h)
	case h.Op == wire.Answer:
		return lane.Expect(lane.Fetching(), "an answer")
	case h.Op != wire.Refuse:
		return c.beginRequest(lane, h)
	case h.WantsAck():
		return lane.Expect(lane.Unacked(), "a refusal")
	case !lane.Admit(c.link.SendCQ):
		return wire.Pause, nil
	}
	return wire.Proceed, nil
}

func (c *channel) EndFrame(lane *xfer.Lane, h *wire.Header) error {
	switch h.Op {
	case wire.ReadResponse:
		if lane.Sink.Faulted {
			lane.Fetched(xfer.ErrFault)
		} else {
			lane.Fetched(wire.Status(c.trailer[0]).Err())
		}
	case wire.Answer:
		o := lane.Fetching()
		if o.Asked() == xfer.Read && wire.Status(h.Code) == wire.OK {
			return wire.Violation("a read answered without its bytes")
		}
		o.Old = h.Value
		lane.Fetched(wire.Status(h.Code).Err())
	case wire.Refuse:
		return c.refused(lane, h)
	default:
		return c.endRequest(lane, h)
	}
	return nil
}

func (c *channel) beginResponse(lane *xfer.Lane, h *wire.Header) (wire.Verdict, error) {
	o, length := lane.Fetching(), h.Payload
	if verdict, err := lane.Expect(o, "a read response"); verdict != wire.Proceed {
		return verdict, err
	}
	hasTrailer := h.Flags&wire.FlagTrailer != 0 && c.link.Extended()
	if hasTrailer {
		length -= wire.TrailerSize
	}
	if o.Asked() != xfer.Read || length != o.Len {
		return wire.Pause, wire.Violation("a response of %d bytes to a %v of %d", length, o.Asked().Kind(), o.Len)
	}
	c.trailer[0] = byte(wire.OK)
	if lane.Fill(); hasTrailer && o.Role == xfer.Read {
		lane.Sink.Add(c.trailer[:])
	}
	return wire.Proceed, nil
}

func (c *channel) refused(lane *xfer.Lane, h *wire.Header) error {
	link, err := c.link, wire.Status(h.Code).Err()
	switch {
	case err == nil:
		return wire.Violation("a refusal without a reason")
	case h.WantsAck() && lane.Unacked().Asked().Kind() == op.Write:
		lane.Acked(err)
		return nil
	case h.WantsAck() || h.Count == 0 || h.Count > c.unacked:
		return wire.Violation("a refusal of writes that were not made")
	case link.SendCQ != nil && !link.SendCQ.Closed:
		link.SendCQ.Report(op.Completion{Kind: op.Refusal, Err: err, Peer: link.Peer, Data: h.Value, Len: int(h.Count)})
	default:
		link.NoteLoss(fmt.Errorf("an earlier write with key %#x: %w", h.Value, err))
	}
	c.unacked -= h.Count
	link.Stats.Record(op.Write, 0, err)
	return nil
}
