package xfer

import (
	"github.com/ringfab/ringfab/internal/cq"
	"github.com/ringfab/ringfab/internal/disk"
	"github.com/ringfab/ringfab/internal/wire"
	"github.com/ringfab/ringfab/op"
)

// This file declares what packages msg, rma and mr do for the rest of the library.
// Being internal, it keeps all of that out of their public API.

// Protocol is one lane's side of messages or of RMA.
type Protocol interface {
	// Start emits o's frame, announces o or finishes o. The lane has room, and the link
	// has found that it is o's turn. Only a send may have to wait still, for credit,
	// and a FileResponse, for its disk.
	Start(o *Op) bool
	// BeginFrame and EndFrame enclose the arrival of a payload in the lane's Sink. An
	// error is the peer's fault, and ends the connection.
	BeginFrame(h *wire.Header) (wire.Verdict, error)
	EndFrame(h *wire.Header) error
	// RecvFast may take a message, a write, a read or its response that has arrived whole,
	// in place of those two.
	RecvFast(h *wire.Header, payload []byte) bool
	// Stop follows the end of the connection, on each of its lanes.
	Stop()
}

// Messenger is the Protocol for messages.
type Messenger interface {
	Protocol
	// Fork returns the protocol for a second lane, which shares this one's credit.
	Fork(lane *Lane) Messenger
	// Prepay returns an announced send whose body it has found the credit for, or nil.
	Prepay() *Op
	// Withdraw takes back an announced send. If a copy is given, that goes in its place.
	Withdraw(o, copied *Op)

	// SendFast may queue a Local send of a small payload, in place of a Post, if the link MaySendFast.
	SendFast(payload []byte, tag uint64, tagged bool) bool
	// RecvRun is RecvFast for as many frames at the start of p as it can take. They need no swapping.
	RecvRun(p []byte) (bytes, frames int)

	// Credit returns how much of the peer's window we have spent, and how much of ours
	// it has. With no frame under way, its own answer is the same two, swapped.
	Credit() (spent, spentByPeer int)
}

// PeersToFill is the fewest peers that can take all of a shared receive queue's memory.
const PeersToFill = 4

// RecvLimits bound the messages that a receive queue holds.
type RecvLimits struct {
	MaxHeld int
	// MaxStock is how much of that one libfabric peer's tagged messages may take.
	MaxStock int
}

// RecvQueues makes the receive queues of one domain.
type RecvQueues interface {
	New(quota *cq.Quota, limits RecvLimits) RecvQueue
	// Held measures the unmatched messages of them all.
	Held() (messages, bytes int)
}

// RecvQueue matches messages to receives.
type RecvQueue interface {
	// Attach returns the protocol by which a link's first lane sends, and feeds this queue.
	Attach(lane *Lane) Messenger
	// Announcements returns how many of those a peer may be granted.
	Announcements() uint32

	// Post takes a receive that has been admitted, or a discard, which needs no quota.
	Post(o *Op)
	// PostFast may admit and post one buffer, for one tag, without an Op.
	PostFast(buf []byte, id, tag uint64, tagged bool, from op.Peer, owner *cq.Stats) bool
	// Pending returns what has been posted, except for those. Promote adds them.
	Pending() (recvs, discards *Pending)
	Promote()
	// Peek describes the message that o would match.
	Peek(o *Op) (op.Completion, bool)
	// Redirect has the receives that name one peer take another's messages.
	Redirect(named, to op.Peer)
	// Cancel finishes a pending receive.
	Cancel(o *Op, cause error)

	// Held measures the unmatched messages, and DropHeld drops them.
	Held() (messages, bytes int)
	DropHeld()
	// Depart lets a peer's held messages give way to others'. Its connections have ended.
	Depart(peer op.Peer)
	// Audit counts the held messages and their bytes anew, and reports any difference.
	Audit() error
}

// Memory serves the regions of one domain to its peers.
type Memory interface {
	Attach(lane *Lane) Protocol
	// Disk returns its way to files.
	Disk() *disk.Disk
	// Revoke ends every use of a key that Regions no longer has.
	Revoke(key uint64)
}

// Regions is a domain's table of keys. Rights are mr.Access values.
type Regions interface {
	// Add grants rights to p, for one peer or for all. It picks the key unless
	// one is given.
	Add(p []byte, rights uint8, to op.Peer, key *uint64, virtual bool) (wire.IOV, error)
	AddFile(e disk.Extent, rights uint8, to op.Peer, key *uint64) (wire.IOV, error)
	Remove(key uint64)
	// Alias lets one peer use what is granted to an alias of its own. AnyPeer ends that.
	Alias(alias, of op.Peer)
	// Size returns the number of regions, and their bytes.
	Size() (regions, bytes int)
	IsFile(key uint64) bool
	// Find checks an access to a region of either kind, and Resolve one to memory.
	Find(iov wire.IOV, rights uint8, from op.Peer) (disk.Extent, wire.Status)
	Resolve(iov wire.IOV, rights uint8, from op.Peer) ([]byte, wire.Status)
}
