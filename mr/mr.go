// Package mr describes memory regions: the rights a peer has to them, the keys
// that name them, and page-aligned buffers to make them from.
package mr

// Access is the set of things that a peer may do to a region.
type Access uint8

// The rights. A region with none is useful only for [Options.Pin].
const (
	RemoteRead Access = 1 << iota
	RemoteWrite
	RemoteAtomic
)

// Options say how to register a region. The zero value gives a random key and
// addresses that count from the region's start.
type Options struct {
	_ [0]func()

	// Key is the region's key if UseKey is set. Anyone who can connect can
	// guess a chosen key; a random one is a secret.
	Key    uint64
	UseKey bool

	// VirtualAddress makes peers address the region by its address in this
	// process, as libfabric's FI_MR_VIRT_ADDR does.
	VirtualAddress bool

	// Pin registers the memory with the kernel, which then need not look its
	// pages up for each transfer and can send from it without a copy. If the
	// kernel declines, the region works all the same.
	//
	// The kernel pins pages, not addresses. Until the region closes, do not discard
	// the memory (MADV_DONTNEED), unmap it, or map something else there: transfers
	// would go on using the old pages, with no error.
	Pin bool

	// CopyReads has a file region answer every read from a copy. Otherwise a large one sends the page cache's own
	// pages, and so can show what is written to the file after the region has closed. Memory needs no such option.
	CopyReads bool
}
