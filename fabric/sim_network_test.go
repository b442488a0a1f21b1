package fabric_test

import (
	"bytes"
	"cmp"
	"fmt"
	"io"
	"math/rand/v2"
	"net/netip"
	"slices"
	"syscall"
	"time"

	"github.com/ringfab/ringfab/op"
)

const simFirstSourcePort = 40000

var errSimReset = fmt.Errorf("%w: %w", op.ErrReset, syscall.ECONNRESET)

// simWeather is how badly the simulated network behaves.
type simWeather struct {
	SocketBuffer int
	ShortPercent int  // of transfers, that move less than they could
	DelayPercent int  // of chances to deliver or report, that are passed over
	CopiesLoans  bool // as loopback does
}

// simNetwork is TCP in memory. Only its random source decides what happens when.
type simNetwork struct {
	simWeather
	random    *rand.Rand
	calm      bool                 // nothing is delayed or cut short
	sockets   []*simSocket         // by descriptor
	sinceData func() time.Duration // of every socket; nil for none
	moves     int                  // grows with everything that happens
	// The middleboxes: where a service's address leads, and what a NAT makes of a source.
	services map[netip.AddrPort]netip.AddrPort
	nat      map[netip.Addr]netip.Addr
	misuse   error // the library's first breach of the engine's contract
}

// simSocket is the kernel's side of one descriptor.
type simSocket struct {
	fd          int
	local, peer netip.AddrPort
	other       *simSocket
	listening   bool
	unaccepted  []*simSocket

	flying      [][]byte // sent but not arrived; a loan's are the lender's own memory
	flyingBytes int
	sent        int
	loans       []simLoan
	arrived     bytes.Buffer
	lowWater    int

	sentFIN, gotFIN bool
	resetDue, reset bool
	closed          bool
}

// simLoan is the memory of a zero-copy send.
type simLoan struct {
	memory, original []byte
	end              int // in the stream
}

func (n *simNetwork) misused(format string, args ...any) {
	if n.misuse == nil {
		n.misuse = fmt.Errorf(format, args...)
	}
}

func (n *simNetwork) delays() bool { return !n.calm && n.random.IntN(100) < n.DelayPercent }

// shorten returns at least one of size bytes, and often so few as to split a header.
func (n *simNetwork) shorten(size int) int {
	if size == 0 || n.calm || n.random.IntN(100) >= n.ShortPercent {
		return size
	}
	if n.random.IntN(3) == 0 {
		size = min(size, 40)
	}
	return 1 + n.random.IntN(size)
}

func (n *simNetwork) newSocket(local, peer netip.AddrPort) *simSocket {
	s := &simSocket{fd: len(n.sockets), local: local, peer: peer}
	n.sockets = append(n.sockets, s)
	return s
}

func (n *simNetwork) connect(dialed netip.AddrPort, source netip.Addr) (*simSocket, error) {
	to, port := cmp.Or(n.services[dialed], dialed), uint16(simFirstSourcePort+len(n.sockets))
	source = cmp.Or(source, to.Addr())
	for _, listener := range n.sockets {
		if listener.listening && !listener.closed && listener.local == to {
			client := n.newSocket(netip.AddrPortFrom(source, port), dialed)
			server := n.newSocket(to, netip.AddrPortFrom(cmp.Or(n.nat[source], source), port))
			client.other, server.other = server, client
			listener.unaccepted = append(listener.unaccepted, server)
			return client, nil
		}
	}
	return nil, op.ErrNoListener
}

// tick gives everything that is under way a chance to arrive.
func (n *simNetwork) tick() {
	for _, s := range n.sockets {
		if s.other != nil && !s.reset && !n.delays() {
			n.carry(s, s.other)
		}
	}
}

func (n *simNetwork) carry(from, to *simSocket) {
	if from.resetDue || (to.closed && from.flyingBytes > 0) {
		from.reset, from.flying, from.flyingBytes = true, nil, 0
		n.moves++
		return
	}
	for left := n.shorten(min(from.flyingBytes, n.SocketBuffer-to.arrived.Len())); left > 0 && !to.reset; {
		step := min(left, len(from.flying[0]))
		to.arrived.Write(from.flying[0][:step])
		if from.flying[0] = from.flying[0][step:]; len(from.flying[0]) == 0 {
			from.flying = from.flying[1:]
		}
		left -= step
		from.flyingBytes -= step
		n.moves++
	}
	if from.sentFIN && from.flyingBytes == 0 && !to.gotFIN && !n.delays() {
		to.gotFIN = true
		n.moves++
	}
}

// abort loses what s has under way. Its peer learns of that later.
func (s *simSocket) abort() {
	s.reset, s.flying, s.flyingBytes = true, nil, 0
	s.other.resetDue = true
}

// forget is abort by a firewall, which tells the peer nothing.
func (s *simSocket) forget() { s.reset, s.flying, s.flyingBytes = true, nil, 0 }

// timeOut does the work of keepalive, on the connections that are half open.
func (n *simNetwork) timeOut() {
	for _, s := range n.sockets {
		if s.other != nil && s.reset {
			s.abort()
		}
	}
}

// connections returns the open sockets of them.
func (n *simNetwork) connections() []*simSocket {
	return slices.DeleteFunc(slices.Clone(n.sockets), func(s *simSocket) bool { return s.other == nil || s.closed })
}

func (n *simNetwork) send(s *simSocket, bufs [][]byte, lend bool) (int, error) {
	if s.sentFIN {
		n.misused("a send after CloseWrite")
	}
	if s.reset {
		return 0, errSimReset
	}
	size := n.shorten(min(simTotal(bufs), max(n.SocketBuffer-s.flyingBytes, 0)))
	for left := size; left > 0; bufs = bufs[1:] {
		p := bufs[0][:min(left, len(bufs[0]))]
		left -= len(p)
		s.sent += len(p)
		if lend {
			s.loans = append(s.loans, simLoan{memory: p, original: bytes.Clone(p), end: s.sent})
		} else {
			p = bytes.Clone(p)
		}
		s.flying = append(s.flying, p)
	}
	s.flyingBytes += size
	return size, nil
}

func (n *simNetwork) receive(s *simSocket, bufs [][]byte) (int, error) {
	size := n.shorten(min(simTotal(bufs), s.arrived.Len()))
	switch {
	case size > 0:
	case s.gotFIN:
		return 0, io.EOF
	case s.reset:
		return 0, errSimReset
	}
	for left := size; left > 0; bufs = bufs[1:] {
		left -= copy(bufs[0], s.arrived.Next(min(left, len(bufs[0]))))
	}
	return size, nil
}

func (s *simSocket) hungUp() bool { return s.gotFIN || s.reset }

func (s *simSocket) mayRelease() bool {
	return len(s.loans) > 0 && s.loans[0].end <= s.sent-s.flyingBytes
}

func (n *simNetwork) release(s *simSocket) {
	if loan := s.loans[0]; !bytes.Equal(loan.memory, loan.original) {
		n.misused("a buffer went back to its owner while the kernel held %d bytes of it", len(loan.memory))
	}
	s.loans = s.loans[1:]
}

func (n *simNetwork) close(s *simSocket) {
	if s.closed {
		n.misused("descriptor %d was closed twice", s.fd)
	}
	s.closed, s.sentFIN = true, true
	if s.arrived.Len() > 0 || len(s.loans) > 0 {
		s.abort()
	}
	for _, waiting := range s.unaccepted {
		waiting.closed = true
		waiting.abort()
	}
}

func simTotal(bufs [][]byte) (size int) {
	for _, p := range bufs {
		size += len(p)
	}
	return size
}
