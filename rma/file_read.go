package rma

import (
	"cmp"

	"github.com/ringfab/ringfab/internal/cq"
	"github.com/ringfab/ringfab/internal/disk"
	"github.com/ringfab/ringfab/internal/list"
	"github.com/ringfab/ringfab/internal/mem"
	"github.com/ringfab/ringfab/internal/wire"
	"github.com/ringfab/ringfab/internal/xfer"
	"github.com/ringfab/ringfab/mr"
)

// fileReader serves a peer's reads of file regions. Each goes to the disk as soon as there is memory for it.
// A deferred one leaves in pieces, as they come. Any other is one frame, in its turn.
type fileReader struct {
	*channel
	feeders           feeders[fileRead]
	deferred, inOrder list.List[fileRead]
}

type fileRead struct {
	reader       *fileReader
	feeder       *feeder[fileRead]
	node, hunger list.Node[fileRead]
	request      uint64
	isDeferred   bool
	stretches
	chunks      mem.FIFO[*disk.Chunk] // that the lane does not have yet
	size, given int                   // to the lane
	status      wire.Status           // of the bytes after those chunks
}

func (f *fileReader) init(c *channel) {
	f.channel = c
	f.feeders.init(&c.memory.disk, feedReads)
}

// accept takes a request that has a file among its ranges.
func (f *fileReader) accept(h *wire.Header, size int) {
	r := f.memory.reads.Get()
	r.reader, r.feeder, r.request, r.size = f, f.feeders.forSize(size), f.lane.Arriving(), size
	if r.status, _ = f.find(h.IOVs, size, mr.RemoteRead, &r.stretches); r.status == wire.OK {
		r.feeder.hungry.Push(&r.hunger, r)
	}
	if r.isDeferred = f.lane.DeferRead(h); r.isDeferred {
		f.deferred.Push(&r.node, r)
	} else {
		f.inOrder.Push(&r.node, r)
	}
	feedReads(r.feeder)
	if r.isDeferred {
		r.sendPieces() // it may be refused
	} else {
		o := f.link.Pool.Get(xfer.FileResponse)
		o.ID = r.request
		f.lane.QueueResponse(o)
	}
}

func feedReads(f *feeder[fileRead]) {
	f.feed(func(r *fileRead) bool { return r.takeChunk(false) })
}

// takeChunk reports false if there is no memory for one.
func (r *fileRead) takeChunk(urgent bool) bool {
	s := r.next()
	c := r.feeder.share.ForRead(s.Extent, r, disk.ReadOptions{MaySplice: r.reader.lane.Out.Splices(), Urgent: urgent})
	if c == nil {
		return false
	}
	*r.chunks.Push() = c
	if s.Handle != nil {
		c.Start()
	} else {
		r.copyMemory(s, c)
	}
	s.skip(c.Len)
	if r.next() == nil || r.status != wire.OK {
		r.feeder.hungry.Remove(&r.hunger)
	}
	return true
}

func (r *fileRead) copyMemory(s *stretch, c *disk.Chunk) {
	var p []byte
	if p, r.status = r.reader.memoryOf(s, c.Len, mr.RemoteRead); r.status == wire.OK && !mem.CopyFromUser(c.Bytes, p) {
		r.status = wire.Denied
	}
	c.Notify()
}

// Done implements disk.Owner.
func (r *fileRead) Done(*disk.Chunk) {
	if r.isDeferred {
		r.sendPieces()
	} else {
		r.reader.lane.Wake()
	}
}

// nextPiece returns nil if the next chunk is not done, or if the read has failed.
func (r *fileRead) nextPiece() *xfer.Op {
	if r.status != wire.OK || r.chunks.Len() == 0 || (*r.chunks.Head()).Busy() {
		return nil
	}
	c := *r.chunks.Head()
	if r.status = statusOf(c); r.status != wire.OK {
		return nil
	}
	r.chunks.Pop()
	c.Forget()
	r.given += c.Len
	o := r.reader.link.Pool.Get(xfer.Piece)
	o.ID, o.Chunk, o.Len = r.request, c, c.Len
	o.Bufs.Add(c.Bytes)
	return o
}

func (r *fileRead) isOver() bool { return r.status != wire.OK || r.given == r.size }

func (r *fileRead) sendPieces() {
	f := r.reader
	for o := r.nextPiece(); o != nil; o = r.nextPiece() {
		f.lane.QueueResponse(o)
	}
	if r.status != wire.OK {
		o := f.link.Pool.Get(xfer.Piece)
		o.ID, o.Status[0] = r.request, byte(r.status)
		f.lane.QueueResponse(o)
	}
	if r.isOver() {
		f.lane.EndRead()
		r.end(&f.deferred)
	}
}

func (c *channel) startPiece(o *xfer.Op) {
	switch h := (wire.Header{Op: wire.Piece, Count: o.ID, Payload: o.Len}); {
	case o.Chunk == nil:
		c.lane.Reserve(&wire.Header{Op: wire.Outcome, Code: o.Status[0], Count: o.ID}, 0)
		c.link.Pool.Put(o)
	case o.Len <= wire.CopyLimit:
		copy(c.lane.Reserve(&h, o.Len), o.Chunk.Bytes)
		c.link.Pool.Put(o)
	default:
		c.lane.Emit(&h, o)
	}
}

// respond goes on with the oldest read that is not deferred, and reports whether that is over.
func (f *fileReader) respond(o *xfer.Op) bool {
	r, lane := f.inOrder.Head(), f.lane
	if !lane.FrameIsOpen() && r.mayBegin() {
		h := wire.Header{Op: wire.ReadResponse, Payload: r.size}
		if f.link.Extended() {
			h.Flags, h.Payload = wire.FlagTrailer, r.size+wire.TrailerSize
		}
		lane.OpenFrame(&h)
	}
	for lane.FrameIsOpen() && lane.Out.Room() {
		piece := r.nextPiece()
		if piece == nil {
			break
		}
		lane.Extend(piece)
	}
	if !r.isOver() || (lane.FrameIsOpen() && f.link.Extended() && !lane.Out.Room()) {
		if r.hunger.Listed() && r.chunks.Len() == 0 { // the pieces that hold the share may be behind it
			r.takeChunk(true)
		}
		return false
	}
	status, missing := r.status, r.size-r.given
	r.end(&f.inOrder)
	f.endResponse(o, status, missing)
	return true
}

// mayBegin puts the frame off until all that has been asked of the disk is there. Then it seldom stalls its lane, or fails half way.
func (r *fileRead) mayBegin() bool {
	for i := range r.chunks.Len() {
		c := *r.chunks.At(i)
		if c.Busy() {
			return false
		}
		r.status = cmp.Or(r.status, statusOf(c))
	}
	return r.status == wire.OK && r.chunks.Len() > 0
}

func (f *fileReader) endResponse(o *xfer.Op, status wire.Status, missing int) {
	lane, link := f.lane, f.link
	o.Status[0] = byte(status.For(link.Features))
	switch {
	case !link.Extended() && status != wire.OK:
		link.Pool.Put(o)
		link.Abort(unreportable(status))
		return
	case !lane.FrameIsOpen():
		f.answer(o)
		return
	case link.Extended():
		if missing > 0 {
			lane.Out.AppendZeros(missing)
		}
		copy(lane.Out.Reserve(wire.TrailerSize), o.Status[:])
	}
	lane.CloseFrame()
	link.Pool.Put(o)
}

func (r *fileRead) end(from *list.List[fileRead]) {
	r.reader.link.Stats.Record(cq.RemoteRead, r.size, r.status.Err())
	r.drop(from)
}

func (r *fileRead) drop(from *list.List[fileRead]) {
	f := r.reader
	from.Remove(&r.node)
	if r.hunger.Listed() {
		r.feeder.hungry.Remove(&r.hunger)
	}
	for ; r.chunks.Len() > 0; r.chunks.Pop() {
		(*r.chunks.Head()).Release()
	}
	*r = fileRead{chunks: r.chunks}
	f.memory.reads.Put(r)
}

func (f *fileReader) stop() {
	for _, reads := range [...]*list.List[fileRead]{&f.deferred, &f.inOrder} {
		for r := range reads.All {
			r.drop(reads)
		}
	}
}
