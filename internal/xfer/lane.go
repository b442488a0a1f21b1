package xfer

import (
	"fmt"

	"github.com/ringfab/ringfab/internal/bswap"
	"github.com/ringfab/ringfab/internal/cq"
	"github.com/ringfab/ringfab/internal/mem"
	"github.com/ringfab/ringfab/internal/wire"
	"github.com/ringfab/ringfab/op"
)

// Writer is a socket's stream of bytes, as a Lane uses it. Positions count the bytes
// ever queued.
type Writer interface {
	// Room reports whether one more frame may be queued, with an Interlock before it.
	Room() bool
	// Reserve queues n bytes, for the caller to fill at once.
	Reserve(n int) []byte
	// TryReserve is Reserve if there is Room, and else returns nil.
	TryReserve(n int) []byte
	// Unreserve takes back the last Reserve.
	Unreserve(n int)
	// AppendRef queues p itself, and reports whether the kernel will not copy it.
	AppendRef(p []byte, mayZeroCopy bool) bool
	// Stripes is asked before each bulk payload. If it reports true, that is for AppendStriped.
	Stripes() bool
	AppendStriped(p []byte)
	// Splices reports whether a payload may come from a pipe, by AppendPipe.
	Splices() bool
	AppendPipe(fd, n int)
	AppendZeros(n int)
	// Position returns where the last queued byte ends.
	Position() uint64

	// These four are about the bytes between two positions.
	Unsent(from, to uint64) int
	// ZeroCopyPending reports whether the kernel holds memory from a send that began there.
	ZeroCopyPending(from, to uint64) bool
	// CopyUnsent ends the use of the memory referred to, unless it reports false.
	CopyUnsent(from, to uint64) bool
	// ZeroUnsent does so by sending zeros instead.
	ZeroUnsent(from, to uint64)

	// Wake asks for a Pump, and Resume for another try at a paused frame.
	Wake()
	Resume()
	// Expect says that frames are on their way here, which the other lane waits for.
	Expect()
	Abort(cause error)
	// Courteous reports whether small traffic has been seen beside bulk lately.
	Courteous() bool
}

// Lane is one socket of a Link. It encodes frames, keeps operations while the stream
// needs their buffers, and pairs the peer's answers with them by their order.
type Lane struct {
	Out  Writer
	Sink mem.Sink // where the arriving payload goes

	// HungUp is set once the peer can send no more than the Unread bytes.
	HungUp bool
	// Ended is set if its stream has, and the link waits for the rest of the other lane's frames.
	Ended  bool
	Unread int32

	link     *Link
	messages Messenger
	memory   Protocol
	scheduler
	interlocks

	writing    Queue // our own operations, which complete in this order
	responding Queue // the responses that leave straight from a region
	acks       Queue
	fetches    Queue // reads and atomics
	filling    *Op   // the read that Sink points into
	producer   cq.Producer
	late       *late // nil until a reply has waited for a disk, at either end

	frames uint64
	// lastLocal is the number of the last frame whose operation completed without an
	// ack, and confirmed that of the last one that was acked.
	lastLocal, confirmed uint64
}

// Link returns the link that the lane is part of.
func (l *Lane) Link() *Link { return l.link }

// HangUp says that the peer can send no more than so many bytes.
func (l *Lane) HangUp(unread int) { l.HungUp, l.Unread = true, int32(unread) }

// takesOwn reports whether one of our own operations may start.
func (l *Lane) takesOwn() bool { return !l.awaitsTooMany() && l.Out.Room() }

func (l *Lane) awaitsTooMany() bool {
	n := l.writing.Len() + l.acks.Len() + l.fetches.Len()
	if l.late != nil {
		n += l.late.deferred.Len()
	}
	return n >= maxAwaited
}

// Reserve queues a header and n more bytes, and returns those.
func (l *Lane) Reserve(h *wire.Header, n int) []byte {
	size := h.Size()
	frame := l.Out.Reserve(size + n)
	h.Encode(frame[:size], uint8(l.frames), l.link.Swap)
	l.frames++
	return frame[size:]
}

// unreserve takes back a Reserve of h with its payload.
func (l *Lane) unreserve(h *wire.Header) {
	l.Out.Unreserve(h.Size() + h.Payload)
	l.frames--
}

// EmitCopy queues a frame with a copy of o's buffers, and reports false if they fault.
func (l *Lane) EmitCopy(h *wire.Header, o *Op) bool {
	payload := l.Reserve(h, h.Payload)
	if h.Payload > 0 && !o.Bufs.CopyTo(payload) {
		l.unreserve(h)
		return false
	}
	if l.link.Swap && o.Element != 0 {
		bswap.Elements(payload, o.Element.Size())
	}
	return true
}

// Emit queues a frame whose payload, if it has one, is o's buffers. If copying
// them faults, it finishes o instead and reports false.
func (l *Lane) Emit(h *wire.Header, o *Op) bool {
	if h.Payload > wire.CopyLimit {
		l.emitRef(h, o)
	} else if !l.EmitCopy(h, o) {
		l.link.Finish(o, NotSent(ErrFault))
		return false
	}
	o.frame = l.frames
	if h.Payload <= wire.CopyLimit && l.writing.Len() == 0 && !o.Lasting && !l.link.HoldsUntilSent {
		l.written(o)
		return true
	}
	o.sentEnd = l.Out.Position()
	if o.Role == Response || o.Role == Piece {
		l.responding.Push(o, Writing)
	} else {
		l.writing.Push(o, Writing)
	}
	return true
}

func (l *Lane) emitRef(h *wire.Header, o *Op) {
	if o.Inject {
		o.misused("is an inject that is not copied")
	}
	if o.Chunk != nil && o.Chunk.Bytes == nil {
		l.Reserve(h, 0)
		l.appendChunk(o.Chunk)
		return
	}
	striped := h.Payload >= wire.BulkFrom && l.Out.Stripes()
	if striped {
		h.Flags |= wire.FlagStriped
	}
	l.Reserve(h, 0)
	for _, p := range o.Bufs.Bufs() {
		if striped {
			l.Out.AppendStriped(p)
		} else if l.Out.AppendRef(p, o.Quota != nil) {
			l.link.Stats.Count(cq.ZeroCopy)
		}
	}
}

// Sent tells the lane that the stream needs nothing before a position.
func (l *Lane) Sent(position uint64) {
	for l.responding.Len() > 0 && l.responding.Head().sentEnd <= position {
		l.link.Pool.Put(l.responding.Pop())
	}
	for l.writing.Len() > 0 && l.writing.Head().sentEnd <= position {
		l.written(l.writing.Pop())
	}
	l.Wake()
}

func (l *Lane) written(o *Op) {
	switch {
	case o.Asked().isAnswered():
		l.fetches.Push(o, Awaiting)
	case o.WantsAck:
		if l.acks.Push(o, Awaiting); o.lingers {
			l.boundLingering()
		}
	case o.Role == Tombstone:
		l.link.Pool.Put(o)
	default:
		l.finishLocal(o)
	}
}

// finishLocal completes an operation with no word from the peer that it has arrived.
func (l *Lane) finishLocal(o *Op) {
	if l.lastLocal = max(l.lastLocal, o.frame); o.loose {
		l.link.unhindered = false
	}
	l.link.Finish(o, nil)
}

// Responding returns the responses that the stream may still read from a region.
func (l *Lane) Responding() *Queue { return &l.responding }

// Unacked returns the oldest operation that waits for an ack, or nil.
func (l *Lane) Unacked() *Op { return l.acks.Head() }

// Fetching returns the oldest read or atomic that waits for its answer, or nil.
func (l *Lane) Fetching() *Op { return l.fetches.Head() }

// Expect checks that there is an operation for the answer that has come.
func (l *Lane) Expect(waiting *Op, answer string) (wire.Verdict, error) {
	switch {
	case waiting != nil:
		return wire.Proceed, nil
	case l.Out.ZeroCopyPending(0, l.Out.Position()): // the answer has outrun the kernel's notice
		return wire.Pause, nil
	}
	return wire.Pause, fmt.Errorf("%w: %s that nothing waits for", op.ErrProtocol, answer)
}

// Acked finishes the operation that Unacked returns.
func (l *Lane) Acked(err error) {
	o := l.acks.Pop()
	l.confirm(o.frame)
	l.link.Finish(o, err)
	l.Wake()
}

// Fill points the Sink at the buffers of the read or the vector that Fetching returns.
func (l *Lane) Fill() {
	l.filling = l.fetches.Head()
	l.Sink.AddPrefix(l.filling.Results(), l.filling.Len)
}

// Fetched finishes the operation that Fetching returns.
func (l *Lane) Fetched(err error) {
	l.filling = nil
	l.link.Finish(l.fetches.Pop(), err)
	l.Wake()
}

// Admit reports whether a CQ, which may be nil, has room for an entry that the
// arriving frame will cause. If not, the lane resumes once it has.
func (l *Lane) Admit(to *cq.CQ) bool { return to == nil || to.Admit(&l.producer, l.HungUp) }
