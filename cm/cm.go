// Package cm manages the life of connections: the handshake, private data,
// rejection, orderly shutdown and deadlines, and for connectionless endpoints
// which connection serves which peer.
package cm

import (
	"crypto/tls"
	"fmt"
	"strings"
	"syscall"
	"time"

	"github.com/ringfab/ringfab/internal/life"
	"github.com/ringfab/ringfab/internal/wire"
	"github.com/ringfab/ringfab/op"
)

const (
	// MaxStockData is the most private data that libfabric can take.
	MaxStockData = wire.MaxStockData
	// MaxData is the most private data that can pass between ringfab ends.
	MaxData = wire.MaxData
)

// Caps is a set of capabilities beyond libfabric's connected endpoints. A
// connection has those that both ends offer in the handshake.
type Caps uint32

const (
	// Extended is what any two ringfab ends have: flow control, refusals that
	// spare the connection, long private data, confirmation and a two-sided
	// shutdown. The other capabilities need it.
	Extended = Caps(wire.FeatureExtended)
	// Tagged is tagged messages. Connectionless endpoints always have them.
	Tagged = Caps(wire.FeatureTagged)
	// Atomics is remote atomic operations.
	Atomics = Caps(wire.FeatureAtomics)

	allCaps = Caps(life.CapFeatures)
)

func (c Caps) String() string {
	var names []string
	for i, name := range []string{"extended", "tagged", "atomics"} {
		if c&(1<<i) != 0 {
			names = append(names, name)
		}
	}
	if unknown := c &^ allCaps; unknown != 0 {
		names = append(names, fmt.Sprintf("%#x", uint32(unknown)))
	}
	if names == nil {
		return "none"
	}
	return strings.Join(names, "|")
}

// Options govern a connection. The zero value works.
type Options struct {
	_ [0]func()

	// TLS, if set, secures the connections with TLS 1.3, their lanes and rails too. It means what it
	// does in net/http, and is cloned. A dial without a ServerName expects the dialled host.
	// Its callbacks run on goroutines of their own, and may block and call the library.
	//
	// A listener asks for no certificate unless ClientAuth says so. An RDM is both
	// server and client, and must ask. When accepting, the listener's TLS holds.
	// docs/security.md says what is protected.
	TLS *tls.Config

	// Require fails the handshake with [op.ErrNotOffered] unless the peer
	// offers these capabilities.
	Require Caps
	// Withhold keeps capabilities from the peer. An end that withholds
	// Extended speaks exactly as libfabric does.
	Withhold Caps

	// AwaitConfirm makes a server count as connected only once its client has
	// confirmed. A stock client cannot, and is not waited for.
	AwaitConfirm bool
	// ManualConfirm makes a client confirm when its program calls Confirm,
	// instead of as soon as it is accepted.
	ManualConfirm bool

	// ConnectTimeout bounds the handshake: 30 s by default, none if negative.
	ConnectTimeout time.Duration
	// ShutdownTimeout bounds an orderly shutdown, which then becomes an abort:
	// 30 s by default, none if negative.
	ShutdownTimeout time.Duration
	// PeerTimeout is how soon a host that has vanished without a reset is
	// noticed: 30 s by default, at least 3 s, never if negative. An outage of under
	// half of it ends no connection, or under a third before Linux 6.15. A peer that
	// is merely slow or stopped does not time out. It sets TCP's keepalive; below 5 s
	// that is too coarse, and an idle connection sends a few empty frames a second.
	PeerTimeout time.Duration

	// Heartbeat, if positive, is how long the peer's process may be silent before the
	// connection ends with [op.ErrTimedOut]: at least 100 ms. The peer is asked for
	// heartbeats, so this notices one that is frozen while its host still answers. A peer with
	// ManualProgress must make progress that often. libfabric and release 9e01acb
	// send no heartbeats, and are not held to it.
	Heartbeat time.Duration

	// SendBuffer and RecvBuffer fix the socket's buffer sizes, in bytes. By
	// default the kernel tunes them.
	SendBuffer, RecvBuffer int
	// SYNRetries is how often a client repeats its SYN, at most 127. By
	// default the system's setting holds.
	SYNRetries int

	// Control, if set, can give a socket further options, such as its congestion control
	// or DSCP. As with [net.Dialer.Control], network is "tcp4" or "tcp6". It is called:
	//   - before each connect, a lane's or a rail's too, with the peer's address, on a
	//     goroutine of its own;
	//   - before a listening socket is bound, with its address, and accepted sockets
	//     inherit its options. ListenFile does not call it;
	//   - for an accepted socket, with the client's address, only if it is in the
	//     configuration that Accept was given.
	//
	// Without it, bulk within a host changes from BBR to Reno.
	//
	// It may block and call the library. It must not use c after it returns, or change
	// TCP_NODELAY and keepalive. Its error fails the attempt, which is not repeated,
	// and comes back wrapped together with [op.ErrInvalid].
	Control func(network, address string, c syscall.RawConn) error
}

// RejectedError is the error of a connection that the peer's application
// rejected. It matches [op.ErrRejected].
type RejectedError struct {
	_ struct{}

	Data []byte // the private data of the rejection; the caller's to keep
}

func (e *RejectedError) Error() string { return op.ErrRejected.Error() }

// Unwrap returns [op.ErrRejected].
func (e *RejectedError) Unwrap() error { return op.ErrRejected }
