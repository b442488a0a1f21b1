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
	vector *xfer.Op     // the answer to one whose operands are arriving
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

// outcome is how a write has gone, with what its frame has asked for.
type outcome struct {
	status wire.Status
	key    uint64 // that it is refused for

	size, total       int // of its frame, and of the operation that this ends
	data              uint64
	hasData, wantsAck bool
	counts            bool // it is neither a flush nor a probe
}

func (c *channel) beginRequest(h *wire.Header) (wire.Verdict, error) {
	if c.lane.IsCutOff(h) {
		return wire.Pause, nil // which ends a stream that has hung up
	}
	if c.write != nil { // its sink needs more room
		return c.files.writer.advance(h), nil
	}
	var file, other bool
	if h.Op != wire.Atomic && h.Op != wire.Vector {
		file, other = c.kindsOf(h.IOVs)
	}
	switch {
	case !c.lane.MayReply() || (h.Op == wire.Vector && !c.lane.MayHoldResults()):
		return wire.Pause, nil
	case (other || (h.HasData() && !file)) && c.lane.AwaitsDisk(h):
		return c.lane.Stall(), nil
	case h.Op == wire.Vector:
		c.beginVector(h)
		return wire.Proceed, nil
	case h.Op != wire.Write:
		return wire.Proceed, nil
	case !c.lane.MayLand():
		return c.lane.Stall(), nil
	case h.HasData() && !c.lane.Admit(c.link.RecvCQ):
		return wire.Pause, nil
	}
	return c.beginWrite(h, file || (h.IsFlush() && c.lane.HasLandings()), other || !file)
}

func (c *channel) beginWrite(h *wire.Header, lands, volatile bool) (wire.Verdict, error) {
	c.write = h
	if lands {
		c.ownFiles().writer.begin(h)
	} else {
		c.status, c.key = c.resolve(h.IOVs, h.Payload, mr.RemoteWrite, &c.lane.Sink.Span)
	}
	// libfabric's commit-complete asks no more of memory than delivery.
	if volatile && c.status == wire.OK && h.Flags&wire.FlagCommit != 0 && c.link.Features&wire.FeatureFiles != 0 {
		c.status = wire.NotDurable
		c.lane.Sink.Clear()
	}
	if c.status != wire.OK && !c.link.Extended() {
		c.link.Stats.Record(op.RemoteWrite, 0, c.status.Err())
		return wire.Pause, unreportable(c.status)
	}
	c.memory.use(c)
	if lands {
		return c.files.writer.advance(h), nil
	}
	return wire.Proceed, nil
}

func (c *channel) endRequest(h *wire.Header) error {
	switch h.Op {
	case wire.Write:
		return c.endWrite(h)
	case wire.Atomic:
		return c.serveAtomic(h)
	case wire.Vector:
		c.serveVector(h)
		return nil
	default:
		c.queueResponse(h)
		return nil
	}
}

// queueResponse keeps only the ranges, so a response that waits holds no memory region.
func (c *channel) queueResponse(request *wire.Header) {
	size := 0
	for _, iov := range request.IOVs {
		size += int(iov.Len)
	}
	if file, _ := c.kindsOf(request.IOVs); file && size > 0 && !c.lane.HungUp {
		c.ownFiles().reader.accept(request, size)
		return
	}
	o := c.link.Pool.Get(xfer.Response)
	for _, iov := range request.IOVs {
		o.AddRange(iov)
	}
	o.Len = size
	c.lane.QueueResponse(o)
}

func (c *channel) endWrite(h *wire.Header) error {
	c.write = nil
	if c.lane.Sink.Faulted && c.status == wire.OK {
		c.status, c.key = wire.Denied, h.IOVs[0].Key
	}
	w := outcome{
		status: c.status, key: c.key, size: h.Payload, total: h.Total(),
		data: h.Data, hasData: h.HasData(), wantsAck: h.WantsAck(), counts: len(h.IOVs) > 0 || h.HasData(),
	}
	if c.files != nil && c.files.writer.arriving != nil {
		c.files.writer.end(h, w)
		return nil
	}
	c.announce(&w)
	err := c.conclude(&w)
	if err == nil && w.wantsAck {
		c.lane.AckWith(w.status, w.key)
	}
	return err
}

// announce tells our program of a write whose bytes are in place, if that has CQ data.
func (c *channel) announce(w *outcome) {
	if link := c.link; w.status == wire.OK && w.hasData && link.RecvCQ != nil {
		link.RecvCQ.Report(op.Completion{Kind: op.RemoteWrite, Len: w.total, Peer: link.Peer, Data: w.data, HasData: true})
	}
}

// conclude counts a write, and sees to a failure that no ack will report. An error ends the connection.
func (c *channel) conclude(w *outcome) error {
	link := c.link
	if w.counts {
		link.Stats.Record(op.RemoteWrite, w.size, w.status.Err())
	}
	switch {
	case w.status == wire.OK:
	case !link.Extended():
		return unreportable(w.status)
	case !w.wantsAck: // on the first lane, so that no flush's ack outruns it
		link.Lane.QueueControl(&wire.Header{Op: wire.Refuse, Code: uint8(w.status.For(link.Features)), Value: w.key, Count: 1})
	}
	return nil
}

// respond answers a read. A large response leaves straight from the region, and
// ends in a status in case the region closes while it is half sent.
func (c *channel) respond(o *xfer.Op) {
	link := c.link
	h := wire.Header{Op: wire.ReadResponse, Payload: o.Len}
	status, _ := c.resolve(o.Ranges(), o.Len, mr.RemoteRead, &o.Bufs)
	if status == wire.OK && o.Len <= wire.CopyLimit && !c.lane.EmitCopy(&h, o) {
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
	if o.Role == xfer.Answer && o.Len > 0 {
		c.lane.EmitCopy(&wire.Header{Op: wire.ReadResponse, Payload: o.Len}, o) // our own memory cannot fault
	} else {
		c.lane.Reserve(&wire.Header{Op: wire.Answer, Code: o.Status[0], Value: o.Old}, 0)
	}
	c.link.Pool.Put(o)
}
