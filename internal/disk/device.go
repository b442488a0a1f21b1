package disk

import (
	"fmt"
	"io"
	"syscall"
)

// ErrShort fails an access that lies beyond its file's end, or a write where the file has shrunk.
var ErrShort = fmt.Errorf("the file has shrunk, or is shorter than the range: %w", io.ErrUnexpectedEOF)

// File describes one of the program's open files, and never changes.
//
// It has no descriptor of its own. Closing a copy would drop the process's POSIX locks on the
// file, and a copy would go on working after the program has closed the original.
type File struct {
	Name  string
	Raw   syscall.RawConn // not under the lock: whoever is the last to use it closes the file
	ID    FileID
	Size  int64 // when it was described
	Align int   // what offsets and lengths must be a multiple of; 0 without O_DIRECT

	IsDevice           bool // so its size is fixed
	Readable, Writable bool
}

// FileID is the same for all the opens of one file.
type FileID struct{ Device, Inode uint64 }

// Aligned reports whether a write may cover n bytes from an offset.
func (f *File) Aligned(offset int64, n int) bool {
	return f.Align == 0 || (offset|int64(n))%int64(f.Align) == 0
}

// Kind is what a Job does.
type Kind uint8

// The kinds of job.
const (
	Read   Kind = iota
	Splice      // a read into a pipe, which gets the file's own pages
	Write
	Sync
)

func (k Kind) String() string { return [...]string{"read", "splice", "write", "sync"}[k] }

// Job is one request to a Device, which owns it from Start until Reap.
type Job struct {
	Kind   Kind
	File   *File
	Offset int64
	Buf    []byte
	Pipe   *Pipe
	Need   int // bytes, without which it fails; a read's Buf may reach further, and beyond the file's end
	Err    error

	chunk *Chunk
}

// Pipe has the two descriptors of one, which holds PipeSize bytes.
type Pipe struct{ Out, In int }

// Device does jobs, in any order. None of its methods waits for a disk.
type Device interface {
	Start(jobs []*Job)
	// Ready reports whether Reap may have any. When that turns true, the domain's sleep ends.
	Ready() bool
	// Reap appends the jobs that are over.
	Reap(over []*Job) []*Job

	// Registered returns the memory that suits O_DIRECT best, which may be none.
	Registered() []byte
	// GetPipe returns an empty one, or nil if there is none to spare. PutPipe takes it back in any state.
	GetPipe() *Pipe
	PutPipe(p *Pipe)

	// Close follows the Reap of the last job.
	Close() error
}
