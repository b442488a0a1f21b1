package life

import (
	"fmt"
	"net/netip"
	"sync/atomic"
	"time"

	"github.com/ringfab/ringfab/internal/progress"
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

// Address is where a connectionless endpoint is reached.
type Address struct {
	netip.AddrPort
	Context uint16 // of a scalable endpoint, and otherwise 0
}

func (a Address) String() string {
	if a.Context == 0 {
		return a.AddrPort.String()
	}
	return fmt.Sprintf("context %d of %v", a.Context, a.AddrPort)
}

// RosterConfig describes the endpoint that a Roster serves.
type RosterConfig struct {
	Host           RosterHost
	Clock          progress.Clock
	Addr           Address // that it listens on
	Undialable     bool
	MaxPeers       int
	ConnectTimeout time.Duration
}

// State is how a connectionless endpoint stands with one peer.
type State uint8

// The states of an Entry.
const (
	Idle       State = iota
	Dialing          // our attempt has yet to learn who is there
	Requesting       // it knows, and has asked to be accepted
	Pausing          // between attempts
	Connected        // by either side
	Sharing          // it is an alias, and its primary is Connected
	States           // their number
)

// Roster is a connectionless endpoint's address table. It decides who a peer is, and
// which connection serves it.
type Roster interface {
	// Insert finds or adds an entry, on behalf of the program.
	Insert(addr Address) (Entry, error)
	// Lookup and Find return nil for a peer that is not in the table.
	Lookup(peer op.Peer) Entry
	Find(addr netip.AddrPort) Entry
	All(yield func(Entry) bool)
	// Idle reports whether every entry is.
	Idle() bool

	// Requested answers a request, now or soon. Lapsed says that it no longer can be.
	Requested(r Request, hello Hello)
	Lapsed(r Request)

	// Drain lets no more connections be made. Shutdown refuses newcomers, and ends each
	// connection in order.
	Drain()
	Shutdown()
	// Stop aborts every connection and attempt.
	Stop(cause error)
}

// Entry is the life of one peer. Where two turn out to be one endpoint, the later is an
// alias, and the earlier its primary, which has the connection for both.
type Entry interface {
	Peer() op.Peer
	Addr() Address
	State() State
	// Primary returns the entry's own Peer unless it is an alias.
	Primary() op.Peer
	// Credential returns the last that the peer has shown, or nil. All of them are the Same.
	Credential() *Credential
	// Rendezvous reports whether the greetings of its connection have agreed to libfabric's.
	Rendezvous() bool

	// Connect begins the attempts to reach an Idle peer. After an error it is still Idle.
	Connect() error
	// Greeting returns the data of its attempt's first request, which comes from a port.
	Greeting(sourcePort uint16) []byte
	// Introduced takes the data of its attempt's Introduction. It returns that of the second
	// request, or nil if it has aborted the attempt.
	Introduced(data []byte) []byte
	// Answered takes the data of its attempt's Response, and returns whose connection that is.
	Answered(data []byte) (Entry, error)
	// Established follows that, or an Accept.
	Established(c Connection)
	// Ended takes the end of an attempt or of a connection.
	Ended(c Connection, cause error)
	// Remove aborts what it has, and takes it out of the table.
	Remove(cause error)
}

// RosterHost does the I/O for a Roster, and keeps the operations that name its entries.
type RosterHost interface {
	// Dial makes an attempt. The source and the deadline may be zero.
	Dial(e Entry, source netip.AddrPort, deadline time.Time) (Connection, error)
	Accept(e Entry, r Request, greeting []byte) error
	// AcceptLoopback takes the request of our own attempt, and keeps that end itself.
	AcceptLoopback(e Entry, r Request, greeting []byte)

	// Waiting reports what waits for the entry's next connection.
	Waiting(e Entry) (sends, recvs bool)
	// Connected and Lost come for a primary, and then for each of its aliases.
	Connected(e Entry, c Connection)
	Lost(e Entry, c Connection, cause error)
	// Failed says that the attempts are given up.
	Failed(e Entry, cause error)
	// Renamed says that the entry's Primary has changed.
	Renamed(e Entry)
	// Removed follows Remove, or an eviction.
	Removed(e Entry, cause error)
}

// Connection is a connection, or an attempt at one, as a Roster sees it.
type Connection interface {
	// Source returns our address on it, which is zero until TCP has connected.
	Source() netip.Addr
	// Credential returns the peer's, once that has answered. It is nil without TLS.
	Credential() *Credential
	Shutdown()
	// Parted reports whether a shutdown has left nothing to do but to close.
	Parted() bool
	Abort(cause error)
	// Probe has the peer's host answer, and returns a function that tells whether it has.
	Probe() (answered func() bool)
}

// Request is a client that waits for a Roster's answer.
type Request interface {
	// Introduce answers with an Introduction. The client's next request is a new Hello.
	Introduce(data []byte)
	// Refuse answers with a Nack. The cause is nil if nothing is amiss.
	Refuse(reason wire.Reason, data []byte, cause error)
}

// Hello is what a client has said.
type Hello struct {
	Data []byte
	Swap bool
	// AsksWho says that it wants an Introduction, and Introduced that it has had one.
	AsksWho, Introduced bool
	From, To            netip.AddrPort
	// Credential is nil without TLS. Vouched says that it has the name which a dial to From would ask for.
	Credential *Credential
	Vouched    bool
}
