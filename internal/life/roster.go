package life

import (
	"net/netip"
	"sync/atomic"
	"time"

	"github.com/ringfab/ringfab/internal/list"
	"github.com/ringfab/ringfab/internal/wire"
	"github.com/ringfab/ringfab/op"
)

const indexBits = 24

// MaxPeers is the most entries that a roster can have.
const MaxPeers = 1 << indexBits

var peerSerial atomic.Uint64

// NewPeer returns a value that this process has not used: a serial number above
// an index in a roster.
func NewPeer(index int) op.Peer { return op.Peer(peerSerial.Add(1)<<indexBits | uint64(index)) }

// IndexOf returns the index that a Peer was made for.
func IndexOf(peer op.Peer) int { return int(peer % MaxPeers) }

// RosterConfig describes the endpoint that a Roster serves.
type RosterConfig struct {
	Port           uint16
	Undialable     bool
	MaxPeers       int
	ConnectTimeout time.Duration
	// Evict must Remove an idle entry, whose place is needed.
	Evict func(e *Entry)
}

// State is how a connectionless endpoint stands with one peer.
type State uint8

// The states of an Entry.
const (
	Idle      State = iota
	Dialing         // our request is under way
	Pausing         // between attempts
	Connected       // by either side
)

// Entry is one peer of a connectionless endpoint. Only its roster changes it.
type Entry struct {
	Peer  op.Peer
	Addr  netip.AddrPort
	State State

	Inserted   bool // by the program, not just met
	Undialable bool
	Rendezvous bool // the greetings of its connection have agreed to libfabric's
	PID        uint32
	Deadline   time.Time // of the present run of attempts; zero for none
	Pause      time.Duration

	Evictable list.Node[Entry]
}

// Ruling is what to do with a connectionless peer's request.
type Ruling uint8

// The rulings.
const (
	Reject   Ruling = iota
	Accept          // in place of any connection or attempt that the entry has
	Loopback        // it is our own request: keep both ends
)

// Roster is a connectionless endpoint's address table. It decides which
// connection serves which peer.
type Roster interface {
	// Insert finds or adds an entry, on behalf of the program.
	Insert(addr netip.AddrPort) (*Entry, error)
	// Remove takes an Idle entry out.
	Remove(e *Entry)
	// Lookup and Find return nil for a peer that is not in the table.
	Lookup(peer op.Peer) *Entry
	Find(addr netip.AddrPort) *Entry
	// Count returns how many entries are in a state.
	Count(s State) int

	// Greeting is the private data of our requests.
	Greeting() []byte
	// Rule decides on a request that came from one address to another, and
	// returns the private data of the answer.
	Rule(request *wire.Control, from, to netip.AddrPort) (*Entry, Ruling, []byte)
	// Dialing notes an attempt, and Answered its success.
	Dialing(e *Entry, now time.Time)
	Answered(e *Entry, data []byte) error
	// Failed returns how long to pause before the next attempt, or a final error.
	Failed(e *Entry, cause error, now time.Time) (time.Duration, error)
	// Connected notes a connection, made by either side. Disconnected notes its end, or
	// that the attempts are given up.
	Connected(e *Entry)
	Disconnected(e *Entry)
}
