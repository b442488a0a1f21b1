package stream

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/ringfab/ringfab/internal/engine"
	"github.com/ringfab/ringfab/internal/mem"
	"github.com/ringfab/ringfab/internal/wire"
)

const (
	plenty      = 1 << 30
	peerTimeout = time.Minute
)

// fakeSocket is the kernel's side of a connection.
type fakeSocket struct {
	engine.Socket
	incoming, sent []byte
	readErr        error // follows incoming
	space          int   // for sends
	armed          [engine.HungUp + 1]bool
	health         engine.Health
	checks, sends  int
	unsentLimit    int
	drainsSlowly   bool // what it sends stays unacked until the test says
	discards       bool // what it sends is not kept in sent
	pace           uint32
	holdsBack      bool // it waits for more, before it sends a packet that is not full
	closed         bool
}

func (s *fakeSocket) room() int {
	if s.drainsSlowly {
		return max(s.unsentLimit-s.health.Unacked, 0)
	}
	return s.space
}

func (s *fakeSocket) transfer(t *engine.Transfer) {
	asked := t.Piped
	t.N = min(t.Piped, s.room())
	s.space -= t.N
	for _, p := range t.Bufs {
		asked += len(p)
		if t.Send {
			n := min(len(p), s.room())
			s.space, t.N = s.space-n, t.N+n
			if s.drainsSlowly {
				s.health.Unacked += n
			} else if !s.discards {
				s.sent = append(s.sent, p[:n]...)
			}
		} else {
			n := copy(p, s.incoming)
			s.incoming, t.N = s.incoming[n:], t.N+n
		}
	}
	if t.Send && t.N > 0 {
		s.holdsBack = t.More
	}
	if t.Full, t.Lent = t.N == asked, t.ZeroCopy; t.Send {
		s.sends++
	} else if t.N == 0 {
		t.Err = s.readErr
	}
}

// fakeEngine panics in the methods that it lacks.
type fakeEngine struct {
	engine.Engine
	sockets []*fakeSocket // by descriptor
	runs    int
}

func (e *fakeEngine) Staging() (out, in []byte)                { return make([]byte, 1<<20), make([]byte, 1<<20) }
func (e *fakeEngine) Adopt(fd int) *engine.Socket              { return &e.sockets[fd].Socket }
func (e *fakeEngine) Tune(*engine.Socket, engine.Tuning) error { return nil }
func (e *fakeEngine) ProbeEvery(*engine.Socket, time.Duration) {}
func (e *fakeEngine) Arm(s *engine.Socket, kind engine.Kind)   { e.sockets[s.FD].armed[kind] = true }
func (e *fakeEngine) Unacked(s *engine.Socket) int             { return e.sockets[s.FD].health.Unacked }
func (e *fakeEngine) ExpectBulk(*engine.Socket)                {}
func (e *fakeEngine) SetLowWater(*engine.Socket, int)          {}
func (e *fakeEngine) LimitUnsent(s *engine.Socket, bytes int)  { e.sockets[s.FD].unsentLimit = bytes }
func (e *fakeEngine) Unpace(s *engine.Socket, before uint32)   { e.sockets[s.FD].pace = before }
func (e *fakeEngine) CloseWrite(*engine.Socket)                {}
func (e *fakeEngine) CanLend([]byte) bool                      { return true }
func (e *fakeEngine) Pending() bool                            { return false }
func (e *fakeEngine) CloseSocket(s *engine.Socket)             { s.Owner, e.sockets[s.FD].closed = nil, true }

func (e *fakeEngine) Health(s *engine.Socket) engine.Health {
	e.sockets[s.FD].checks++
	return e.sockets[s.FD].health
}

func (e *fakeEngine) Poll(bool) (events []engine.Event) {
	for _, s := range e.sockets {
		ready := [...]bool{
			engine.Readable: len(s.incoming) > 0 || s.readErr != nil,
			engine.Writable: s.room() > 0,
			engine.HungUp:   s.readErr != nil,
		}
		for kind := range ready {
			if ready[kind] && s.armed[kind] && !s.closed {
				s.armed[kind] = false
				events = append(events, engine.Event{Socket: &s.Socket, Kind: engine.Kind(kind)})
			}
		}
	}
	return events
}

func (e *fakeEngine) Pace(s *engine.Socket, rate uint32) (before uint32) {
	before, e.sockets[s.FD].pace = e.sockets[s.FD].pace, rate
	return before
}

func (e *fakeEngine) Run(transfers []engine.Transfer) []engine.Event {
	e.runs++
	for i := range transfers {
		e.sockets[transfers[i].Socket.FD].transfer(&transfers[i])
	}
	return nil
}

// fakeClock holds one call, which is all that a mux needs.
type fakeClock struct {
	now, due time.Time
	call     func()
}

func (c *fakeClock) Now() time.Time { return c.now }

func (c *fakeClock) After(delay time.Duration, f func()) func() {
	c.due, c.call = c.now.Add(delay), f
	return func() { c.call = nil }
}

func (c *fakeClock) advance(d time.Duration) {
	end := c.now.Add(d)
	for c.call != nil && !c.due.After(end) {
		call := c.call
		c.now, c.call = c.due, nil
		call()
	}
	c.now = end
}

// fakeFramer records what it is told. It is the stream's Handler too.
type fakeFramer struct {
	Handler
	sink    mem.Sink
	payload []byte
	verdict wire.Verdict
	fast    bool
	onPump  func() // for the next one

	offers   int
	probes   int
	got      []string
	sentUpTo uint64
	ends     []End
}

func describe(h *wire.Header, payload []byte) string {
	var tag uint64
	if h.Op == wire.Tag {
		tag = h.Tag
	}
	return fmt.Sprint(h.Op, tag) + ":" + string(payload)
}

func (f *fakeFramer) BeginFrame(h *wire.Header) (wire.Verdict, error) {
	if f.offers++; f.verdict == wire.Proceed {
		f.payload = make([]byte, h.Payload)
		f.sink.Add(f.payload[:h.Payload/3])
		f.sink.Add(f.payload[h.Payload/3:])
	}
	return f.verdict, nil
}

func (f *fakeFramer) EndFrame(h *wire.Header) error {
	f.got = append(f.got, describe(h, f.payload))
	return nil
}

func (f *fakeFramer) RecvFast(h *wire.Header, payload []byte) bool {
	if f.fast {
		f.got = append(f.got, describe(h, payload))
	}
	return f.fast
}

func (f *fakeFramer) Sent(position uint64) { f.sentUpTo = position }
func (f *fakeFramer) RecvRun([]byte) int   { return 0 }
func (f *fakeFramer) SendFaulted(uint64)   {}
func (f *fakeFramer) Released()            {}
func (f *fakeFramer) HangUp(int)           {}
func (f *fakeFramer) CarriesBulk()         {}
func (f *fakeFramer) Probe()               { f.probes++ }
func (f *fakeFramer) Ended(end End)        { f.ends = append(f.ends, end) }

func (f *fakeFramer) Pump() bool {
	if pump := f.onPump; pump != nil {
		f.onPump = nil
		pump()
	}
	return false
}

// rig is a mux among fakes.
type rig struct {
	*Mux
	t      *testing.T
	kernel fakeEngine
	clock  fakeClock
}

func newRig(t *testing.T) *rig {
	r := &rig{t: t}
	r.Mux = NewMux(&r.kernel, new(mem.Pool), Options{Clock: &r.clock, ZeroCopyFrom: 1})
	return r
}

// conn is a started stream, with the fakes on both sides of it.
type conn struct {
	*Stream
	net fakeSocket
	app fakeFramer
}

func (r *rig) connect(swap bool) *conn {
	r.t.Helper()
	c := &conn{net: fakeSocket{Socket: engine.Socket{FD: len(r.kernel.sockets)}, space: plenty}}
	r.kernel.sockets = append(r.kernel.sockets, &c.net)
	var err error
	if c.Stream, err = r.Adopt(Detached{fd: c.net.FD}, engine.Tuning{PeerTimeout: peerTimeout}, &c.app); err != nil {
		r.t.Fatal(err)
	}
	c.Start(&c.app, &c.app.sink, swap)
	r.settle()
	return c
}

// settle makes passes until there is nothing to do.
func (r *rig) settle() {
	r.t.Helper()
	for passes := 0; r.Pass() || r.Pending(); passes++ {
		if passes > 10_000 {
			r.t.Fatal("the mux never rests")
		}
	}
}

func (r *rig) deliver(c *conn, p []byte) {
	r.t.Helper()
	c.net.incoming = append(c.net.incoming, p...)
	r.settle()
}

func (c *conn) queue(s string) { copy(c.Reserve(len(s)), s) }

func pattern(n int) []byte {
	p := make([]byte, n)
	for i := range p {
		p[i] = byte(1 + i%251)
	}
	return p
}

// messages returns frames with payloads of those sizes, and what a framer should get of them.
func messages(swap bool, sizes ...int) (encoded []byte, want []string) {
	for i, size := range sizes {
		h, payload := wire.Header{Op: wire.Tag, Tag: uint64(i + 1), Payload: size}, pattern(size)
		if i%2 == 1 {
			h.Op = wire.Msg // whose header is shorter
		}
		header := make([]byte, h.Size())
		h.Encode(header, uint8(i), swap)
		encoded, want = append(append(encoded, header...), payload...), append(want, describe(&h, payload))
	}
	return encoded, want
}

func (c *conn) received(want []string) bool { return slices.Equal(c.app.got, want) }
