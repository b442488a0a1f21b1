// Package rma describes one-sided transfers, which read and change a peer's
// memory or files without its program taking part, and carries them out on both sides.
package rma

import (
	"github.com/ringfab/ringfab/internal/wire"
	"github.com/ringfab/ringfab/mr"
	"github.com/ringfab/ringfab/op"
)

// Write is the general form of a remote write.
type Write struct {
	_ struct{}

	// Bufs, at most [op.MaxSegments], are joined and spread over Remotes. The
	// library owns their bytes until the write completes; neither outer slice is kept.
	Bufs [][]byte
	// File is the source in place of Bufs. Such a write is at least Delivered, and neither
	// Silent nor Inject. It goes in parts, of which some may be in place after an error.
	File mr.FileRange
	// Remotes, at most [op.MaxSegments], are filled in order and may have room
	// to spare. A write with CQ data and no bytes needs none.
	Remotes []mr.Remote
	ID      uint64
	Level   op.Level // Delivered by default

	// Data, if HasData, reaches the peer's receive CQ in an [op.RemoteWrite]
	// completion once the bytes are in place.
	Data    uint64
	HasData bool
	// Silent drops the completion of a post that succeeds. The buffers are back
	// once a later untagged post of the same level, to the same peer and neither
	// Unordered nor cancelled, has succeeded; or once a Flush has.
	Silent bool
	// Inject copies the payload, at most msg.MaxInject bytes, so that the
	// buffers are back as soon as the post returns.
	Inject bool
	// Unordered takes the write out of posting order: it may pass what is pending, even a
	// send that waits for its receive, and be passed. What is posted after it has completed
	// still follows it. If it is Silent, only a Flush says that its buffers are back.
	Unordered bool
	// Fence holds the write back, and all operations that are posted to the peer after it, until every
	// earlier one has completed. So an earlier read cannot see it. It works with any peer.
	Fence bool
}

// Read is the general form of a remote read.
type Read struct {
	_ struct{}

	// Bufs, at most [op.MaxSegments], are filled from Remotes. The library owns
	// their bytes until the read completes; neither outer slice is kept.
	Bufs [][]byte
	// File is filled in place of Bufs, and grows if it must. Such a read cannot be Silent.
	// With O_DIRECT, the offset and what each of Remotes gives must be aligned.
	File mr.FileRange
	// Remotes, at most [op.MaxSegments], are read in order until Bufs are full.
	Remotes []mr.Remote
	ID      uint64
	// Silent drops the completion of a post that succeeds. The buffers are back
	// once a later read from the same peer, not Unordered, has succeeded.
	Silent bool
	// Unordered is as for a [Write], so the read need not see writes that are pending.
	// It cannot be Silent.
	Unordered bool
	Fence     bool // as for a [Write]
	// Level may be [op.Durable] for a read into a File, which then completes once the bytes are on
	// stable storage. It shares syncs as durable writes do. The other levels change nothing.
	Level op.Level
}

// AtomicOp is what an [Atomic] does to its word.
type AtomicOp uint8

// The atomic operations. Their values are also their codes on the wire.
const (
	Add AtomicOp = iota + 1
	And
	Or
	Xor
	Min // of unsigned integers, or by the type of a vector
	Max
	SignedMin // of two's-complement integers
	SignedMax
	Swap
	CompareAndSwap // stores Operand if the word equals Compare; not for vectors
	Multiply       // release 9e01acb refuses it
)

// MaxVector is the most bytes that [Atomic.Operands] can have: 8 KiB.
const MaxVector = wire.MaxVector

// Atomic changes one integer in a ringfab peer's memory and fetches its old
// value. The integer is in the peer's own byte order, and the change is atomic
// against other domains and against package sync/atomic.
//
// With Operands it changes a vector of numbers instead, and is atomic for each element. So if a page
// of the region faults, which gives [op.ErrDenied], the elements before it have changed.
type Atomic struct {
	_ [0]func()

	Op AtomicOp
	// Remote is the word: 4 or 8 bytes, aligned to that size in the peer's
	// memory, in a region with [mr.RemoteAtomic]. A vector begins at its start,
	// aligned to the size of an element, and may leave room to spare.
	Remote mr.Remote
	// For a 4-byte word only the low halves count, and the old value comes
	// back with a zero high half.
	Operand, Compare uint64

	// Operands is a slice of int32, uint32, int64, uint64, float32 or float64, of at most
	// [MaxVector] bytes. Floats take Add, Multiply, Min, Max and Swap, which work as in Go.
	// Results, if set, is a slice of the same type and length, or the same slice, and gets the
	// old values. The library owns both until the operation completes.
	Operands, Results any

	ID uint64
	// Silent drops the completion of a post that succeeds. A vector's slices are back
	// once a later atomic to the same peer, not Unordered, has succeeded.
	Silent           bool
	Unordered, Fence bool // as for a [Write]
}
