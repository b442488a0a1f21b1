package stream

import (
	"errors"
	"iter"
	"slices"
	"syscall"

	"github.com/ringfab/ringfab/internal/engine"
	"github.com/ringfab/ringfab/internal/mem"
	"github.com/ringfab/ringfab/internal/wire"
)

const (
	// maxQueued is how many unsent bytes stop a stream from taking frames.
	maxQueued = 1 << 20

	largestCopy      = wire.InterlockSize + wire.MaxHeader + wire.CopyLimit
	segmentsPerFrame = 8
	maxSpareRoom     = 32 << 10
)

var zeros [64 << 10]byte

// segment is a run of bytes that wait to be sent.
type segment struct {
	bytes    []byte
	padding  int    // so many zeros to send instead, or bytes from the pipe
	pooled   []byte // to give back when they are sent
	pipe     int32
	piped    bool
	zeroCopy bool
	striped  bool
}

func (g *segment) size() int { return len(g.bytes) + g.padding }

// outbound is the sending half of a stream.
type outbound struct {
	segments []segment
	tail     []byte // the open last segment, in staging memory, with room to grow

	queued, sent       uint64
	zeroCopySends      []uint64 // where each that the kernel holds began
	emptyZeroCopySends int      // those that sent nothing, whose notices come out of turn

	flushedAfter uint64 // the last pass before its last Flush

	dirty    bool // the mux will write it in the next pass
	sending  bool // it is in this round's batch
	staged   bool // some of its bytes are in staging memory
	singly   bool // a segment has faulted, and they go one by one to find it
	blocked  bool // the socket is full
	zeroCopy bool
}

// Room reports whether one more frame may be queued.
func (s *Stream) Room() bool {
	return s.queued-s.sent < maxQueued && s.mux.staged+largestCopy <= len(s.mux.out) &&
		len(s.segments) <= engine.MaxBufs-segmentsPerFrame && s.writable()
}

func (s *Stream) writable() bool { return !s.blocked && s.state <= finishing }

// Reserve queues n bytes of staging memory, for the caller to fill at once. There must be Room.
func (s *Stream) Reserve(n int) []byte {
	if len(s.tail)+n > cap(s.tail) {
		s.growTail(n)
	}
	start := len(s.tail)
	s.tail = s.tail[:start+n]
	s.queued += uint64(n)
	s.mux.gathered += n
	return s.tail[start:]
}

// TryReserve is Reserve if there is Room, and else returns nil.
func (s *Stream) TryReserve(n int) []byte {
	start := len(s.tail)
	if start+n > cap(s.tail) || s.state > finishing { // room that is reserved already needs no asking
		if !s.Room() {
			return nil
		}
		return s.Reserve(n)
	}
	tail := s.tail[:start+n]
	s.tail = tail
	s.queued += uint64(n)
	s.mux.gathered += n
	return tail[start:]
}

// growTail takes staging memory, with spare room in proportion to what has
// gathered, so that streams which take turns still get long segments.
func (s *Stream) growTail(n int) {
	m := s.mux
	if m.staged+n > len(m.out) {
		panic("stream: a frame was queued without room")
	}
	if m.lastToStage != s || s.tail == nil {
		s.closeTail()
		m.lastToStage, m.lastStart, s.staged = s, m.staged, true
		s.Wake()
	}
	used := m.lastStart + len(s.tail)
	spare := 0
	if len(s.tail) > 0 || len(s.segments) == 0 || mem.Within(s.segments[len(s.segments)-1].bytes, m.out) {
		spare = min(int(s.queued-s.sent), maxSpareRoom)
	}
	m.staged = min(used+n+spare, len(m.out))
	s.tail = m.out[m.lastStart:used:m.staged]
	if m.staged+2*largestCopy > len(m.out) {
		m.gathered = gatherLimit // spare room has used up staging memory early
	}
}

//go:noinline
func (s *Stream) closeTail() {
	if len(s.tail) > 0 {
		s.segments = append(s.segments, segment{bytes: s.tail})
	}
	s.tail = nil
}

// Unreserve takes back the last Reserve.
func (s *Stream) Unreserve(n int) {
	s.tail = s.tail[:len(s.tail)-n]
	s.queued -= uint64(n)
}

// AppendRef queues p itself, and reports whether it goes as a zero-copy send.
func (s *Stream) AppendRef(p []byte, mayZeroCopy bool) bool {
	zeroCopy := mayZeroCopy && s.zeroCopy && len(p) >= s.mux.options.ZeroCopyFrom && s.mux.engine.CanLend(p)
	s.append(segment{bytes: p, zeroCopy: zeroCopy})
	return zeroCopy
}

// Splices reports whether AppendPipe is worth it, and allowed.
func (s *Stream) Splices() bool { return !s.socket.Secured && s.rails == nil }

// AppendPipe queues the n bytes that are in a pipe.
func (s *Stream) AppendPipe(fd, n int) {
	s.noteLargeFrame()
	s.append(segment{padding: n, pipe: int32(fd), piped: true})
}

// AppendZeros queues n zeros.
func (s *Stream) AppendZeros(n int) { s.append(segment{padding: n}) }

func (s *Stream) append(g segment) {
	s.closeTail()
	s.segments = append(s.segments, g)
	if s.queued += uint64(g.size()); g.size() >= wire.BulkFrom {
		s.load.largeEnd = s.queued
	}
	s.mux.gathered += g.size()
	s.Wake()
}

// SendControl queues a handshake message, which leaves in one piece.
func (s *Stream) SendControl(c *wire.Control) { s.AppendRef(c.Append(nil), false) }

// Position returns where the last queued byte ends.
func (s *Stream) Position() uint64 { return s.queued }

// ZeroCopyPending reports whether the kernel holds memory from a zero-copy send that began
// between two positions.
func (s *Stream) ZeroCopyPending(from, to uint64) bool {
	return slices.ContainsFunc(s.zeroCopySends, func(start uint64) bool { return start >= from && start < to })
}

// Buffered counts the bytes that are queued, and not yet with the kernel.
func (s *Stream) Buffered() int {
	if s.state == ended {
		return 0
	}
	return int(s.queued - s.sent)
}

// Wake has the mux pump and write the stream in its next pass.
func (s *Stream) Wake() {
	if !s.dirty && s.writable() {
		s.dirty = true
		s.mux.dirty = append(s.mux.dirty, s)
	}
}

// Open reports whether more may be sent: neither CloseWrite nor the connection's end has come.
func (s *Stream) Open() bool { return s.state == open }

// CloseWrite sends FIN once everything is sent.
func (s *Stream) CloseWrite() {
	s.state = max(s.state, finishing)
	s.Wake()
}

// Unsent returns how many of the bytes between two positions have yet to be sent.
func (s *Stream) Unsent(from, to uint64) int { return int(max(to, s.sent) - max(from, s.sent)) }

// CopyUnsent ends the use of the memory referred to between two positions, by copying
// what is unsent. It reports false if the kernel holds that memory, or if it faults.
func (s *Stream) CopyUnsent(from, to uint64) bool {
	if s.ZeroCopyPending(from, to) {
		return false
	}
	for g := range s.referred(from, to) {
		if !s.copyOut(g) {
			return false
		}
	}
	return true
}

// ZeroUnsent is CopyUnsent that sends zeros instead. The memory is not for a zero-copy send.
func (s *Stream) ZeroUnsent(from, to uint64) {
	for g := range s.referred(from, to) {
		*g = segment{padding: g.size(), striped: g.striped}
	}
}

// referred yields the unsent segments between two positions that are not the stream's own.
func (s *Stream) referred(from, to uint64) iter.Seq[*segment] {
	return func(yield func(*segment) bool) {
		position := s.sent
		for i := range s.segments {
			g := &s.segments[i]
			inside := position >= from && position < to
			position += uint64(g.size())
			if inside && g.pooled == nil && !yield(g) {
				return
			}
		}
	}
}

// copyOut moves a segment to a pooled buffer, unless its memory faults.
func (s *Stream) copyOut(g *segment) bool {
	pooled := s.mux.pool.Get(len(g.bytes))
	ok := mem.CopyFromUser(pooled, g.bytes)
	g.bytes, g.pooled, g.zeroCopy = pooled, pooled, false
	return ok
}

// pump collects frames, and reports whether there are bytes to send.
func (s *Stream) pump() bool {
	more := s.framer != nil && s.writable() && s.framer.Pump()
	s.closeTail()
	s.dirty = false
	if s.rails != nil && s.writable() && len(s.segments) > 0 && s.segments[0].striped {
		s.blocked = s.mux.engine.Unwritten(s.socket) > 0 || !s.chooseRail() // no stripe may pass records that wait
	}
	if !s.writable() {
		s.leaveStaging()
		return false
	}
	if more || (s.state == finishing && len(s.segments) > 0) {
		s.mux.unfinished = append(s.mux.unfinished, s)
	} else if s.state == finishing {
		s.finish()
	}
	return len(s.segments) > 0
}

// finish sends FIN. To a peer that has gone it sends no byte more, since that would draw a
// reset, which drops what the peer's kernel has yet to send.
func (s *Stream) finish() {
	s.state = finished
	switch windsDown := s.grace.Running(); {
	case !windsDown:
		s.NotifyClose()
	case s.socket.Secured && s.Health().HungUp:
		return // it may be shutting down in order. Then its close_notify is yet to be read, and ours must precede our FIN.
	}
	s.mux.engine.CloseWrite(s.socket)
}

// prepareSend describes the next send, with at most limit bytes from outside staging
// memory. A zero-copy segment goes alone, and so does a pipe's.
func (s *Stream) prepareSend(t *engine.Transfer, limit int) {
	t.Socket, t.Send, t.ZeroCopy = s.socket, true, s.zeroCopy && s.segments[0].zeroCopy
	if g := &s.segments[0]; g.piped {
		t.Pipe, t.Piped = g.pipe, min(g.padding, limit)
		return
	}
	bufs, striped := t.Bufs, s.segments[0].striped
	if striped {
		t.Socket, limit = s.rails.to.socket, min(limit, s.rails.to.stripeLimit())
	}
	for i := range min(len(s.segments), engine.MaxBufs) {
		g := &s.segments[i]
		if i > 0 && (limit == 0 || s.singly || t.ZeroCopy || (g.zeroCopy && s.zeroCopy) || g.striped != striped || g.piped) {
			t.More = g.piped && limit > 0
			break
		}
		if g.padding > 0 {
			bufs = append(bufs, zeros[:min(g.padding, len(zeros))])
			break
		}
		p := g.bytes
		if !mem.Within(p, s.mux.out) {
			p = p[:min(len(p), limit)]
			limit -= len(p)
		}
		bufs = append(bufs, p)
	}
	t.Bufs = bufs
}

// settleSend drops what was sent. It makes no calls that could queue more.
func (s *Stream) settleSend(t *engine.Transfer) {
	if t.Lent && t.N > 0 {
		s.zeroCopySends = append(s.zeroCopySends, s.sent)
	} else if t.Lent {
		s.emptyZeroCopySends++
	}
	s.noteSend(t)
	s.sent += uint64(t.N)
	done := 0
	for n := t.N; n > 0; {
		g := &s.segments[done]
		step := min(n, g.size())
		n -= step
		switch {
		case step == g.size():
			s.mux.pool.Put(g.pooled)
			done++
		case g.padding > 0:
			g.padding -= step
		default:
			g.bytes = g.bytes[step:]
		}
	}
	s.segments = slices.Delete(s.segments, 0, done)
	s.sending, s.blocked, s.singly = false, !t.Full, s.singly && len(s.segments) > 0
	if t.Socket != s.socket {
		s.settleStripe(t)
	}
	s.leaveStaging()
}

// leaveStaging moves unsent bytes out of staging memory, which is lent for one pass.
func (s *Stream) leaveStaging() {
	for i := range s.segments {
		if g := &s.segments[i]; mem.Within(g.bytes, s.mux.out) {
			g.pooled = s.mux.pool.Clone(g.bytes)
			g.bytes = g.pooled
		}
	}
	s.staged = false
}

func (s *Stream) afterSend(err error) {
	switch {
	case s.state == ended:
		return
	case errors.Is(err, syscall.EFAULT):
		s.faulted()
	case err != nil:
		s.hangUp(err)
		return
	case s.blocked:
		s.mux.engine.Arm(s.socket, engine.Writable)
	case len(s.segments) > 0:
		s.Wake()
	}
	s.watchDelivery()
	s.reportSent()
}

// faulted follows a send that met a bad page. The kernel does not say in which
// buffer, so the segments are tried again one by one.
func (s *Stream) faulted() {
	s.blocked = false
	s.Wake()
	if !s.singly {
		s.singly = true
		return
	}
	s.singly = false
	s.framer.SendFaulted(s.sent)
}

func (s *Stream) released(copied bool) {
	if s.emptyZeroCopySends > 0 {
		s.emptyZeroCopySends--
		return
	}
	s.zeroCopySends = slices.Delete(s.zeroCopySends, 0, 1)
	if copied {
		s.zeroCopy = false // on this path it is a copy with extra cost
	}
	if s.state == ended && len(s.zeroCopySends) == 0 {
		s.framer.Released()
		s.socket.Owner, s.framer = nil, nil
	}
	s.reportSent()
}

func (s *Stream) reportSent() {
	if s.framer == nil || s.state == ended {
		return
	}
	s.Resume() // a frame may have been paused for want of room to reply
	if len(s.zeroCopySends) > 0 {
		s.framer.Sent(s.zeroCopySends[0])
	} else {
		s.framer.Sent(s.written())
	}
}

// written is the position up to which the kernel has the bytes. Under TLS that can lag behind sent.
func (s *Stream) written() uint64 {
	if !s.socket.Secured {
		return s.sent
	}
	position := s.sent - uint64(s.mux.engine.Unwritten(s.socket))
	if s.rails != nil {
		position = min(position, s.rails.written())
	}
	return position
}
