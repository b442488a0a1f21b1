package rma

import (
	"slices"

	"github.com/ringfab/ringfab/internal/disk"
	"github.com/ringfab/ringfab/internal/wire"
	"github.com/ringfab/ringfab/internal/xfer"
	"github.com/ringfab/ringfab/mr"
	"github.com/ringfab/ringfab/op"
)

// fileWriter serves a peer's writes to file regions. A payload arrives in chunks, and each goes to the disk when it is
// full. A write that has arrived whole goes on even if its connection ends.
type fileWriter struct {
	*channel
	share    disk.Share
	arriving *fileWrite
	filling  *disk.Chunk // of that, or nil
}

type writeStage uint8

const (
	arriving writeStage = iota
	placing
	syncing
	severed // by the end of its connection
)

type fileWrite struct {
	writer *fileWriter
	stage  writeStage
	stretches
	epochs [op.MaxSegments]disk.Epoch
	atDisk int // chunks
	outcome
	commits bool
	landing xfer.Landing
	promise xfer.Promise
}

func (f *fileWriter) init(c *channel) {
	f.channel = c
	f.share.Init(&c.memory.disk, c.lane.Out.Resume)
}

// begin takes a write that has a file among its ranges, or a flush that must wait for one.
func (f *fileWriter) begin(h *wire.Header) {
	w := f.memory.writes.Get()
	w.writer, w.commits, f.arriving = f, h.Flags&wire.FlagCommit != 0, w
	if f.status, f.key = f.find(h.IOVs, h.Payload, mr.RemoteWrite, &w.stretches); f.status != wire.OK {
		return
	}
	for i, s := range w.list() {
		switch {
		case s.Handle == nil:
		case s.Len > 0 && !s.Handle.Aligned(s.Offset, s.Len):
			f.status, f.key = wire.Unaligned(s.Handle.Align), s.key
		default:
			w.epochs[i] = s.Handle.Epoch()
		}
	}
}

// advance gives the sink the place for the payload's next bytes.
func (f *fileWriter) advance(h *wire.Header) wire.Verdict {
	w, sink := f.arriving, &f.lane.Sink
	f.endChunk()
	s := w.next()
	if sink.Until = 0; s == nil || f.status != wire.OK || w.status != wire.OK {
		return wire.Proceed
	}
	var p []byte
	if s.Handle == nil {
		if p, f.status = f.memoryOf(s, s.Len, mr.RemoteWrite); f.status != wire.OK {
			f.key = s.key
			return wire.Proceed
		}
	} else if f.filling = f.share.ForWrite(s.Extent, w); f.filling != nil {
		p = f.filling.Bytes
	} else {
		return f.lane.Stall()
	}
	s.skip(len(p))
	sink.Clear()
	if sink.Add(p); sink.Arrived+len(p) < h.Payload {
		sink.Until = sink.Arrived + len(p)
	}
	return wire.Proceed
}

// endChunk sends the chunk that was being filled to the disk, unless its write was revoked meanwhile.
func (f *fileWriter) endChunk() {
	switch c := f.filling; {
	case c == nil:
	case f.status == wire.OK:
		f.arriving.atDisk++
		c.Start()
	default:
		c.Release()
	}
	f.filling = nil
}

// end follows the payload.
func (f *fileWriter) end(h *wire.Header, arrival outcome) {
	w := f.arriving
	f.endChunk()
	if arrival.status == wire.OK {
		arrival.status, arrival.key = w.status, w.key
	}
	f.arriving, w.outcome, w.stage = nil, arrival, placing
	if w.wantsAck {
		w.promise = f.lane.Promise()
	}
	f.lane.Land(&w.landing, h, w)
	w.goOn()
}

func (f *fileWriter) stop() {
	f.share.Leave()
	if w := f.arriving; w != nil {
		f.status = wire.BadKey
		f.endChunk()
		f.arriving, w.stage = nil, severed
		w.goOn()
	}
}

// Done implements disk.Owner.
func (w *fileWrite) Done(c *disk.Chunk) {
	if status := statusOf(c); status != wire.OK && w.status == wire.OK {
		w.status = status
		for _, s := range w.list() {
			if s.Handle == c.Handle() {
				w.key = s.key
			}
		}
	}
	c.Release()
	w.atDisk--
	w.goOn()
}

func (w *fileWrite) goOn() {
	switch {
	case w.atDisk > 0:
	case w.stage == placing:
		w.landing.Place()
	case w.stage == syncing:
		w.finish()
	case w.stage == severed:
		w.drop()
	}
}

// Landed implements xfer.Lander.
func (w *fileWrite) Landed() {
	w.writer.announce(&w.outcome)
	w.stage = syncing
	if w.commits && w.status == wire.OK {
		w.startSyncs()
	}
	w.goOn()
}

// startSyncs asks for one on each handle, however many of the ranges have it.
func (w *fileWrite) startSyncs() {
	stretches := w.list()
	for i, s := range stretches {
		if s.Handle != nil && !slices.ContainsFunc(stretches[:i], func(earlier stretch) bool { return earlier.Handle == s.Handle }) {
			w.atDisk++
			w.writer.share.ForSync(s.Handle, w.epochs[i], w).Start()
		}
	}
}

func (w *fileWrite) finish() {
	f := w.writer
	if err := f.conclude(&w.outcome); err != nil {
		f.link.Abort(err)
	} else if w.wantsAck {
		f.lane.Fulfil(w.promise, w.status, w.key)
	}
	w.drop()
}

func (w *fileWrite) drop() {
	writes := &w.writer.memory.writes
	*w = fileWrite{}
	writes.Put(w)
}
