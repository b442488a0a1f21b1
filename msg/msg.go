// Package msg describes two-sided transfers, and matches messages to receives.
//
// A message matches the earliest posted receive that accepts it, and a receive
// the earliest message that it accepts. Tagged and untagged transfers never
// match each other.
package msg

import "github.com/ringfab/ringfab/op"

const (
	// MaxInject is the largest payload that can be injected.
	MaxInject = 4096
	// DefaultMinFree is the default for [Recv.MinFree].
	DefaultMinFree = 16 << 10
)

// Send is the general form of a send.
type Send struct {
	_ struct{}

	// Bufs, at most [op.MaxSegments], are joined into one message. The library
	// owns their bytes until the send completes; the outer slice is not kept.
	Bufs  [][]byte
	ID    uint64
	Level op.Level // Local by default

	Tag    uint64
	Data   uint64 // appears in the receiver's completion, if HasData
	Tagged bool   // must be set for Tag to be used

	HasData bool
	// Silent drops the completion of a post that succeeds. The buffers are back
	// once a later untagged post of the same level, to the same peer and neither
	// Unordered nor cancelled, has succeeded; or once a Flush has.
	Silent bool
	// Inject copies the payload, at most [MaxInject] bytes, so that the
	// buffers are back as soon as the post returns.
	Inject bool
	// Unordered takes the send out of posting order: it may pass what is pending, and be
	// passed. What is posted after it has completed still follows it. If it is Silent,
	// only a Flush says that its buffers are back.
	Unordered bool
	// Fence holds the send back, and all operations that are posted to the peer after it,
	// until every earlier one has completed. It works with any peer.
	Fence bool
}

// Recv is the general form of a receive.
type Recv struct {
	_ struct{}

	// Bufs, at most [op.MaxSegments], are filled in order. The library owns
	// their bytes until the receive completes; the outer slice is not kept.
	Bufs [][]byte
	ID   uint64
	From op.Peer // the one peer to receive from; any by default

	// A tagged receive accepts the messages whose tag equals Tag in every bit
	// that is not set in Ignore.
	Tag    uint64
	Ignore uint64
	Tagged bool // must be set for Tag and Ignore to be used

	// Multi packs many untagged messages into one buffer, each with its own
	// completion. The buffer comes back in an [op.Release] completion, once
	// fewer than MinFree bytes are left or the next message does not fit.
	Multi   bool
	MinFree int // [DefaultMinFree] by default

	// Claim, if set, is the one message to take, in place of From and the tag.
	Claim Claim
}

// Claim names a message that a probe has set aside. No receive takes it but one that
// names the claim, on the same queue. A claim is never zero, and never reused.
type Claim uint64
