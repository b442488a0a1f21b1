package rma

import (
	"fmt"

	"github.com/ringfab/ringfab/internal/cq"
	"github.com/ringfab/ringfab/internal/mem"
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
}

// resolve adds the first n bytes of the ranges to span, unless one of them is not granted.
func (c *channel) resolve(ranges []wire.IOV, n int, right mr.Access, span *mem.Span) (wire.Status, uint64) {
	for _, iov := range ranges {
		p, status := c.memory.regions.Resolve(iov, uint8(right), c.link.Peer)
		if status != wire.OK {
			span.Clear()
			return status, iov.Key
		}
		p = p[:min(len(p), n)]
		span.Add(p)
		n -= len(p)
	}
	return wire.OK, 0
}

// unreportable is the error that ends a connection to a stock peer, which has no
// frame for a refusal.
func unreportable(status wire.Status) error {
	return fmt.Errorf("dropped a libfabric peer: %w", status.Err())
}

func (c *channel) beginRequest(h *wire.Header) (wire.Verdict, error) {
	switch {
	case !c.lane.MayReply():
		return wire.Pause, nil
	case h.Op != wire.Write:
		return wire.Proceed, nil
	case h.HasData() && !c.lane.Admit(c.link.RecvCQ):
		return wire.Pause, nil
	}
	c.status, c.key = c.resolve(h.IOVs, h.Payload, mr.RemoteWrite, &c.lane.Sink.Span)
	if c.status != wire.OK && !c.link.Extended() {
		c.link.Stats.Record(op.RemoteWrite, 0, c.status.Err())
		return wire.Pause, unreportable(c.status)
	}
	c.write = h
	c.memory.use(c)
	return wire.Proceed, nil
}

func (c *channel) endRequest(h *wire.Header) error {
	switch h.Op {
	case wire.Write:
		return c.endWrite(h)
	case wire.Atomic:
		return c.serveAtomic(h)
	default:
		c.queueResponse(h)
		return nil
	}
}

// queueResponse keeps only the ranges, so a response that waits holds no region.
func (c *channel) queueResponse(request *wire.Header) {
	o := c.link.Pool.Get(xfer.Response)
	for _, iov := range request.IOVs {
		o.AddRange(iov)
		o.Len += int(iov.Len)
	}
	c.lane.QueueResponse(o)
}

func (c *channel) endWrite(h *wire.Header) error {
	link := c.link
	c.write = nil
	if c.lane.Sink.Faulted && c.status == wire.OK {
		c.status, c.key = wire.Denied, h.IOVs[0].Key
	}
	if len(h.IOVs) > 0 || h.HasData() { // anything else is a flush
		link.Stats.Record(op.RemoteWrite, h.Payload, c.status.Err())
	}
	if c.status != wire.OK {
		if !link.Extended() {
			return unreportable(c.status)
		}
		refusal := wire.Header{Op: wire.Refuse, Code: uint8(c.status), Value: c.key, Count: 1}
		if h.WantsAck() {
			refusal.Flags = wire.FlagAck
			c.lane.QueueControl(&refusal)
		} else {
			link.Lane.QueueControl(&refusal) // on the first lane, so that no flush's ack outruns it
		}
		return nil
	}
	if h.HasData() && link.RecvCQ != nil {
		link.RecvCQ.Report(op.Completion{Kind: op.RemoteWrite, Len: h.Payload, Peer: link.Peer, Data: h.Data, HasData: true})
	}
	if h.WantsAck() {
		c.lane.QueueControl(&wire.Header{Op: wire.Ack})
	}
	return nil
}

// respond answers a read. A large response leaves straight from the region, and
// ends in a status in case the region closes while it is half sent.
func (c *channel) respond(o *xfer.Op) {
	link := c.link
	h := wire.Header{Op: wire.ReadResponse, Payload: o.Len}
	status, _ := c.resolve(o.Ranges(), o.Len, mr.RemoteRead, &o.Bufs)
	if status == wire.OK && o.Len <= wire.CopyLimit && !c.lane.EmitCopy(&h, &o.Bufs) {
		status = wire.Denied
	}
	link.Stats.Record(cq.RemoteRead, o.Len, status.Err())
	switch o.Status[0] = byte(status); {
	case status != wire.OK && link.Extended():
		c.answer(o)
	case status != wire.OK:
		link.Pool.Put(o)
		link.Abort(unreportable(status))
	case o.Len <= wire.CopyLimit:
		link.Pool.Put(o)
	default:
		if link.Extended() {
			h.Flags, h.Payload = wire.FlagTrailer, o.Len+wire.TrailerSize
			o.Bufs.Add(o.Status[:])
		}
		c.memory.use(c)
		c.lane.Emit(&h, o)
	}
}

// answer ends an atomic, or a read that is refused.
func (c *channel) answer(o *xfer.Op) {
	c.lane.Reserve(&wire.Header{Op: wire.Answer, Code: o.Status[0], Value: o.Old}, 0)
	c.link.Pool.Put(o)
}
