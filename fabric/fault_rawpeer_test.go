package fabric_test

import (
	"bytes"
	"errors"
	"io"
	"net"
	"net/netip"
	"os"
	"runtime"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/ringfab/ringfab/fabric"
	"github.com/ringfab/ringfab/internal/testenv"
	"github.com/ringfab/ringfab/internal/wire"
	"github.com/ringfab/ringfab/mr"
	"github.com/ringfab/ringfab/op"
)

const (
	rawExtended = wire.FeatureExtended | wire.FeatureTagged | wire.FeatureAtomics
	rawStock    = wire.Features(0)

	// A raw peer's connection has small socket buffers, so a frame of stallSize
	// stays half sent until the peer reads it.
	rawSocketBuffer = 128 << 10
	stallSize       = 2 << 20
	// rawWindow is the credit that a raw peer grants. A message of announcedSize
	// is too large for it, and goes by rendezvous.
	rawWindow     = 5 << 20
	announcedSize = 3 << 20
)

// rawRemote is a range in a raw peer, which checks no keys.
var rawRemote = mr.Remote{Len: 1 << 40, Key: 7}

// rawPeer speaks the wire protocol by hand, so it can stop or stray at any byte.
type rawPeer struct {
	t       testing.TB
	conn    *net.TCPConn
	written uint64
}

func newRawPeer(t testing.TB, conn net.Conn) *rawPeer {
	p := &rawPeer{t: t, conn: conn.(*net.TCPConn)}
	t.Cleanup(p.reset)
	check(t, conn.SetDeadline(time.Now().Add(patience)))
	return p
}

// rawDial binds first, since tests know a connection by its port, and connect alone may share one.
func rawDial(t testing.TB, addr netip.AddrPort) *rawPeer {
	dialer := net.Dialer{LocalAddr: &net.TCPAddr{}, KeepAlive: -1, Control: func(_, _ string, c syscall.RawConn) error {
		return c.Control(func(fd uintptr) {
			check(t, unix.SetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_RCVBUF, rawSocketBuffer))
		})
	}}
	return newRawPeer(t, must(dialer.Dial("tcp", addr.String())))
}

func rawListen(t testing.TB) (ln *net.TCPListener, addr netip.AddrPort) {
	ln = must(net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)}))
	t.Cleanup(func() { ln.Close() })
	check(t, ln.SetDeadline(time.Now().Add(patience)))
	return ln, netip.MustParseAddrPort(ln.Addr().String())
}

func rawRequest(features wire.Features) []byte {
	return (&wire.Control{Type: wire.Request, Features: features, Window: rawWindow}).Append(nil)
}

// connectRaw gives e a new endpoint, whose peer is raw.
func connectRaw(t testing.TB, e *end, features wire.Features) *rawPeer {
	t.Helper()
	ln := must(e.domain.Listen("127.0.0.1:0", fabric.ListenConfig{}))
	defer ln.Close()
	p := rawDial(t, ln.Addr())
	p.write(rawRequest(features))
	config := e.config
	config.Conn.SendBuffer = rawSocketBuffer
	e.Endpoint = must(ln.Accept(bounded(t), config))
	p.expectControl(wire.Response)
	return p
}

func rawFrame(h wire.Header, payload []byte) []byte {
	b := make([]byte, h.Size())
	h.Encode(b, 0, false)
	return append(b, payload...)
}

func rawRanges(remote mr.Remote, n int) []wire.IOV {
	return []wire.IOV{{Addr: remote.Addr, Len: uint64(n), Key: remote.Key}}
}

func (p *rawPeer) write(b []byte) {
	p.t.Helper()
	_, err := p.conn.Write(b)
	check(p.t, err)
	p.written += uint64(len(b))
}

// send writes a header, and as much of its payload as is given.
func (p *rawPeer) send(h wire.Header, payload []byte) {
	p.t.Helper()
	p.write(rawFrame(h, payload))
}

func (p *rawPeer) read(n int) []byte {
	p.t.Helper()
	b := make([]byte, n)
	_, err := io.ReadFull(p.conn, b)
	check(p.t, err)
	return b
}

func (p *rawPeer) expectControl(want wire.ControlType) (c wire.Control) {
	p.t.Helper()
	b := p.read(wire.ControlSize)
	must(c.Decode(append(b, p.read(int(b[2])<<8|int(b[3]))...)))
	if c.Type != want {
		p.t.Fatalf("got a handshake message of type %d, want %d", c.Type, want)
	}
	return c
}

// expect reads the next header, passing over credit.
func (p *rawPeer) expect(want wire.Op) (h wire.Header) {
	p.t.Helper()
	for h.Op = wire.Credit; h.Op == wire.Credit; {
		b := p.read(wire.MinHeader)
		must(h.Decode(append(b, p.read(int(b[6])-wire.MinHeader)...), false))
	}
	if h.Op != want {
		p.t.Fatalf("got a frame of op %d, want %d", h.Op, want)
	}
	return h
}

// flush returns once the library has handled every frame so far.
func (p *rawPeer) flush() {
	p.t.Helper()
	p.send(wire.Header{Op: wire.Write, Flags: wire.FlagAck}, nil)
	p.expect(wire.Ack)
}

// awaitArrived returns the library's socket, once every byte so far has reached it.
func (p *rawPeer) awaitArrived() (fd int) {
	p.t.Helper()
	fd = socketTo(p.t, p.conn.LocalAddr().String())
	eventually(p.t, "every byte has arrived", func() bool {
		return must(unix.GetsockoptTCPInfo(fd, unix.IPPROTO_TCP, unix.TCP_INFO)).Bytes_received >= p.written
	})
	return fd
}

// awaitTaken is flush for the middle of a frame.
func (p *rawPeer) awaitTaken(by *fabric.Domain) {
	p.t.Helper()
	fd := p.awaitArrived()
	eventually(p.t, "the library has read every byte", func() bool { return must(unix.IoctlGetInt(fd, unix.SIOCINQ)) == 0 })
	by.Stats() // waits for the pass that read them
}

// expectHangUp discards what comes until the library closes the connection.
func (p *rawPeer) expectHangUp() {
	p.t.Helper()
	if _, err := io.Copy(io.Discard, p.conn); errors.Is(err, os.ErrDeadlineExceeded) {
		p.t.Fatal("the library kept the connection open")
	}
}

func (p *rawPeer) hangUp() { p.conn.Close() }

func (p *rawPeer) reset() {
	_ = p.conn.SetLinger(0) // it fails only if the connection is closed already
	p.conn.Close()
}

// rawDeaths are the two ways in which the kernel ends a dead process's connection.
var rawDeaths = map[string]func(*rawPeer){"FIN": (*rawPeer).hangUp, "RST": (*rawPeer).reset}

// socketTo finds this process's descriptor that is connected to an IPv4 address.
func socketTo(t testing.TB, peer string) int {
	t.Helper()
	for _, description := range testenv.Descriptors(t) {
		number, _, _ := strings.Cut(description, " ")
		fd := must(strconv.Atoi(number))
		name, _ := unix.Getpeername(fd)
		if a, ok := name.(*unix.SockaddrInet4); ok && netip.AddrPortFrom(netip.AddrFrom4(a.Addr), uint16(a.Port)).String() == peer {
			return fd
		}
	}
	t.Fatalf("no socket is connected to %s", peer)
	return -1
}

// loopedPair connects two endpoints of one domain.
func loopedPair(t testing.TB, d *fabric.Domain, config fabric.EndpointConfig) (client, server *fabric.Endpoint) {
	t.Helper()
	a, b := &end{domain: d, config: config}, &end{domain: d, config: config}
	connectEnds(t, a, b)
	return a.Endpoint, b.Endpoint
}

// mustCarry checks that a message gets through.
func mustCarry(t testing.TB, from, to *fabric.Endpoint) {
	t.Helper()
	ctx, sent, got := bounded(t), []byte("still here"), make([]byte, 32)
	check(t, from.Send(ctx, sent))
	n, err := to.Recv(ctx, got)
	if check(t, err); !bytes.Equal(got[:n], sent) {
		t.Fatalf("received %q, want %q", got[:n], sent)
	}
}

// newBystander returns a check that another connection of d still works.
func newBystander(t testing.TB, d *fabric.Domain) func(testing.TB) {
	client, server := loopedPair(t, d, fabric.EndpointConfig{})
	return func(t testing.TB) {
		t.Helper()
		mustCarry(t, client, server)
	}
}

// wantPeerGone checks for the final error of a peer that died.
func wantPeerGone(t testing.TB, err error) {
	t.Helper()
	if !errors.Is(err, op.ErrReset) || errors.Is(err, op.ErrQueueFull) {
		t.Fatalf("got error %v, want %q", err, op.ErrReset)
	}
}

func liveHeap() int {
	var stats runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return int(stats.HeapAlloc)
}

// limitHeap returns a check that the heap has grown by at most so many bytes.
func limitHeap(t testing.TB, most int) func() {
	before := liveHeap()
	return func() {
		t.Helper()
		if grown := liveHeap() - before; grown > most {
			t.Fatalf("the heap grew by %d bytes, want at most %d", grown, most)
		}
	}
}

// shortOr picks the size of a heavy test.
func shortOr(short, full int) int {
	if testing.Short() {
		return short
	}
	return full
}
