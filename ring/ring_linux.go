package ring

import (
	"errors"
	"fmt"
	"os"
	"sync/atomic"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Ring is one io_uring instance, in the default task-work mode, so any thread
// may use it. Calls must not overlap, except that Wait and one Reap may run
// beside any other but Close.
type Ring struct {
	fd            int
	waitFlags     uintptr
	rings, sqeMap []byte

	sqes                    []SQE
	sqHead, sqTail, sqFlags *atomic.Uint32
	prepared                uint32 // the tail that the next Submit publishes

	cqes           []CQE
	cqHead, cqTail *atomic.Uint32
}

// New sets up a ring. If the system refuses, the error names the likely cause
// and its remedy, and wraps the errno.
func New(sqEntries, cqEntries uint32) (*Ring, error) {
	p := params{cqEntries: cqEntries, flags: setupCQSize | setupSubmitAll}
	fd, _, errno := unix.Syscall(unix.SYS_IO_URING_SETUP, uintptr(sqEntries), uintptr(unsafe.Pointer(&p)), 0)
	if errno != 0 {
		return nil, fmt.Errorf("io_uring_setup: %w (%s)", errno, diagnose(errno, os.DirFS("/proc")))
	}
	r := &Ring{fd: int(fd), waitFlags: enterGetEvents}
	if p.features&featNoIOWait != 0 {
		r.waitFlags |= enterNoIOWait
	}
	if err := r.mapQueues(&p); err != nil {
		return nil, errors.Join(err, r.Close())
	}
	if errno, refused := errors.AsType[unix.Errno](r.Submit()); refused { // a filter may allow only the setup
		return nil, errors.Join(fmt.Errorf("io_uring_enter: %w (%s)", errno, diagnose(errno, os.DirFS("/proc"))), r.Close())
	}
	return r, nil
}

func (r *Ring) mapQueues(p *params) (err error) {
	const needed = featSingleMmap | featNoDrop | featFastPoll
	if p.features&needed != needed {
		return fmt.Errorf("io_uring: %w: features %#x (%s)", errors.ErrUnsupported, p.features, remedyNewerKernel)
	}
	const protection, flags = unix.PROT_READ | unix.PROT_WRITE, unix.MAP_SHARED | unix.MAP_POPULATE
	size := max(p.sq.array+4*p.sqEntries, p.cq.cqes+uint32(unsafe.Sizeof(CQE{}))*p.cqEntries)
	if r.rings, err = unix.Mmap(r.fd, offsetRings, int(size), protection, flags); err != nil {
		return fmt.Errorf("io_uring: map the rings: %w", err)
	}
	if r.sqeMap, err = unix.Mmap(r.fd, offsetSQEs, int(unsafe.Sizeof(SQE{}))*int(p.sqEntries), protection, flags); err != nil {
		return fmt.Errorf("io_uring: map the SQEs: %w", err)
	}
	word := func(offset uint32) *atomic.Uint32 { return (*atomic.Uint32)(start(r.rings[offset:])) }
	r.sqHead, r.sqTail, r.sqFlags = word(p.sq.head), word(p.sq.tail), word(p.sq.flags)
	r.cqHead, r.cqTail = word(p.cq.head), word(p.cq.tail)
	r.sqes = unsafe.Slice((*SQE)(start(r.sqeMap)), p.sqEntries)
	r.cqes = unsafe.Slice((*CQE)(start(r.rings[p.cq.cqes:])), p.cqEntries)
	for i := range p.sqEntries {
		word(p.sq.array + 4*i).Store(i)
	}
	return nil
}

// Close frees the ring. The kernel cancels pending requests in the background,
// so first reap every request that points to memory.
func (r *Ring) Close() error {
	var errs []error
	for _, mapping := range [][]byte{r.rings, r.sqeMap} {
		if mapping != nil {
			errs = append(errs, unix.Munmap(mapping))
		}
	}
	errs = append(errs, unix.Close(r.fd))
	*r = Ring{fd: -1}
	return errors.Join(errs...)
}

// NextSQE returns a fresh entry for the next Submit, or nil if the queue is full.
func (r *Ring) NextSQE(userData uint64) *SQE {
	if r.Unsubmitted() == len(r.sqes) {
		return nil
	}
	sqe := &r.sqes[r.prepared&uint32(len(r.sqes)-1)]
	r.prepared++
	*sqe = SQE{userData: userData}
	return sqe
}

// Unsubmitted counts the entries that the kernel has not taken yet.
func (r *Ring) Unsubmitted() int { return int(r.prepared - r.sqHead.Load()) }

// Submit hands the prepared entries to the kernel and never waits. It bypasses
// Go's scheduler, so the work that completes at once must be brief. EAGAIN,
// EBUSY and EINTR mean: reap, then submit again.
func (r *Ring) Submit() error {
	count, flags := r.publish()
	if _, _, errno := syscall.RawSyscall6(unix.SYS_IO_URING_ENTER, uintptr(r.fd), count, 0, flags, 0, 0); errno != 0 {
		return errno
	}
	return nil
}

// SubmitPreemptible is Submit for work that may take long, such as large copies
// or pages that fault. Other goroutines and the collector run meanwhile.
func (r *Ring) SubmitPreemptible() error {
	count, flags := r.publish()
	if _, _, errno := unix.Syscall6(unix.SYS_IO_URING_ENTER, uintptr(r.fd), count, 0, flags, 0, 0); errno != 0 {
		return errno
	}
	return nil
}

// publish returns the arguments with which io_uring_enter takes the prepared entries.
func (r *Ring) publish() (count, flags uintptr) {
	r.sqTail.Store(r.prepared) // the kernel must see the entries before the tail
	if r.Overflowed() {
		flags = enterGetEvents
	}
	return uintptr(r.Unsubmitted()), flags
}

// Fd returns the ring's descriptor, which polls as readable while there are completions.
func (r *Ring) Fd() int { return r.fd }

// Overflowed reports that completions wait in the kernel for room in the
// queue. Submit fetches them.
func (r *Ring) Overflowed() bool { return r.sqFlags.Load()&sqCQOverflow != 0 }

// Wait sleeps until the completion queue is not empty, or a signal arrives.
func (r *Ring) Wait() error {
	_, _, errno := unix.Syscall6(unix.SYS_IO_URING_ENTER, uintptr(r.fd), 0, 1, r.waitFlags, 0, 0)
	if errno != 0 && errno != unix.EINTR {
		return errno
	}
	return nil
}

// Reap moves completions to out, oldest first, and returns how many.
func (r *Ring) Reap(out []CQE) int {
	head := r.cqHead.Load()
	n := min(int(r.cqTail.Load()-head), len(out)) // entries are read after the tail
	for i := range n {
		out[i] = r.cqes[(head+uint32(i))&uint32(len(r.cqes)-1)]
	}
	if n > 0 {
		r.cqHead.Store(head + uint32(n)) // only now may the kernel reuse them
	}
	return n
}
