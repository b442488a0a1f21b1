// Package engine is how streams reach the kernel: one interface, over io_uring
// or over epoll.
//
// Data moves only inside Run, so the kernel never holds a buffer between calls.
// That is what makes cancelling an operation or closing a region immediate. The
// one exception is a zero-copy send, which says so.
//
// No request waits in the ring either. The kernel completes one on the thread that
// submitted it, and Go may have lent that thread to an fsync by then.
//
// Files are apart from all this. Their device waits on threads of its own, with the library's buffers.
package engine

import (
	"cmp"
	"net/netip"
	"os"
	"time"

	"github.com/ringfab/ringfab/internal/disk"
)

// Engine moves bytes and reports readiness. Calls must not overlap, except
// that Sleep and YieldToNetpoller run beside any other but Close.
type Engine interface {
	Sockets
	Files

	// Arm asks for one Event of a kind: Readable, Writable, HungUp or Connected.
	Arm(s *Socket, kind Kind)
	// Accept asks for one batch of Accepted events, at most room of them, in place
	// of any earlier request. With no room it asks for none.
	Accept(listener *Socket, room int)
	// Poll asks the kernel what has become ready. Unless the caller is idle, it
	// does nothing if it has just asked. The result is valid until the next Poll or Run.
	Poll(idle bool) []Event
	// Run tries each transfer once, without blocking, and returns what else is
	// known to have happened. The result is valid as Poll's is.
	Run(transfers []Transfer) []Event
	// Pending reports whether Run has work even with no transfers.
	Pending() bool

	// PrepareSleep precedes Sleep, which returns once Poll has events, after a
	// Wake, or for no reason.
	PrepareSleep()
	Sleep()
	Wake()
	// YieldToNetpoller lets the goroutines run whose sockets or timers are ready,
	// which runtime.Gosched does not.
	YieldToNetpoller()

	// Staging returns the memory for outgoing and incoming bytes.
	Staging() (out, in []byte)
	// RecordStaging returns RecordStagingSize more of it, for ciphertext.
	RecordStaging() []byte
	// Pin registers memory with the kernel, if it can, until unpin is called.
	Pin(p []byte) (unpin func())
	// CanLend reports whether p can be sent without a copy.
	CanLend(p []byte) bool

	Features() []Feature
	Syscalls() uint64
	// Close frees the engine, after all of its sockets are closed.
	Close() error
}

// Sockets makes and ends sockets. Errors wrap the sentinels of package op.
type Sockets interface {
	// Dial starts to connect, once t.Control has returned on a goroutine of its own.
	// A Connected event follows. The source may be zero.
	Dial(peer, source netip.AddrPort, t Tuning) (*Socket, error)
	// Listen runs t.Control itself. So that it can do without the domain's lock, it may
	// overlap any call, and works after Close too.
	Listen(addr netip.AddrPort, t Tuning) (*Socket, error)
	// ListenFile takes a copy of a listening socket's descriptor, and File gives one of any socket's.
	ListenFile(f *os.File) (*Socket, error)
	File(s *Socket) (*os.File, error)
	// Adopt takes an accepted or a detached descriptor.
	Adopt(fd int) *Socket
	// Discard closes such a descriptor instead. It works after Close too.
	Discard(fd int)
	// Detach gives up a socket, and returns its descriptor for another Adopt.
	Detach(s *Socket) (fd int)
	Tune(s *Socket, t Tuning) error
	// ProbeEvery bounds how far TCP backs off when the peer does not answer.
	ProbeEvery(s *Socket, interval time.Duration)
	// SetLowWater makes the socket Readable only from so many bytes. Up to that, as far as the system
	// allows, the kernel also makes room for them, and acknowledges them without waiting for a read.
	SetLowWater(s *Socket, bytes int)
	// ExpectBulk readies a connected socket for large transfers.
	ExpectBulk(s *Socket)
	// LimitUnsent makes the socket full once so many bytes wait to leave it.
	LimitUnsent(s *Socket, bytes int)
	// Pace has TCP send at most so many bytes a second, and returns the limit that held before.
	// It raises none that the program has set. Unpace takes that result.
	Pace(s *Socket, rate uint32) (before uint32)
	Unpace(s *Socket, before uint32)

	// Unacked is the quick way to that part of Health.
	Unacked(s *Socket) int
	Addrs(s *Socket) (local, peer netip.AddrPort)
	Health(s *Socket) Health
	CloseWrite(s *Socket)
	// CloseSocket ends s. If zero-copy sends are outstanding it resets the
	// connection, and their Released events follow. No others do.
	CloseSocket(s *Socket)
}

// Files is the way to the program's files.
type Files interface {
	// Inspect may overlap any call, since it is made without the domain's lock.
	Inspect(f *os.File) (*disk.File, error)
	// OpenDevice returns one that must be closed before the engine.
	OpenDevice() (disk.Device, error)
}

// Socket is an engine's handle on one descriptor.
type Socket struct {
	FD    int
	Owner Owner // nil once the socket is closed or detached
	// Secured is for the layer above, which has TLS on the socket.
	Secured bool
	// Custom says that the program may have set options on it, or on its listener. It must follow the descriptor.
	Custom bool

	armed   kinds // that its owner has asked for
	ready   kinds // as far as is known
	watched bool  // it is in the epoll set
	shared  bool  // File or ListenFile has made a copy of it
	room    uint8 // for clients, in a listener's next batch

	lent     int // zero-copy sends not yet released
	lenderID uint32

	spins      uint32 // speculative receives since it was last armed
	registered bool   // in the ring's file table
	file       uint32
}

// Owner handles a socket's events.
type Owner interface{ Handle(Event) }

// Kind is what an Event reports.
type Kind uint8

// The kinds of event. Readiness may be spurious.
const (
	Readable Kind = iota
	Writable
	HungUp    // the peer has closed, or the connection has failed
	Connected // or Err
	Accepted  // FD, or Err
	Released  // a zero-copy send is over: the oldest, or one that moved nothing
	Failed    // of no socket: the engine can do no more, because of Err
)

// kinds is a set of them.
type kinds uint8

func (set kinds) has(k Kind) bool      { return set&(1<<k) != 0 }
func (set kinds) without(k Kind) kinds { return set &^ (1 << k) }
func (set kinds) with(k Kind) kinds    { return set | 1<<k }

// Event is news about a socket.
type Event struct {
	Socket *Socket
	Kind   Kind
	Copied bool // Released: the kernel copied after all
	FD     int
	Err    error
}

// Transfer is one attempt to send or receive. An engine may attempt only a
// prefix of Bufs.
type Transfer struct {
	Socket      *Socket
	Bufs        [][]byte // none is empty
	Send        bool
	Speculative bool // a receive for which there may well be nothing
	ZeroCopy    bool // of the one buffer, which CanLend allows
	More        bool // the next send follows at once, and may share a packet with this one
	Pipe        int32
	Piped       int // bytes to send from that pipe, in place of Bufs

	N    int   // bytes moved
	Full bool  // all that was attempted moved, so more might
	Lent bool  // a Released event follows
	Err  error // io.EOF at the end of the stream; nil if it would block

	staged bool // it touches only staging memory
}

// Tuning holds socket options. A zero field leaves the system's default.
type Tuning struct {
	SendBuffer, RecvBuffer int32
	SYNRetries             int
	PeerTimeout            time.Duration
	// Control is for Dial and Listen. Tune passes it over.
	Control Hook
}

// Health is TCP's view of a connection.
type Health struct {
	Unread     int           // bytes that have arrived and wait to be read
	Unacked    int           // bytes that wait for the peer's host
	Err        error         // why it failed, if no transfer has said so yet
	HungUp     bool          // the peer's FIN has arrived
	Unanswered time.Duration // how long the peer's host has been silent, if retries go unanswered

	SinceData   time.Duration // since the peer's last byte arrived
	RTT, MinRTT time.Duration
	Retransmits int // segments, ever
}

// Add makes h describe one more socket to the same peer. The RTTs stay the first one's.
func (h *Health) Add(other Health) {
	h.Unread += other.Unread
	h.Unacked += other.Unacked
	h.Retransmits += other.Retransmits
	h.Err = cmp.Or(h.Err, other.Err)
	h.Unanswered, h.SinceData = max(h.Unanswered, other.Unanswered), min(h.SinceData, other.SinceData)
}

// Feature is something optional that the system has or lacks.
type Feature struct {
	Name    string
	Present bool
	Remedy  string
}

// Options configure an engine.
type Options struct {
	BusyPoll time.Duration
}

const (
	// MaxBatch is the most transfers in one Run.
	MaxBatch = 128
	// MaxBufs is the most buffers in one Transfer.
	MaxBufs = 64
	// RecordStagingSize is what the other staging memory leaves of a huge page.
	RecordStagingSize = 512 << 10
)
