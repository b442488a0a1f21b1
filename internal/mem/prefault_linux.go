package mem

import (
	"os"

	"golang.org/x/sys/unix"
)

// heapReach is how far from one heap object the others are taken to lie. A wrong
// guess costs time, never correctness.
const heapReach = 1 << 38

var heapSample = make([]byte, os.Getpagesize())

// Prefault has the kernel bring p's pages in. A goroutine that waits for a page in
// a system call can be preempted; one that touches the page itself cannot. The Go
// heap is left alone, since the runtime touches that anyway.
func Prefault(p []byte, forWriting bool) {
	start := Address(p)
	if len(p) == 0 || uint64(start)-uint64(Address(heapSample))+heapReach < 2*heapReach {
		return
	}
	advice := uintptr(unix.MADV_POPULATE_READ)
	if forWriting {
		advice = unix.MADV_POPULATE_WRITE
	}
	offset := start % uintptr(os.Getpagesize())
	_, _, _ = unix.Syscall(unix.SYS_MADVISE, start-offset, offset+uintptr(len(p)), advice) // the access itself reports a bad page
}
