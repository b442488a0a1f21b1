// Package life declares how package fabric and package cm talk about the life
// of connections. It keeps these interfaces out of the public API.
package life

import (
	"time"

	"github.com/ringfab/ringfab/internal/wire"
	"github.com/ringfab/ringfab/op"
)

const (
	// MinWindow is the least credit that an end may grant.
	MinWindow = 16 << 10
	// MinHeartbeat is the least silence that an end may hold its peer to.
	MinHeartbeat = 100 * time.Millisecond
)

// CapFeatures are the features that programs know of, as cm.Caps.
const CapFeatures = wire.FeatureExtended | wire.FeatureTagged | wire.FeatureAtomics

// Host does the I/O for one connection's Machine.
type Host interface {
	SendControl(c *wire.Control)
	// Introduced takes an Introduction's data. It returns that of the second request, or
	// nil if it has aborted.
	Introduced(data []byte) []byte
	// Answered takes the data of a Response. An error ends the attempt.
	Answered(data []byte) error
	// Start lets frames flow on the agreed terms.
	Start(terms *wire.Control)
	// Notify sends a Confirm, a Drain, a Goodbye or a Farewell.
	Notify(frame wire.Op)
	// Established says that the program may count the connection as made.
	Established()
	// StopSends obeys the peer's Drain, and Drained says that the peer has obeyed ours.
	StopSends()
	Drained()
	// ShuttingDown says that it may post no more, since either side has begun a shutdown.
	ShuttingDown()
	// Settled reports whether all of the program's operations are done.
	Settled() bool
	CloseWrite()
	// SetTimer asks for Expired after a delay, in place of any earlier request.
	// A delay that is not positive asks for nothing.
	SetTimer(delay time.Duration)
	// Abort closes the socket, and then calls Aborted.
	Abort(cause error)
}

// Machine is the state of one connection. Its methods are the things that can
// happen to it.
type Machine interface {
	// Dial begins as a client, which may ask for an Introduction. Connected and Answered follow.
	Dial(introduce bool)
	// Connected sends the request, with its private data and the context that it is for.
	Connected(data []byte, context uint16)
	Answered(c *wire.Control)
	// Accept begins as a server.
	Accept(request *wire.Control, data []byte)

	Confirm() error
	// Drain asks the peer to send no more, once the connection is made. It reports
	// false if the peer cannot be asked.
	Drain() bool
	Shutdown()
	// Parted reports whether a shutdown has left nothing to do but to close.
	Parted() bool
	// Notified takes what the peer's Notify sent. An error is the peer's fault.
	Notified(frame wire.Op) error
	// Progressed follows whatever may have made the host Settled.
	Progressed()
	Expired()
	// Ended takes why the socket closed, and returns why the connection ended.
	Ended(cause error, cutShort bool) error
	// Aborted is Ended for a socket that this end has closed.
	Aborted(cause error)
}

// Orderly reports whether a connection's end was a shutdown. It does not look inside
// the cause, which may wrap an error of the program's.
func Orderly(cause error) bool { return cause == op.ErrShutdown } //nolint:errorlint // as above

// Policy is a checked cm.Options, with its defaults filled in.
type Policy interface {
	// NewMachine takes what this end grants its peer.
	NewMachine(h Host, window int, announcements uint32) Machine
	// Screen returns the Nack for a request that cannot be served, or nil.
	Screen(request *wire.Control) *wire.Control
	// Nack returns the rejection of a request.
	Nack(request *wire.Control, reason wire.Reason, data []byte) *wire.Control
	// Extended reports whether this end offers the extensions.
	Extended() bool
	// Agree returns the features that accepting a request would give.
	Agree(request *wire.Control) wire.Features
	// CheckData refuses private data that is too long for a request, or with
	// request nil for any peer.
	CheckData(request *wire.Control, data []byte) error
	ConnectTimeout() time.Duration
	PeerTimeout() time.Duration
	Heartbeat() time.Duration
}
