// Package op is the vocabulary that every part of ringfab shares: what an
// operation is, when it completes, and how it can fail.
package op

import "strconv"

// Kind says what a [Completion] reports. Later releases may add kinds, but
// only for features that a program asks for.
type Kind uint8

// The kinds of completion.
const (
	Send   Kind = iota + 1 // a send or an inject
	Recv                   // one received message
	Write                  // an RMA write
	Read                   // an RMA read
	Atomic                 // an atomic operation; Data is the word's old value

	// Release returns a multi-receive buffer. It comes once, after every
	// message that was placed in the buffer.
	Release
	// RemoteWrite reports a peer's write that carried CQ data. It has no ID.
	RemoteWrite
	// Refusal reports that the peer refused writes which had already completed
	// at the [Local] level. It has no ID; Len counts the writes, usually one,
	// and Data is the first one's key.
	Refusal
)

var kindNames = [...]string{
	Send: "send", Recv: "recv", Write: "write", Read: "read", Atomic: "atomic",
	Release: "release", RemoteWrite: "remote write", Refusal: "refusal",
}

func (k Kind) String() string {
	if k == 0 || int(k) >= len(kindNames) {
		return "kind " + strconv.Itoa(int(k))
	}
	return kindNames[k]
}

// Level says how far a send or a write must get before it completes. The zero
// value is Local for sends and Delivered for writes.
type Level uint8

const (
	// Local completes once the buffer is free to reuse.
	Local Level = iota + 1
	// Delivered completes once the peer's library holds every byte. It does
	// not say that a receive has matched, or that anything is durable.
	Delivered
	// Durable completes a write to a file region, or a read into a file, once it is on stable storage.
	// Other regions refuse it, and peers that have no file regions.
	Durable
	// Matched completes a send once a receive has matched it, and the peer's library holds
	// every byte. That receive may still be cancelled. Until the match, such a post holds up the
	// untagged sends, writes, atomics and flushes behind it. libfabric peers refuse it.
	Matched
)

func (l Level) String() string {
	switch l {
	case 0:
		return "default"
	case Local:
		return "local"
	case Delivered:
		return "delivered"
	case Durable:
		return "durable"
	case Matched:
		return "matched"
	}
	return "level " + strconv.Itoa(int(l))
}

// Peer names the other side of a transfer: an entry in a connectionless
// endpoint's address table, or the far end of one connected endpoint. A value
// is not reused for another peer. The zero value is [AnyPeer].
type Peer uint64

// AnyPeer lets a receive match messages from every peer.
const AnyPeer Peer = 0

// MaxSegments is the most local buffers, and the most remote ranges, that one
// operation can name.
const MaxSegments = 4

// Completion is the outcome of one operation. Reading it gives the operation's
// buffers back to the caller.
type Completion struct {
	_ struct{} // fields may be added, so literals must name theirs

	ID     uint64 // as the caller gave it
	Len    int    // bytes sent, placed or read
	Excess int    // bytes of a message that did not fit; see [ErrTruncated]
	Tag    uint64 // a received message's tag
	Data   uint64 // remote CQ data, if HasData; see also [Atomic] and [Refusal]
	Peer   Peer   // the other side
	Err    error  // nil on success

	// Buf is, for a multi-receive, the message's part of the buffer, and for
	// its [Release] the whole buffer. Otherwise it is nil.
	Buf []byte

	Kind    Kind
	HasData bool
}
