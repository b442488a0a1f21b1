package stream

import (
	"math"
	"slices"

	"github.com/ringfab/ringfab/internal/engine"
	"github.com/ringfab/ringfab/internal/progress"
	"github.com/ringfab/ringfab/internal/wire"
)

// A stream may have further sockets, its rails, for the payloads of large frames. It stays one
// sequence of bytes. Each run that a rail has taken is followed, on the stream's own socket, by
// a wire.Stripe that names it. The receiver reads the rails in that order, so their socket
// buffers put the bytes in order for us, and each byte is still copied once.

// railBuffer is how far the other rails can be ahead while the receiver waits for one. It is their
// low-water mark, or else TCP would hold their acks back, and their sender would think them slow.
const railBuffer = 4 << 20

// rails are a stream's further sockets.
type rails struct {
	all       []*rail
	to        *rail // takes the next stripe
	watch     progress.Timer
	looksLeft int

	from    *rail // has the stripe that is arriving
	awaited bool  // it has a low-water mark of 1
	left    int   // of that
}

type rail struct {
	stream *Stream
	socket *engine.Socket
	number uint8
	usable bool   // for sending, since the peer has it too
	end    uint64 // the position at which its last stripe ends
	share
	pacer pacer
}

// AddRail takes a connection to the stream's peer, which may send on it from now on.
func (s *Stream) AddRail(number uint8, d Detached, t engine.Tuning) error {
	e := s.mux.engine
	r := &rail{stream: s, socket: s.mux.adopt(d), number: number}
	if err := e.Tune(r.socket, t); err != nil {
		e.CloseSocket(r.socket)
		return err
	}
	e.Attach(r.socket, d.channel)
	e.ExpectBulk(r.socket)
	if e.SetLowWater(r.socket, railBuffer); s.peerTimeout > 0 {
		e.ProbeEvery(r.socket, s.peerTimeout/checksPerTimeout)
	}
	if r.socket.Owner, r.pacer.socket = r, r.socket; s.rails == nil {
		s.rails = new(rails)
	}
	s.rails.all = append(s.rails.all, r)
	return nil
}

func (s *Stream) rail(number uint8) *rail {
	if s.rails != nil {
		for _, r := range s.rails.all {
			if r.number == number {
				return r
			}
		}
	}
	return nil
}

// UseRail lets the stream send on a rail, unless it has ended.
func (s *Stream) UseRail(number uint8) {
	if r := s.rail(number); r != nil {
		r.usable = true
	}
}

// DropRail closes a rail that the peer does not have, if there is one.
func (s *Stream) DropRail(number uint8) {
	if r := s.rail(number); r != nil && r != s.rails.from {
		s.mux.engine.CloseSocket(r.socket)
		s.rails.all = slices.DeleteFunc(s.rails.all, func(other *rail) bool { return other == r })
	}
}

func (s *Stream) closeRails() {
	if s.rails != nil {
		for _, r := range s.rails.all {
			s.mux.engine.CloseSocket(r.socket)
		}
		s.rails.watch.Stop()
		s.rails = nil
	}
}

// Rails counts those that it may send on.
func (s *Stream) Rails() (n int) {
	if s.rails != nil {
		for _, r := range s.rails.all {
			if r.usable {
				n++
			}
		}
	}
	return n
}

// Handle takes an event from the engine.
func (r *rail) Handle(e engine.Event) {
	r.full = r.full && e.Kind != engine.Writable
	r.stream.Handle(e)
}

func (rs *rails) addHealth(sum *engine.Health) {
	for _, r := range rs.all {
		if r.usable {
			sum.Add(r.stream.mux.engine.Health(r.socket))
		}
	}
}

// written is the position before which no rail has bytes that wait in TLS records.
func (rs *rails) written() uint64 {
	position := uint64(math.MaxUint64)
	for _, r := range rs.all {
		if n := r.stream.mux.engine.Unwritten(r.socket); n > 0 {
			position = min(position, r.end-uint64(n))
		}
	}
	return position
}

// Stripes is asked before each bulk payload. If it reports true, that is for AppendStriped.
func (s *Stream) Stripes() bool {
	s.noteLargeFrame()
	return s.Rails() > 0
}

// AppendStriped is AppendRef for the rails.
func (s *Stream) AppendStriped(p []byte) { s.append(segment{bytes: p, striped: true}) }

// settleStripe follows a send on a rail.
func (s *Stream) settleStripe(t *engine.Transfer) {
	r := s.rails.to
	if s.blocked = false; !t.Full && t.Err == nil {
		r.full = true
		s.mux.engine.Arm(r.socket, engine.Writable)
	}
	if t.N == 0 {
		return
	}
	r.written, r.end = r.written+uint64(t.N), s.sent
	s.watchRails(looksAfterWrite)
	// The Stripe has no position of its own, so it stands in for the last bytes that it names.
	encoded := wire.Stripe{Rail: r.number, Len: t.N}.Append(s.mux.pool.Get(wire.StripeSize)[:0])
	s.segments = slices.Insert(s.segments, 0, segment{bytes: encoded, pooled: encoded})
	s.sent -= wire.StripeSize
}

func (s *Stream) isStriped() bool { return s.header.Flags&wire.FlagStriped != 0 && s.rails != nil }

// nextPhase returns how a striped payload goes on.
func (rs *rails) nextPhase() phase {
	if rs.left > 0 {
		return awaitingRail
	}
	return awaitingStripe
}

func (s *Stream) beginStripe(stripe wire.Stripe) {
	r := s.rail(stripe.Rail)
	if left := s.header.Payload - s.sink.Arrived; r == nil || stripe.Len == 0 || stripe.Len > left {
		s.end(wire.Violation("a stripe of %d bytes on rail %d, with %d to come", stripe.Len, stripe.Rail, left))
		return
	}
	s.rails.from, s.rails.left = r, stripe.Len
	s.phase, s.more = awaitingRail, true
}

// prepareRailRead leaves the leftover where it is. Bytes that the sink has no room for go to area.
func (s *Stream) prepareRailRead(t *engine.Transfer, r *read, area []byte, limit int) {
	r.stream, r.staged, r.direct = s, area[:0], 0
	wanted := min(s.rails.left, s.sink.Wants(s.header.Payload))
	if r.aim(t, min(limit, wanted)); r.direct == 0 {
		t.Bufs = append(t.Bufs, area[:min(len(area), wanted)])
	}
	t.Socket, t.Speculative = s.rails.from.socket, !s.more
}

// afterRailRead follows the arrival of n bytes, of which those that are staged have not landed.
func (s *Stream) afterRailRead(staged []byte, n int) {
	s.sink.Fill(staged)
	if s.rails.left -= n; s.rails.left == 0 {
		if s.rails.awaited {
			s.mux.engine.SetLowWater(s.rails.from.socket, railBuffer)
		}
		s.rails.from, s.rails.awaited, s.more = nil, false, true
	}
	if s.phase = s.rails.nextPhase(); s.sink.Wants(s.header.Payload) == 0 {
		s.phase = awaitingPayload
	}
	s.consumeLeftover()
}

// awaitRail has the engine say when the stripe goes on, or the peer hangs up.
func (s *Stream) awaitRail() {
	e, rails := s.mux.engine, s.rails
	if !rails.awaited {
		rails.awaited = true
		e.SetLowWater(rails.from.socket, 1)
	}
	if e.Arm(rails.from.socket, engine.Readable); !s.grace.Running() {
		e.Arm(s.socket, engine.HungUp)
	}
}

// source returns the socket that the next bytes come from.
func (s *Stream) source() *engine.Socket {
	if s.phase == awaitingRail {
		return s.rails.from.socket
	}
	return s.socket
}
