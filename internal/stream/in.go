package stream

import (
	"cmp"
	"errors"
	"fmt"
	"syscall"

	"github.com/ringfab/ringfab/internal/engine"
	"github.com/ringfab/ringfab/internal/mem"
	"github.com/ringfab/ringfab/internal/wire"
	"github.com/ringfab/ringfab/op"
)

const (
	// directFrom is the least payload that is worth a read straight to its place.
	directFrom = 16 << 10
	// After a payload too large for one read, the next is probably large too. Then
	// only lookAhead bytes are staged: enough for its header, and little to copy.
	lookAhead = 512

	// A stream that pauses keeps what it has read beyond that frame's header. Once a
	// mux's streams keep maxReadAhead in all, each reads only scarceReadAhead ahead.
	maxReadAhead    = 8 << 20
	scarceReadAhead = 4 << 10
)

type phase uint8

const (
	awaitingControl phase = iota
	awaitingStart
	awaitingHeader
	awaitingVerdict
	awaitingPayload
	awaitingStripe // that says where the payload goes on
	awaitingRail   // for the bytes of one
)

// inbound is the receiving half of a stream.
type inbound struct {
	header wire.Header
	sink   *mem.Sink

	// leftover is what was read but not used: part of a header, or all that
	// follows a paused one.
	leftover, leftoverBuf []byte

	phase    phase
	swap     bool
	reading  bool   // the mux will read it in the next pass
	paused   bool   // until Resume
	waits    bool   // it is paused for the other lane
	more     bool   // the last read filled its buffers
	lastData uint64 // the pass that last brought bytes
}

func (s *Stream) wantRead() {
	if !s.reading && s.state != ended && s.phase != awaitingVerdict {
		s.reading, s.more = true, true
		s.mux.reading = append(s.mux.reading, s)
		s.mux.newlyReadable = true
	}
}

// ExpectControl has the stream report one more Handshake.
func (s *Stream) ExpectControl() {
	s.phase = awaitingControl
	s.wantRead()
}

// LastHeard returns a number that has changed if bytes have been read since it was last asked.
func (s *Stream) LastHeard() uint64 { return s.lastData }

// Paused reports whether a frame waits for room or for a disk, with all that is behind it.
func (s *Stream) Paused() bool { return s.paused && !s.waits }

// Behind reports whether it is our doing, and not the peer's, that no more has been read.
func (s *Stream) Behind() bool {
	if s.paused {
		return !s.waits
	}
	return s.state != ended && s.mux.engine.Health(s.source()).Unread > 0
}

// Expect has the mux read the stream without waiting to be told that it is readable.
func (s *Stream) Expect() { s.wantRead() }

// Resume has the mux offer a paused frame again in its next pass.
func (s *Stream) Resume() {
	if s.paused {
		s.paused = false
		s.mux.resumed = append(s.mux.resumed, s)
	}
}

// read is one receive of a pass.
type read struct {
	stream *Stream
	staged []byte // the leftover, then after the receive what it staged too
	direct int    // bytes asked for straight into the sink
}

// prepareRead describes the next receive, which may use the staging memory in area,
// and read at most limit bytes straight to their place.
func (s *Stream) prepareRead(t *engine.Transfer, r *read, area []byte, limit int) {
	if s.phase == awaitingRail {
		s.prepareRailRead(t, r, area, limit)
		return
	}
	kept := len(s.leftover)
	if kept > 0 {
		if kept+lookAhead > len(area) {
			panic("stream: more than part of a header is left over") // a paused stream is not read
		}
		copy(area, s.leftover)
		s.setLeftover(nil)
	}
	r.stream, r.staged, r.direct = s, area[:kept], 0
	area = area[kept:]
	direct := s.phase == awaitingPayload && s.header.Payload >= directFrom && len(s.sink.Bufs()) > 0
	if s.header.Payload >= maxRead && (direct || s.phase == awaitingHeader) {
		area = area[:lookAhead]
	} else if s.mux.readAhead >= maxReadAhead {
		area = area[:min(len(area), s.stagedToCome(direct)+scarceReadAhead-kept)]
	}
	if direct {
		r.aim(t, limit)
	}
	if !direct || r.direct == s.header.Payload-s.sink.Arrived {
		t.Bufs = append(t.Bufs, area)
	}
	t.Socket, t.Speculative = s.socket, !s.more
}

// aim has at most limit bytes go straight to the sink.
func (r *read) aim(t *engine.Transfer, limit int) {
	for _, p := range r.stream.sink.Bufs() {
		if p = p[:min(len(p), limit-r.direct)]; len(p) > 0 {
			t.Bufs, r.direct = append(t.Bufs, p), r.direct+len(p)
		}
	}
}

// stagedToCome is how much of the present payload must still pass through staging memory.
func (s *Stream) stagedToCome(direct bool) int {
	if direct || s.phase != awaitingPayload {
		return 0
	}
	return min(s.header.Payload-s.sink.Arrived, maxRead)
}

// settle accounts for what has landed, before any handler can move the sink.
func (r *read) settle(t *engine.Transfer) {
	s := r.stream
	landed := min(t.N, r.direct)
	if r.direct > 0 {
		s.sink.Skip(landed)
		clear(t.Bufs) // callers' buffers must not be kept alive
	}
	r.staged = r.staged[:len(r.staged)+t.N-landed]
	s.more = t.Full
	if r.direct > 0 && errors.Is(t.Err, syscall.EFAULT) {
		s.sink.Fault()
		t.Err, s.more = nil, true
	}
}

// afterRead hands over the frames that a receive brought.
func (s *Stream) afterRead(staged []byte, t *engine.Transfer) {
	if s.state == ended {
		return
	}
	if t.N > 0 || t.Full { // under TLS, part of a record may have come
		s.lastData = s.mux.passes
	}
	if t.N > 0 {
		if s.phase == awaitingRail {
			s.afterRailRead(staged, t.N)
			staged = nil
		} else {
			staged = s.consume(staged)
		}
		s.noteRead(t.N)
	}
	switch {
	case s.state == ended:
	case t.Err != nil || (s.state == hungUp && t.N == 0 && !s.more):
		s.leftover = staged // part of a header, if anything
		s.end(s.blame(t.Err))
	case len(staged) > 0:
		s.setLeftover(s.mux.pool.Clone(staged))
	}
}

// blame returns why a stream has ended whose last receive had this error, or none.
func (s *Stream) blame(err error) error {
	if errors.Is(err, op.ErrTLS) || (s.socket.Secured && errors.Is(err, op.ErrReset) && errors.Is(s.fault, op.ErrReset)) {
		return err
	}
	return cmp.Or(s.fault, err)
}

func (s *Stream) setLeftover(buf []byte) {
	s.mux.readAhead += cap(buf) - cap(s.leftoverBuf)
	s.mux.pool.Put(s.leftoverBuf)
	s.leftover, s.leftoverBuf = buf, buf
}

// retry offers the paused frame again, and those behind it.
func (s *Stream) retry() {
	if s.state == ended {
		return
	}
	s.consumeLeftover()
	s.wantRead()
}

func (s *Stream) consumeLeftover() {
	rest := s.consume(s.leftover)
	if s.leftover = rest; len(rest) == 0 {
		s.setLeftover(nil)
	}
}

// consume handles the frames in p, and returns the bytes that must wait.
func (s *Stream) consume(p []byte) []byte {
	for s.state != ended {
		switch s.phase {
		case awaitingHeader:
			n, err := s.header.Decode(p, s.swap)
			switch end := n + s.header.Payload; {
			case err != nil:
				s.end(err)
				return nil
			case n == 0:
				return p
			case end <= len(p) && !s.isStriped() && s.framer.RecvFast(&s.header, p[n:end]):
				if p = p[end:]; len(p) > 0 && s.state != ended && (s.header.Op == wire.Msg || s.header.Op == wire.Tag) {
					p = p[s.framer.RecvRun(p):]
				}
				continue
			}
			p, s.phase = p[n:], awaitingVerdict
			fallthrough
		case awaitingVerdict:
			if !s.begin() {
				return p
			}
		case awaitingStripe:
			if len(p) < wire.StripeSize {
				return p
			}
			s.beginStripe(wire.DecodeStripe(p))
			p = p[wire.StripeSize:]
		case awaitingRail:
			return p
		case awaitingPayload:
			sink := s.sink // the frame may end the stream
			if n := min(len(p), sink.Wants(s.header.Payload)); n > 0 {
				sink.Fill(p[:n])
				p = p[n:]
			}
			if sink.Arrived < s.header.Payload {
				if sink.Wants(s.header.Payload) > 0 {
					return nil
				}
				s.phase = awaitingVerdict
				continue
			}
			s.phase = awaitingHeader
			if err := s.framer.EndFrame(&s.header); err != nil {
				s.end(err)
			}
			sink.Reset()
		default:
			n := s.consumeControl(p)
			if n == 0 {
				return p
			}
			p = p[n:]
		}
	}
	return nil
}

func (s *Stream) begin() bool {
	verdict, err := s.framer.BeginFrame(&s.header)
	switch {
	case err != nil:
		s.end(err)
	case s.state == ended:
	case verdict == wire.Proceed:
		if s.phase = awaitingPayload; s.isStriped() {
			s.phase = s.rails.nextPhase()
		}
		return true
	case verdict == wire.Yield:
		s.mux.resumed = append(s.mux.resumed, s)
	case s.state == hungUp && verdict == wire.Wait:
		s.paused, s.waits = true, true
	case s.state == hungUp && verdict == wire.Stall:
		s.paused, s.waits = true, false
		s.grace.Set(s.mux.options.Clock, lastBytes, func() {
			if s.Paused() { // the disk has done nothing for it since
				s.dropLastFrames()
			}
		})
	case s.state == hungUp:
		s.dropLastFrames()
	default:
		s.paused, s.waits = true, verdict == wire.Wait
		s.mux.engine.Arm(s.socket, engine.HungUp)
	}
	return false
}

func (s *Stream) dropLastFrames() {
	s.end(cmp.Or(s.fault, fmt.Errorf("%w: the peer hung up, and its last frames found no room", op.ErrReset)))
}

func (s *Stream) consumeControl(p []byte) int {
	if len(p) == 0 {
		return 0
	}
	if s.phase == awaitingStart {
		s.end(fmt.Errorf("%w: bytes before the handshake was answered", op.ErrProtocol))
		return 0
	}
	var control wire.Control
	n, err := control.Decode(p)
	if err != nil {
		if errors.Is(err, op.ErrTLS) && s.queued == 0 { // a client, who could not tell our silence from a restart
			_, _ = s.mux.engine.Write(s.socket, wire.LacksTLS())
		}
		s.end(err)
	} else if n > 0 {
		s.phase = awaitingStart
		s.handler.Handshake(&control)
	}
	return n
}
