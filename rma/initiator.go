package rma

import (
	"fmt"

	"github.com/ringfab/ringfab/internal/wire"
	"github.com/ringfab/ringfab/internal/xfer"
	"github.com/ringfab/ringfab/op"
)

// channel is the RMA protocol of one lane. This file has its half that
// starts operations.
type channel struct {
	lane   *xfer.Lane
	link   *xfer.Link
	memory *memory
	target
	usage
	files   *files                 // nil until it meets one
	trailer [wire.TrailerSize]byte // of the response that is arriving
}

func (c *channel) Start(o *xfer.Op) bool {
	if o.Local != nil {
		c.ownFiles().local.start(o)
		return true
	}
	switch o.Role {
	case xfer.Read:
		c.lane.Emit(&wire.Header{Op: wire.ReadRequest, Flags: o.Flags(), IOVs: o.Ranges()}, o)
	case xfer.Write, xfer.Flush:
		c.startWrite(o)
	case xfer.Atomic:
		c.startAtomic(o)
	case xfer.Vector, xfer.FetchVector:
		c.startVector(o)
	case xfer.Response:
		c.respond(o)
	case xfer.Answer:
		c.answer(o)
	case xfer.Piece:
		c.startPiece(o)
	case xfer.FileResponse:
		return c.files.reader.respond(o)
	default:
		panic(fmt.Sprintf("rma: cannot start an operation of role %d", o.Role))
	}
	return true
}

func (c *channel) startWrite(o *xfer.Op) {
	h := wire.Header{Op: wire.Write, Flags: o.Flags(), IOVs: o.Ranges(), Payload: o.Len, Data: o.Data}
	if o.Placed > 0 && c.link.Features&wire.FeatureFiles != 0 {
		h.Flags, h.Value = h.Flags|wire.FlagWide, uint64(o.Placed)
	}
	if c.lane.Emit(&h, o) && !h.WantsAck() {
		c.link.Refusable++
	}
}

func (c *channel) startAtomic(o *xfer.Op) {
	c.lane.Emit(&wire.Header{Op: wire.Atomic, Flags: o.Flags(), IOVs: o.Ranges(), Code: o.AtomicOp, Value: o.Operand, Compare: o.Compare}, o)
}

func (c *channel) BeginFrame(h *wire.Header) (wire.Verdict, error) {
	switch {
	case h.Op == wire.ReadResponse:
		return c.beginResponse(h)
	case h.Op == wire.Answer:
		return c.lane.Expect(c.lane.Fetching(), "an answer")
	case h.Op == wire.Piece || h.Op == wire.Outcome:
		return c.beginDeferred(h)
	case h.Op != wire.Refuse:
		return c.beginRequest(h)
	case h.WantsAck():
		return c.lane.Expect(c.lane.Unacked(), "a refusal")
	case !c.lane.Admit(c.link.SendCQ):
		return wire.Pause, nil
	}
	return wire.Proceed, nil
}

func (c *channel) EndFrame(h *wire.Header) error {
	switch h.Op {
	case wire.ReadResponse:
		c.lane.Fetched(c.endResponse(c.lane.Fetching()))
	case wire.Answer:
		o := c.lane.Fetching()
		if bringsBytes(o) && wire.Status(h.Code) == wire.OK {
			return wire.Violation("a %v answered without its bytes", o.Asked().Kind())
		}
		o.Old = h.Value
		c.lane.Fetched(wire.Status(h.Code).Err())
	case wire.Piece:
		c.lane.Pieced(c.lane.Deferred(h), h.Payload)
	case wire.Outcome:
		c.lane.Settle(c.lane.Deferred(h), wire.Status(h.Code).Err())
	case wire.Refuse:
		return c.refused(h)
	default:
		return c.endRequest(h)
	}
	return nil
}

func (c *channel) beginResponse(h *wire.Header) (wire.Verdict, error) {
	o, length := c.lane.Fetching(), h.Payload
	if verdict, err := c.lane.Expect(o, "a read response"); verdict != wire.Proceed {
		return verdict, err
	}
	hasTrailer := h.Flags&wire.FlagTrailer != 0 && c.link.Extended()
	if hasTrailer {
		length -= wire.TrailerSize
	}
	if !bringsBytes(o) || length != o.Len {
		return wire.Pause, wire.Violation("a response of %d bytes to a %v of %d", length, o.Asked().Kind(), o.Len)
	}
	c.trailer[0] = byte(wire.OK)
	if c.lane.Fill(); hasTrailer && o.Role == xfer.Read {
		c.lane.Sink.Add(c.trailer[:])
	}
	return wire.Proceed, nil
}

// bringsBytes reports whether o's success is a ReadResponse.
func bringsBytes(o *xfer.Op) bool { return o.Asked() == xfer.Read || o.Asked() == xfer.FetchVector }

// endResponse returns o's error.
func (c *channel) endResponse(o *xfer.Op) error {
	if c.lane.Sink.Faulted || (o.Role == xfer.FetchVector && !c.swapResults(o)) {
		return xfer.ErrFault
	}
	return wire.Status(c.trailer[0]).Err()
}

func (c *channel) beginDeferred(h *wire.Header) (wire.Verdict, error) {
	switch o := c.lane.Deferred(h); {
	case o == nil:
		return wire.Pause, wire.Violation("a reply to frame %d, which was not deferred", h.Count)
	case h.Op == wire.Outcome && o.Asked() == xfer.Read && wire.Status(h.Code) == wire.OK:
		return wire.Pause, wire.Violation("a read answered without its bytes")
	case h.Op == wire.Outcome:
	case o.Asked() != xfer.Read || h.Payload > o.Len-o.Placed:
		return wire.Pause, wire.Violation("a piece of %d bytes for a %v that lacks %d", h.Payload, o.Asked().Kind(), o.Len-o.Placed)
	default:
		c.lane.FillPiece(o, h.Payload)
	}
	return wire.Proceed, nil
}

func (c *channel) refused(h *wire.Header) error {
	link, err := c.link, wire.Status(h.Code).Err()
	switch {
	case err == nil:
		return wire.Violation("a refusal without a reason")
	case h.WantsAck() && c.lane.Unacked().Asked().Kind() == op.Write:
		c.lane.Acked(err)
		return nil
	case h.WantsAck() || h.Count == 0 || h.Count > c.link.Refusable:
		return wire.Violation("a refusal of writes that were not made")
	case link.SendCQ != nil && !link.SendCQ.Closed:
		link.SendCQ.Report(op.Completion{Kind: op.Refusal, Err: err, Peer: link.Peer, Data: h.Value, Len: int(h.Count)})
	default:
		link.NoteLoss(fmt.Errorf("an earlier write with key %#x: %w", h.Value, err))
	}
	c.link.Refusable -= h.Count
	link.Stats.Record(op.Write, 0, err)
	return nil
}
