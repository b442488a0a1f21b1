package engine_test

import (
	"errors"
	"io"
	"math/rand/v2"
	"net"
	"net/netip"
	"slices"
	"testing"
	"time"

	"github.com/ringfab/ringfab/internal/engine"
	"github.com/ringfab/ringfab/internal/testenv"
)

// patience only turns a hang into a failure. No test depends on being fast.
const patience = time.Minute

// smallBuffer makes a socket easy to fill.
const smallBuffer = 32 << 10

var anyPort = netip.MustParseAddrPort("127.0.0.1:0")

type opener func(engine.Options) (engine.Engine, error)

var engines = []struct {
	name string
	open opener
}{{"io_uring", engine.NewURing}, {"epoll", engine.NewEpoll}}

// eachEngine runs a test on both engines, and checks it for leaks.
func eachEngine(t *testing.T, test func(t *testing.T, r *rig)) {
	t.Helper()
	for _, e := range engines {
		t.Run(e.name, func(t *testing.T) {
			testenv.CheckLeaks(t)
			test(t, newRig(t, e.open))
		})
	}
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantErr(t *testing.T, err error, wanted ...error) {
	t.Helper()
	for _, want := range wanted {
		if !errors.Is(err, want) {
			t.Fatalf("got error %v, want one that is %q", err, want)
		}
	}
}

func eventually(t *testing.T, what string, happened func() bool) {
	t.Helper()
	for deadline := time.Now().Add(patience); !happened(); time.Sleep(100 * time.Microsecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting until %s", what)
		}
	}
}

func pattern(n int) []byte {
	p := make([]byte, n)
	_, _ = rand.NewChaCha8([32]byte{}).Read(p)
	return p
}

// peer is the far end of a connection, in package net.
type peer struct {
	*net.TCPConn
	t *testing.T
}

func newPeer(t *testing.T, conn *net.TCPConn) peer {
	t.Cleanup(func() { conn.Close() })
	check(t, conn.SetDeadline(time.Now().Add(patience)))
	return peer{conn, t}
}

func dialPeer(t *testing.T, addr netip.AddrPort) peer {
	t.Helper()
	conn, err := net.DialTCP("tcp", nil, net.TCPAddrFromAddrPort(addr))
	check(t, err)
	return newPeer(t, conn)
}

func (p peer) write(s string) {
	p.t.Helper()
	_, err := p.Write([]byte(s))
	check(p.t, err)
}

func (p peer) expect(want []byte) {
	p.t.Helper()
	got := make([]byte, len(want))
	_, err := io.ReadFull(p, got)
	if check(p.t, err); !slices.Equal(got, want) {
		p.t.Fatalf("the peer got other bytes than the %d that were sent", len(want))
	}
}

func (p peer) expectEOF() {
	p.t.Helper()
	_, err := p.Read(make([]byte, 1))
	wantErr(p.t, err, io.EOF)
}

func (p peer) reset() {
	check(p.t, p.SetLinger(0))
	check(p.t, p.Close())
}

// rig is an engine, with the events that a test has not yet claimed. One that is
// left at the end was never asked for, and fails the test.
type rig struct {
	engine.Engine
	t      *testing.T
	events []engine.Event
}

func newRig(t *testing.T, open opener) *rig {
	e, err := open(engine.Options{})
	check(t, err)
	r := &rig{Engine: e, t: t}
	t.Cleanup(func() {
		defer func() { check(t, e.Close()) }()
		if !t.Failed() && !t.Skipped() {
			r.expectQuiet()
		}
	})
	return r
}

// owner is never called: an engine leaves that to whoever takes its events.
type owner struct{}

func (owner) Handle(engine.Event) { panic("the engine has called an owner") }

// own closes s at the end, unless the test has given it up.
func (r *rig) own(s *engine.Socket, err error) *engine.Socket {
	r.t.Helper()
	check(r.t, err)
	s.Owner = owner{}
	r.t.Cleanup(func() {
		if s.Owner != nil {
			r.CloseSocket(s)
		}
	})
	return s
}

func (r *rig) poll() { r.events = append(r.events, r.Poll(true)...) }

func (r *rig) run(transfers ...engine.Transfer) []engine.Transfer {
	r.events = append(r.events, r.Run(transfers)...)
	return transfers
}

func (r *rig) pass() {
	r.poll()
	r.run()
}

// claim takes the oldest event of a socket and kind, if there is one.
func (r *rig) claim(s *engine.Socket, kind engine.Kind) (engine.Event, bool) {
	for i, e := range r.events {
		if e.Socket == s && e.Kind == kind {
			r.events = slices.Delete(r.events, i, i+1)
			return e, true
		}
	}
	return engine.Event{}, false
}

func (r *rig) await(s *engine.Socket, kind engine.Kind) (e engine.Event) {
	r.t.Helper()
	eventually(r.t, "the event comes", func() (found bool) {
		r.pass()
		e, found = r.claim(s, kind)
		return found
	})
	return e
}

// ask arms s, and waits for an event with no error.
func (r *rig) ask(s *engine.Socket, kind engine.Kind) engine.Event {
	r.t.Helper()
	if kind == engine.Accepted {
		r.Accept(s, 1)
	} else {
		r.Arm(s, kind)
	}
	e := r.await(s, kind)
	check(r.t, e.Err)
	return e
}

func (r *rig) expectQuiet() {
	r.t.Helper()
	for range 3 {
		r.pass()
	}
	if len(r.events) > 0 {
		r.t.Fatalf("got the events %+v, want none", r.events)
	}
}

func (r *rig) listen() (*engine.Socket, netip.AddrPort) {
	r.t.Helper()
	ln := r.own(r.Listen(anyPort, engine.Tuning{SendBuffer: smallBuffer}))
	addr, _ := r.Addrs(ln)
	return ln, addr
}

// accept returns a descriptor that no engine has adopted.
func (r *rig) accept() (fd int, p peer) {
	r.t.Helper()
	ln, addr := r.listen()
	defer r.CloseSocket(ln)
	p = dialPeer(r.t, addr)
	return r.ask(ln, engine.Accepted).FD, p
}

func (r *rig) connect() (*engine.Socket, peer) {
	r.t.Helper()
	fd, p := r.accept()
	s := r.own(r.Adopt(fd), nil)
	check(r.t, r.Tune(s, engine.Tuning{}))
	return s, p
}

func (r *rig) send(s *engine.Socket, bufs ...[]byte) engine.Transfer {
	return r.run(engine.Transfer{Socket: s, Bufs: bufs, Send: true})[0]
}

func (r *rig) recv(s *engine.Socket, bufs ...[]byte) engine.Transfer {
	return r.run(engine.Transfer{Socket: s, Bufs: bufs})[0]
}

// deliver returns once the peer's bytes lie in s, and leaves the engine unaware of them.
func (r *rig) deliver(p peer, s *engine.Socket, text string) {
	r.t.Helper()
	want := r.Health(s).Unread + len(text)
	p.write(text)
	eventually(r.t, "the bytes arrive", func() bool { return r.Health(s).Unread == want })
}

// expectText reads until a receive would block, which leaves s known not to be ready.
func (r *rig) expectText(s *engine.Socket, want string) {
	r.t.Helper()
	buf := make([]byte, len(want)+1)
	wantResult(r.t, r.recv(s, buf), len(want), false)
	if got := string(buf[:len(want)]); got != want {
		r.t.Fatalf("received %q, want %q", got, want)
	}
	wantResult(r.t, r.recv(s, buf), 0, false)
}

// fill sends until s takes no more, and returns what it took.
func (r *rig) fill(s *engine.Socket) []byte {
	r.t.Helper()
	data := pattern(1 << 20)
	for sent := 0; ; {
		got := r.send(s, data[sent:])
		if check(r.t, got.Err); got.Full {
			r.t.Fatalf("a small socket took all of %d bytes", len(data))
		}
		if sent += got.N; got.N == 0 {
			return data[:sent]
		}
	}
}

// spinOn reads s on the chance, for so long that an engine may treat it specially.
func (r *rig) spinOn(s *engine.Socket) {
	r.t.Helper()
	bufs := [][]byte{make([]byte, 8)}
	for range 300 {
		wantResult(r.t, r.run(engine.Transfer{Socket: s, Bufs: bufs, Speculative: true})[0], 0, false)
	}
}

func wantResult(t *testing.T, got engine.Transfer, n int, full bool) {
	t.Helper()
	if got.N != n || got.Full != full || got.Err != nil || got.Lent {
		t.Fatalf("got N %d, Full %t, Lent %t and error %v, want N %d and Full %t", got.N, got.Full, got.Lent, got.Err, n, full)
	}
}
