package disk

import (
	"errors"

	"github.com/ringfab/ringfab/internal/list"
)

// ErrRevoked fails the chunks of a handle that has closed.
var ErrRevoked = errors.New("the file is no longer in use")

// Handle is the use of a file by one region, or by one operation.
type Handle struct {
	*File
	NoSplice bool // its reads are copies
	inode    *inode
	chunks   list.List[Chunk] // that are started and not done
	closed   bool
}

// Extent is a range of a handle's file. Without a handle it is a mere length.
type Extent struct {
	Handle *Handle
	Offset int64
	Len    int
}

// Skip drops the first n bytes.
func (e *Extent) Skip(n int) { e.Offset, e.Len = e.Offset+int64(n), e.Len-n }

// Open returns a handle, which lasts until it is closed and Idle.
func (d *Disk) Open(f *File) *Handle {
	n := d.inodes[f.ID]
	if n == nil {
		n = &inode{disk: d, id: f.ID}
		d.inodes[f.ID] = n
	}
	n.handles++
	return &Handle{File: f, inode: n}
}

// Close fails the writes that the device does not have yet, the reads that are not done, and whatever is
// started later. A second Close does nothing.
func (h *Handle) Close() {
	if h.closed {
		return
	}
	if h.closed = true; h.Idle() {
		h.inode.leave()
	}
	for c := h.chunks.Tail(); c != nil; { // the youngest first, or ending one would start the next
		older := c.ofHandle.Prev()
		if c.stage == waiting && c.job.Kind != Sync {
			h.inode.withdraw(c)
		}
		c = older
	}
}

// Idle reports whether no chunk of h's is on its way from or to the file.
func (h *Handle) Idle() bool { return h.chunks.Len() == 0 }

func (h *Handle) forget(c *Chunk) {
	if h.chunks.Remove(&c.ofHandle); h.closed && h.Idle() {
		h.inode.leave()
		h.inode.disk.Settled.Raise()
	}
}
