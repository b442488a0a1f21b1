package xfer

import (
	"github.com/ringfab/ringfab/internal/wire"
	"github.com/ringfab/ringfab/op"
)

// CopyLimit is the largest payload that is copied beside its header. A larger
// one leaves from where it is.
const CopyLimit = 8 << 10

// Outlet is a connection's stream of bytes, as a Link uses it. Positions count
// the bytes ever queued.
type Outlet interface {
	// Room reports whether one more frame may be queued.
	Room() bool
	// Reserve queues n bytes, for the caller to fill at once.
	Reserve(n int) []byte
	// TryReserve is Reserve if there is Room, and else returns nil.
	TryReserve(n int) []byte
	// Unreserve takes back the last Reserve.
	Unreserve(n int)
	// Lend queues p itself, and reports whether the kernel will not copy it.
	Lend(p []byte, mayZeroCopy bool) bool
	// Position returns where the last queued byte ends.
	Position() uint64
	// Holds reports whether the kernel holds memory from a zero-copy send that
	// began between two positions.
	Holds(from, to uint64) bool
	// Reclaim ends the use of what was lent between two positions. The unsent
	// part is copied, or if keep is false replaced by zeros. It reports false
	// if that cannot be done.
	Reclaim(from, to uint64, keep bool) bool

	// Wake asks for a Pump, and Resume for another try at a paused frame.
	Wake()
	Resume()
	// End aborts the connection.
	End(cause error)
}

// Verdict is the answer to an incoming frame's header.
type Verdict uint8

// The verdicts.
const (
	Proceed Verdict = iota // the payload goes to the link's Landing
	Yield                  // offer it again in the next pass
	Pause                  // offer it again after Resume
)

// Protocol is one connection's side of messages or of RMA.
type Protocol interface {
	// Start emits o's frame or finishes o. If it must wait, it reports false.
	Start(o *Op) bool
	// Begin and End enclose the arrival of a frame's payload. An error is the
	// peer's fault, and ends the connection.
	Begin(h *wire.Header) (Verdict, error)
	End(h *wire.Header) error
	// Stop follows the end of the connection.
	Stop()
}

// Messenger is the Protocol for messages.
type Messenger interface {
	Protocol
	// SendNow may queue a Local send of a small payload, in place of a Post.
	SendNow(payload []byte, tag uint64, tagged bool) bool
	// Deliver may take a whole Msg or Tag frame, in place of Begin and End.
	Deliver(h *wire.Header, payload []byte) bool
}

// PeersToFill is the fewest peers that can take all of a receive queue's memory.
const PeersToFill = 4

// RecvQueues makes the receive queues of one domain.
type RecvQueues interface {
	New(account *Account, maxHeld int) RecvQueue
}

// RecvQueue matches messages to receives.
type RecvQueue interface {
	// Attach returns the protocol by which a link sends, and feeds this queue.
	// The windows are the credit that we and the peer have granted.
	Attach(l *Link, ourWindow, theirWindow int) Messenger
	Post(o *Op)
	// PostPlain may admit and post one buffer, for one tag from any peer, without an Op.
	PostPlain(buf []byte, id, tag uint64, tagged bool, ledger *Ledger) bool
	// Peek describes the message that o would match.
	Peek(o *Op) (op.Completion, bool)
	// Find returns a pending receive, and Cancel finishes it.
	Find(wanted func(*Op) bool) *Op
	Cancel(o *Op, cause error)
	// Fail cancels all the receives that are wanted.
	Fail(wanted func(*Op) bool, cause error)
	// Held measures the unmatched messages, and Discard drops them.
	Held() (messages, bytes int)
	Discard()
}

// Memory serves the regions of one domain to its peers.
type Memory interface {
	Attach(l *Link) Protocol
	// Revoke ends every use of a key that Regions no longer has.
	Revoke(key uint64)
}

// Regions is a domain's table of keys. Rights are mr.Access values.
type Regions interface {
	// Add grants rights to p, for one peer or for all. It picks the key unless
	// one is given.
	Add(p []byte, rights uint8, to op.Peer, key *uint64, virtual bool) (wire.IOV, error)
	Remove(key uint64)
	Resolve(iov wire.IOV, rights uint8, from op.Peer) ([]byte, wire.Status)
}
