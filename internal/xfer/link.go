package xfer

import (
	"fmt"

	"github.com/ringfab/ringfab/internal/bswap"
	"github.com/ringfab/ringfab/internal/mem"
	"github.com/ringfab/ringfab/internal/wire"
	"github.com/ringfab/ringfab/op"
)

const (
	// maxAwaited bounds the frames that wait for an answer. It is well below
	// maxReplies, so two ringfab ends never pause each other over replies.
	maxAwaited = 1024
	// maxReplies is how many replies may wait before their requester is paused.
	maxReplies = 4096
)

// Link orders the frames that one connection sends, and pairs answers with
// the operations that wait for them. An operation moves from waiting, through
// writing, to acks or fetches, and skips the queues that it need not wait in.
type Link struct {
	Out      Outlet
	Pool     *Pool
	Ledger   *Ledger
	SendCQ   *CQ // either may be nil
	RecvCQ   *CQ
	Peer     op.Peer
	Features wire.Features
	Swap     bool
	Landing  Landing

	// HungUp is set once the peer can send no more than the Unread bytes.
	HungUp bool
	Unread int
	// Refused is the first refusal of a Local write that had no CQ to go to.
	Refused error

	// Announced are the sends that wait for their receiver to clear them.
	Announced Queue
	// Fetches are the reads and atomics that wait for their answers.
	Fetches Queue
	// Fetching is set while the payload for the oldest of them arrives.
	Fetching bool

	messages, memory Protocol // nil until Open
	replies          Queue    // they overtake waiting
	waiting          Queue
	waitingReads     int
	writing          Queue // framed, but the stream still needs them or one before them
	acks             Queue
	stranded         []*Op // its part of the pool's
	frames           uint8
	// locals counts the operations completed at Local, and confirmed how many of
	// them came before one that was acked.
	locals, confirmed uint64

	waitlist      *Waitlist
	waitlistIndex int
}

// Open lets frames flow.
func (l *Link) Open(messages, memory Protocol) {
	l.messages, l.memory = messages, memory
	if l.waiting.Len() > 0 {
		l.Out.Wake()
	}
}

// Extended reports whether the peer is a ringfab end.
func (l *Link) Extended() bool { return l.Features&wire.FeatureExtended != 0 }

// Post takes an outgoing operation.
func (l *Link) Post(o *Op) {
	if l.waiting.head == nil && l.replies.head == nil && l.messages != nil && l.start(o) {
		return
	}
	if !l.Pool.Keep(o) {
		return
	}
	l.waiting.Push(o)
	if o.Kind == op.Read {
		l.waitingReads++
	}
	l.Out.Wake()
}

// EmitPlain queues a small message that has no flags, if nothing is ahead of it.
func (l *Link) EmitPlain(payload []byte, tag uint64, tagged bool) bool {
	if l.waiting.length|l.replies.length|l.writing.length|l.Announced.length != 0 {
		return false
	}
	size := wire.PlainSize(tagged)
	frame := l.Out.TryReserve(size + len(payload))
	if frame == nil {
		return false
	}
	if !mem.CopyFromUser(frame[size:], payload) {
		l.Out.Unreserve(len(frame))
		return false
	}
	wire.EncodePlain(frame, l.frames, tag, tagged)
	if l.frames++; l.Swap {
		bswap.Header(frame[:size])
	}
	l.locals++
	l.Ledger.Succeed(op.Send, len(payload))
	return true
}

func (l *Link) start(o *Op) bool {
	if !l.Out.Room() || l.windowFull() {
		return false
	}
	if o.Kind == op.Send {
		return l.messages.Start(o)
	}
	return l.memory.Start(o)
}

func (l *Link) windowFull() bool {
	return l.writing.length+l.acks.length+l.Fetches.length >= maxAwaited
}

// Pump frames what waits, and reports whether more could go given room.
func (l *Link) Pump() bool {
	for l.replies.head != nil && l.Out.Room() {
		l.startReply(l.replies.Pop())
	}
	if l.messages == nil {
		return false
	}
	for l.replies.head == nil && l.waiting.head != nil && (l.startWaiting(l.waiting.head) || l.overtake()) {
	}
	return l.replies.head != nil || (l.waiting.head != nil && !l.Out.Room())
}

func (l *Link) startWaiting(o *Op) bool {
	next, isRead := o.next, o.Kind == op.Read
	l.waiting.Remove(o)
	if !l.start(o) {
		l.waiting.Insert(o, next)
		return false
	}
	if isRead {
		l.waitingReads--
	}
	return true
}

// overtake starts a read from behind sends that wait for credit. It must still
// follow the writes and atomics before it.
func (l *Link) overtake() bool {
	if l.waitingReads == 0 {
		return false
	}
	o := l.waiting.Find(func(o *Op) bool { return o.Kind != op.Send })
	return o.Kind == op.Read && o != l.waiting.head && l.startWaiting(o)
}

// Fenced reports whether an announced send is pending. What must take effect
// after it has to wait.
func (l *Link) Fenced() bool { return l.Announced.head != nil && l.Announced.Find(isCallers) != nil }

func isCallers(o *Op) bool { return o.Account != nil }

// Reserve queues a header and n more bytes, and returns those.
func (l *Link) Reserve(h *wire.Header, n int) []byte {
	size := h.Size()
	frame := l.Out.Reserve(size + n)
	h.Encode(frame[:size], l.frames, l.Swap)
	l.frames++
	return frame[size:]
}

// Unreserve takes back the last Reserve.
func (l *Link) Unreserve(h *wire.Header, n int) {
	l.Out.Unreserve(h.Size() + n)
	l.frames--
}

// Emit queues a frame whose payload, if it has one, is o's buffers. If copying
// them faults, it finishes o instead and reports false.
func (l *Link) Emit(h *wire.Header, o *Op) bool {
	switch {
	case h.Payload == 0:
		l.Reserve(h, 0)
	case h.Payload <= CopyLimit:
		if !o.Bufs.CopyTo(l.Reserve(h, h.Payload)) {
			l.Unreserve(h, h.Payload)
			l.Pool.Finish(o, NotSent(ErrFault))
			return false
		}
	default:
		l.Reserve(h, 0)
		for _, p := range o.Bufs.Bufs() {
			if l.Out.Lend(p, isCallers(o)) {
				l.Ledger.Count(ZeroCopy)
			}
		}
	}
	if h.Payload <= CopyLimit && l.writing.head == nil && !o.Lasting {
		l.written(o)
		return true
	}
	o.Position = l.Out.Position()
	l.writing.Push(o)
	return true
}

// Sent tells the link that the stream needs nothing before a position.
func (l *Link) Sent(position uint64) {
	for l.writing.head != nil && l.writing.head.Position <= position {
		l.written(l.writing.Pop())
	}
	l.Wake()
}

func (l *Link) written(o *Op) {
	switch {
	case o.Kind == op.Read || o.Kind == op.Atomic:
		l.Fetches.Push(o)
	case o.Acked:
		o.Position = l.locals
		l.acks.Push(o)
	case o.Kind == 0: // a reply
		l.Pool.Put(o)
	default:
		l.locals++
		l.Pool.Finish(o, nil)
	}
}

// Wake asks for a Pump if an operation waits.
func (l *Link) Wake() {
	if l.waiting.head != nil {
		l.Out.Wake()
	}
}

// Lent returns the framed operations that the stream may still read from.
func (l *Link) Lent() *Queue { return &l.writing }

// Expect checks that an operation in q waits for the answer that has come.
func (l *Link) Expect(q *Queue, answer string) (Verdict, error) {
	switch {
	case q.head != nil:
		return Proceed, nil
	case l.Out.Holds(0, l.Out.Position()): // the answer has outrun the kernel's notice
		return Pause, nil
	}
	return Pause, fmt.Errorf("%w: %s that nothing waits for", op.ErrProtocol, answer)
}

// ExpectAck is Expect for an ack.
func (l *Link) ExpectAck() (Verdict, error) { return l.Expect(&l.acks, "an ack") }

// Unacked returns the oldest operation that waits for an ack.
func (l *Link) Unacked() *Op { return l.acks.head }

// Acked finishes it.
func (l *Link) Acked(err error) {
	l.confirmed = l.acks.head.Position
	l.Pool.Finish(l.acks.Pop(), err)
	l.Wake()
}

// Unconfirmed reports whether something that completed at Local may not have arrived.
func (l *Link) Unconfirmed() bool { return l.locals > l.confirmed }

// Settled reports whether none of the caller's operations is pending.
func (l *Link) Settled() bool { return l.Find(func(*Op) bool { return true }) == nil }

// Find returns a pending operation of the caller's, oldest first.
func (l *Link) Find(wanted func(*Op) bool) *Op {
	for _, q := range l.queues() {
		if o := q.Find(func(o *Op) bool { return isCallers(o) && wanted(o) }); o != nil {
			return o
		}
	}
	return nil
}

func (l *Link) queues() [6]*Queue {
	return [...]*Queue{&l.acks, &l.Fetches, &l.writing, &l.replies, &l.Announced, &l.waiting}
}
