package stream

import (
	"cmp"
	"errors"
	"fmt"
	"syscall"

	"github.com/ringfab/ringfab/internal/engine"
	"github.com/ringfab/ringfab/internal/wire"
	"github.com/ringfab/ringfab/internal/xfer"
	"github.com/ringfab/ringfab/op"
)

const (
	// directFrom is the least payload that is worth a read straight to its place.
	directFrom = 16 << 10
	// After a payload too large for one read, the next is probably large too. Then
	// only lookAhead bytes are staged: enough for its header, and little to copy.
	lookAhead = 512
)

type phase uint8

const (
	awaitingControl phase = iota
	awaitingStart
	awaitingHeader
	awaitingVerdict
	awaitingPayload
)

// inbound is the receiving half of a stream.
type inbound struct {
	phase   phase
	swap    bool
	header  wire.Header
	landing *xfer.Landing

	// backlog is what was read but not used: part of a header, or all that
	// follows a paused one.
	backlog, backlogBuf []byte

	reading  bool   // the mux will read it in the next pass
	paused   bool   // until Resume
	more     bool   // the last read filled its buffers
	lastData uint64 // the pass that last brought bytes
}

func (s *Stream) wantRead() {
	if !s.reading && !s.ended && s.phase != awaitingVerdict {
		s.reading, s.more = true, true
		s.mux.reading = append(s.mux.reading, s)
		s.mux.newlyReadable = true
	}
}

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
	staged []byte // the backlog, then after the receive what it staged too
	direct int    // bytes asked for straight into the landing
}

// prepareRead describes the next receive, which may use the staging memory in area,
// and read at most limit bytes straight to their place.
func (s *Stream) prepareRead(t *engine.Transfer, r *read, area []byte, limit int) {
	kept := 0
	if len(s.backlog) > 0 {
		kept = copy(area, s.backlog)
		s.setBacklog(nil)
	}
	r.stream, r.staged, r.direct = s, area[:kept], 0
	area = area[kept:]
	direct := s.phase == awaitingPayload && s.header.Payload >= directFrom && len(s.landing.Bufs()) > 0
	if s.header.Payload >= maxRead && (direct || s.phase == awaitingHeader) {
		area = area[:lookAhead]
	}
	bufs := t.Bufs
	if direct {
		for _, p := range s.landing.Bufs() {
			if p = p[:min(len(p), limit-r.direct)]; len(p) > 0 {
				bufs, r.direct = append(bufs, p), r.direct+len(p)
			}
		}
	}
	if !direct || r.direct == s.header.Payload-s.landing.Arrived {
		bufs = append(bufs, area)
	}
	t.Socket, t.Bufs, t.Speculative = s.socket, bufs, !s.more
}

// settle accounts for what has landed, before any handler can move the landing.
func (r *read) settle(t *engine.Transfer) {
	s := r.stream
	landed := min(t.N, r.direct)
	if r.direct > 0 {
		s.landing.Skip(landed)
		clear(t.Bufs) // callers' buffers must not be kept alive
	}
	r.staged = r.staged[:len(r.staged)+t.N-landed]
	s.more = t.Full
	if r.direct > 0 && errors.Is(t.Err, syscall.EFAULT) {
		s.landing.Fault()
		t.Err, s.more = nil, true
	}
}

// afterRead hands over the frames that a receive brought.
func (s *Stream) afterRead(staged []byte, t *engine.Transfer) {
	if s.ended {
		return
	}
	if t.N > 0 {
		s.lastData = s.mux.passes
		staged = s.consume(staged)
	}
	switch {
	case s.ended:
	case t.Err != nil || (s.hungUp && t.N == 0 && !s.more):
		s.End(cmp.Or(s.fault, t.Err))
	case len(staged) > 0:
		s.setBacklog(s.mux.pool.Clone(staged))
	}
}

func (s *Stream) setBacklog(buf []byte) {
	s.mux.pool.Put(s.backlogBuf)
	s.backlog, s.backlogBuf = buf, buf
}

// retry offers the paused frame again, and those behind it.
func (s *Stream) retry() {
	if s.ended {
		return
	}
	rest := s.consume(s.backlog)
	if s.backlog = rest; len(rest) == 0 {
		s.setBacklog(nil)
	}
	s.wantRead()
}

// consume handles the frames in p, and returns the bytes that must wait.
func (s *Stream) consume(p []byte) []byte {
	for !s.ended {
		switch s.phase {
		case awaitingHeader:
			n, err := s.header.Decode(p, s.swap)
			switch end := n + s.header.Payload; {
			case err != nil:
				s.End(err)
			case n == 0:
				return p
			case end <= len(p) && s.framer.Deliver(&s.header, p[n:end]):
				p = p[end:]
			default:
				p, s.phase = p[n:], awaitingVerdict
			}
		case awaitingVerdict:
			if !s.begin() {
				return p
			}
		case awaitingPayload:
			n := min(len(p), s.header.Payload-s.landing.Arrived)
			s.landing.Fill(p[:n])
			if p = p[n:]; s.landing.Arrived < s.header.Payload {
				return nil
			}
			s.phase = awaitingHeader
			if err := s.framer.End(&s.header); err != nil {
				s.End(err)
			}
			s.landing.Reset()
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
	verdict, err := s.framer.Begin(&s.header)
	switch {
	case err != nil:
		s.End(err)
	case verdict == xfer.Proceed:
		s.phase = awaitingPayload
		return true
	case verdict == xfer.Yield:
		s.mux.resumed = append(s.mux.resumed, s)
	case s.hungUp:
		s.End(cmp.Or(s.fault, fmt.Errorf("%w: the peer hung up, and its last frames found no room", op.ErrReset)))
	default:
		s.paused = true
		s.mux.engine.Arm(s.socket, engine.HungUp)
	}
	return false
}

func (s *Stream) consumeControl(p []byte) int {
	if len(p) == 0 {
		return 0
	}
	if s.phase == awaitingStart {
		s.End(fmt.Errorf("%w: bytes before the handshake was answered", op.ErrProtocol))
		return 0
	}
	var control wire.Control
	n, err := control.Decode(p)
	if err != nil {
		s.End(err)
	} else if n > 0 {
		s.phase = awaitingStart
		s.handler.Handshake(&control)
	}
	return n
}
