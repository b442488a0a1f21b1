package xfer

import (
	"github.com/ringfab/ringfab/internal/mem"
	"github.com/ringfab/ringfab/internal/wire"
)

// This file has the replies that wait for a disk.
//
// Acks pair with their requests by order, and so do responses. A Defer takes the place of a late one in that
// order, and the reply itself then names its request by number, so nothing waits behind it. The Defer is put off
// until it can share a send with another reply. A peer without FeatureFiles gets all replies in order.

// late is the part of a Lane that only traffic with files needs.
type late struct {
	deferred Queue // our own operations

	undeclared [2]uint64 // by the Defer's code
	owed       int       // acks, and reads that are deferred
	held       mem.FIFO[heldAck]
	released   int // from held, ever

	open     bool   // a response's frame lacks bytes, so nothing else can be queued
	lastOwed uint64 // the last request that a shutdown waits for

	stalled, horizon uint64 // a frame that has waited for a write, and the last write that it follows
}

type heldAck struct {
	request, key uint64
	status       wire.Status
	ready        bool
}

// Promise is the place of an ack that comes later.
type Promise struct {
	request uint64
	place   int // in held
}

func (l *Lane) ownLate() *late {
	if l.late == nil {
		l.late = new(late)
	}
	return l.late
}

// Arriving returns the number of the frame that is between its BeginFrame and the return of its EndFrame.
func (l *Lane) Arriving() uint64 { return l.arrived + 1 }

func (l *Lane) hasFiles() bool { return l.link.Features&wire.FeatureFiles != 0 }

// Ack answers the arriving message or write, which has asked for that.
func (l *Lane) Ack() { l.AckWith(wire.OK, 0) }

// AckWith is Ack, or unless the status is OK a refusal for a key.
func (l *Lane) AckWith(status wire.Status, key uint64) {
	if q := l.late; q != nil {
		if q.held.Len() > 0 {
			l.Fulfil(l.Promise(), status, key)
			return
		}
		l.declareWrites()
	}
	l.queueAck(status, key)
}

func (l *Lane) queueAck(status wire.Status, key uint64) {
	if status == wire.OK {
		l.QueueControl(&wire.Header{Op: wire.Ack})
	} else {
		l.QueueControl(&wire.Header{Op: wire.Refuse, Flags: wire.FlagAck, Code: uint8(status.For(l.link.Features)), Value: key, Count: 1})
	}
}

// Promise stands in for the ack of the arriving write, until Fulfil.
func (l *Lane) Promise() Promise {
	q := l.ownLate()
	p := Promise{l.Arriving(), q.released + q.held.Len()}
	if q.owed++; l.hasFiles() {
		q.undeclared[wire.DeferWrites]++
	} else {
		q.held.Push().request = p.request
	}
	return p
}

// Fulfil gives an ack that was promised.
func (l *Lane) Fulfil(p Promise, status wire.Status, key uint64) {
	q := l.late
	if l.hasFiles() {
		q.owed--
		l.declareWrites()
		l.QueueControl(&wire.Header{Op: wire.Outcome, Code: uint8(status), Count: p.request})
		return
	}
	*q.held.At(p.place - q.released) = heldAck{p.request, key, status, true}
	for ; q.held.Len() > 0 && q.held.Head().ready; q.held.Pop() {
		l.queueAck(q.held.Head().status, q.held.Head().key)
		q.owed--
		q.released++
	}
}

func (l *Lane) declareWrites() {
	if n := &l.late.undeclared[wire.DeferWrites]; *n > 0 {
		l.QueueControl(&wire.Header{Op: wire.Defer, Code: wire.DeferWrites, Count: *n})
		*n = 0
	}
}

// DeferRead stands in for the response to the arriving read, and reports false if it cannot.
// Pieces follow, and then EndRead.
func (l *Lane) DeferRead(h *wire.Header) bool {
	q := l.ownLate()
	if !l.hasFiles() || h.Flags&wire.FlagInOrder != 0 {
		return false
	}
	q.owed++
	l.QueueResponse(l.link.Pool.Get(Deferral))
	return true
}

// EndRead says that the last Piece of a deferred read is queued.
func (l *Lane) EndRead() { l.late.owed-- }

// respond starts what is first among the responses, and reports false if that must stay first.
func (l *Lane) respond(o *Op) bool {
	if q := l.late; q != nil {
		n := &q.undeclared[wire.DeferReads]
		if o.Role == Deferral {
			*n++
			l.link.Pool.Put(o)
			return true
		}
		if *n > 0 {
			l.Reserve(&wire.Header{Op: wire.Defer, Code: wire.DeferReads, Count: *n}, 0)
			*n = 0
		}
	}
	return l.memory.Start(o)
}

// OpenFrame queues the header of a FileResponse. Until CloseFrame, its payload is all that the lane sends.
func (l *Lane) OpenFrame(h *wire.Header) {
	l.Reserve(h, 0)
	l.late.open = true
}

// Extend queues a Piece's bytes as the next of that payload.
func (l *Lane) Extend(piece *Op) {
	l.appendChunk(piece.Chunk)
	piece.sentEnd = l.Out.Position()
	l.responding.Push(piece, Writing)
}

// CloseFrame follows its last byte.
func (l *Lane) CloseFrame() { l.late.open = false }

// FrameIsOpen reports whether the lane is between those two.
func (l *Lane) FrameIsOpen() bool { return l.late != nil && l.late.open }

// owesSinceShutdown reports whether a disk has yet to answer what the peer asked before the shutdown began.
func (l *Lane) owesSinceShutdown() bool {
	q := l.late
	if q == nil {
		return false
	}
	o := l.responses.Head()
	return (q.held.Len() > 0 && q.held.Head().request <= q.lastOwed) || (o != nil && o.Role == FileResponse && o.ID <= q.lastOwed)
}

// deferrable returns the queue whose oldest operations a Defer is about.
func (l *Lane) deferrable(h *wire.Header) (*Queue, Role) {
	if h.Code == wire.DeferReads {
		return &l.fetches, Read
	}
	return &l.acks, Write
}

func (l *Lane) beginDefer(h *wire.Header) (wire.Verdict, error) {
	if from, _ := l.deferrable(h); uint64(from.Len()) < h.Count {
		return l.Expect(nil, "a deferral")
	}
	return wire.Proceed, nil
}

func (l *Lane) endDefer(h *wire.Header) error {
	from, role := l.deferrable(h)
	for range h.Count {
		if o := from.Head(); o == nil || o.Asked().Kind() != role.Kind() {
			return wire.Violation("a deferral of what is no %v", role.Kind())
		}
		l.ownLate().deferred.Push(from.Pop(), Awaiting)
	}
	return nil
}

// Deferred returns the operation that a Piece or an Outcome names, or nil.
func (l *Lane) Deferred(h *wire.Header) *Op {
	if l.late == nil {
		return nil
	}
	return l.late.deferred.Find(func(o *Op) bool { return o.frame == h.Count })
}

// FillPiece points the Sink at the next n bytes of a deferred read's buffers.
func (l *Lane) FillPiece(o *Op, n int) {
	l.filling = o
	l.Sink.AddRange(o.Bufs.Bufs(), o.Placed, n)
}

// Pieced follows those bytes.
func (l *Lane) Pieced(o *Op, n int) {
	if l.filling = nil; l.Sink.Faulted {
		o.Err = ErrFault
	}
	if o.Placed += n; o.Placed == o.Len {
		l.Settle(o, o.Err)
	}
}

// Settle finishes an operation that was deferred.
func (l *Lane) Settle(o *Op, err error) {
	if l.late.deferred.Remove(o); o.WantsAck {
		l.confirm(o.frame)
	}
	l.link.Finish(o, err)
	l.Wake()
}
