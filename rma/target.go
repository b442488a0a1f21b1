package rma

import (
	"fmt"

	"github.com/ringfab/ringfab/internal/wire"
	"github.com/ringfab/ringfab/internal/xfer"
	"github.com/ringfab/ringfab/mr"
	"github.com/ringfab/ringfab/op"
)

// target is the state of a channel's half that serves the peer.
type target struct {
	write  *wire.Header // whose payload is arriving
	status wire.Status  // of that write
	key    uint64       // that it is refused for
	listed bool         // among memory's users
}

// resolve adds the ranges to span, unless one of them is not granted.
func (c *channel) resolve(ranges []wire.IOV, right mr.Access, span *xfer.Span) (wire.Status, uint64) {
	for _, iov := range ranges {
		p, status := c.memory.regions.Resolve(iov, uint8(right), c.link.Peer)
		if status != wire.OK {
			span.Clear()
			return status, iov.Key
		}
		span.Add(p)
	}
	return wire.OK, 0
}

// unreportable is the error that ends a connection to a stock peer, which has no
// frame for a refusal.
func unreportable(status wire.Status) error {
	return fmt.Errorf("dropped a libfabric peer: %w", status.Err())
}

func (c *channel) beginRequest(h *wire.Header) (xfer.Verdict, error) {
	if !c.link.MayReply() {
		return xfer.Pause, nil
	}
	if h.Op != wire.Write {
		return xfer.Proceed, nil
	}
	if cq := c.link.RecvCQ; h.HasData() && cq != nil && !cq.Admit(c.link) {
		return xfer.Pause, nil
	}
	c.status, c.key = c.resolve(h.IOVs, mr.RemoteWrite, &c.link.Landing.Span)
	if c.status != wire.OK && !c.link.Extended() {
		c.link.Ledger.Record(op.RemoteWrite, 0, c.status.Err())
		return xfer.Pause, unreportable(c.status)
	}
	c.write = h
	c.memory.use(c)
	return xfer.Proceed, nil
}

func (c *channel) endRequest(h *wire.Header) error {
	switch h.Op {
	case wire.Write:
		return c.endWrite(h)
	case wire.Atomic:
		return c.serveAtomic(h)
	default:
		// Only the ranges are kept, so a response that waits holds no region.
		o := c.link.Pool.Get()
		o.Frame = wire.ReadResponse
		for _, iov := range h.IOVs {
			o.AddRange(iov)
			o.Len += int(iov.Len)
		}
		c.link.Hasten(o)
		return nil
	}
}

func (c *channel) endWrite(h *wire.Header) error {
	link := c.link
	c.write = nil
	if link.Landing.Faulted && c.status == wire.OK {
		c.status, c.key = wire.Denied, h.IOVs[0].Key
	}
	if len(h.IOVs) > 0 || h.HasData() { // anything else is a flush
		link.Ledger.Record(op.RemoteWrite, h.Payload, c.status.Err())
	}
	if c.status != wire.OK {
		if !link.Extended() {
			return unreportable(c.status)
		}
		refusal := wire.Header{Op: wire.Refuse, Code: uint8(c.status), Value: c.key, Count: 1}
		if h.WantsAck() {
			refusal.Flags = wire.FlagAck
		}
		link.Reply(&refusal)
		return nil
	}
	if h.HasData() && link.RecvCQ != nil {
		link.RecvCQ.Report(op.Completion{Kind: op.RemoteWrite, Len: h.Payload, Peer: link.Peer, Data: h.Data, HasData: true})
	}
	if h.WantsAck() {
		link.Reply(&wire.Header{Op: wire.Ack})
	}
	return nil
}

// respond answers a read. A large response leaves straight from the region, and
// ends in a status in case the region closes while it is half sent.
func (c *channel) respond(o *xfer.Op) {
	link := c.link
	h := wire.Header{Op: wire.ReadResponse, Payload: o.Len}
	status, _ := c.resolve(o.Ranges(), mr.RemoteRead, &o.Bufs)
	if status == wire.OK && o.Len <= xfer.CopyLimit {
		status = c.copyResponse(&h, o)
	}
	link.Ledger.Record(xfer.RemoteRead, o.Len, status.Err())
	if status == wire.OK && o.Len > xfer.CopyLimit {
		if link.Extended() {
			h.Flags, h.Payload = wire.FlagTrailer, o.Len+wire.TrailerSize
			o.Bufs.Add(o.Trailer[:])
		}
		c.memory.use(c)
		link.Emit(&h, o)
		return
	}
	link.Pool.Put(o)
	if status != wire.OK && link.Extended() {
		link.Reserve(&wire.Header{Op: wire.Answer, Code: uint8(status)}, 0)
	} else if status != wire.OK {
		link.Out.End(unreportable(status))
	}
}

func (c *channel) copyResponse(h *wire.Header, o *xfer.Op) wire.Status {
	if !o.Bufs.CopyTo(c.link.Reserve(h, o.Len)) {
		c.link.Unreserve(h, o.Len)
		return wire.Denied
	}
	return wire.OK
}
