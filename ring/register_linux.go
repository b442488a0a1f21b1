package ring

import (
	"fmt"
	"runtime"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

func (r *Ring) register(what string, opcode uintptr, arg unsafe.Pointer, count uintptr) error {
	for {
		_, _, errno := unix.Syscall6(unix.SYS_IO_URING_REGISTER, uintptr(r.fd), opcode, uintptr(arg), count, 0, 0)
		switch errno {
		case 0:
			return nil
		case unix.EINTR:
		case unix.ENOMEM:
			return fmt.Errorf("io_uring: %s: %w (%s)", what, errno, remedyMemlock)
		default:
			return fmt.Errorf("io_uring: %s: %w", what, errno)
		}
	}
}

// Supports asks the kernel whether it has all of the opcodes.
func (r *Ring) Supports(opcodes ...Opcode) bool {
	var p probe
	if r.register("probe", registerProbe, unsafe.Pointer(&p), uintptr(len(p.ops))) != nil {
		return false
	}
	for _, opcode := range opcodes {
		if p.ops[opcode].flags&probeOpSupported == 0 {
			return false
		}
	}
	return true
}

// RegisterBuffers makes a table of empty slots for [Ring.UpdateBuffer].
func (r *Ring) RegisterBuffers(slots uint16) error {
	table := rsrcRegister{nr: uint32(slots), flags: rsrcRegisterSparse}
	return r.register("make the buffer table", registerBuffers2, unsafe.Pointer(&table), unsafe.Sizeof(table))
}

// UpdateBuffer pins p's pages in a slot, or empties the slot if p is nil. Keep
// p referenced until the slot is empty and no request uses it.
func (r *Ring) UpdateBuffer(slot uint16, p []byte) error {
	iov := &unix.Iovec{Base: unsafe.SliceData(p)}
	iov.SetLen(len(p))
	return r.update("register a buffer", registerBuffersUpdate, uint32(slot), unsafe.Pointer(iov))
}

// RegisterFiles makes a table of empty slots for [Ring.UpdateFile].
func (r *Ring) RegisterFiles(slots uint32) error {
	table := rsrcRegister{nr: slots, flags: rsrcRegisterSparse}
	return r.register("make the file table", registerFiles2, unsafe.Pointer(&table), unsafe.Sizeof(table))
}

// UpdateFile puts fd's file in a slot, which keeps it open, or empties the slot if fd is -1.
func (r *Ring) UpdateFile(slot uint32, fd int) error {
	return r.update("register a file", registerFilesUpdate2, slot, unsafe.Pointer(new(int32(fd))))
}

func (r *Ring) update(what string, opcode uintptr, slot uint32, entry unsafe.Pointer) error {
	var pinner runtime.Pinner // the kernel finds the entry through a plain integer
	pinner.Pin(entry)
	defer pinner.Unpin()
	update := rsrcUpdate{offset: slot, data: uint64(uintptr(entry)), nr: 1}
	return r.register(what, opcode, unsafe.Pointer(&update), unsafe.Sizeof(update))
}

// LimitFileWorkers sets how many threads the kernel may start, on behalf of the calling one, for
// requests on files that would block. By default that is four for each processor.
func (r *Ring) LimitFileWorkers(n uint32) error {
	limits := [2]uint32{n, 0} // the second is for sockets, and stays
	return r.register("limit the workers", registerMaxWorkers, unsafe.Pointer(&limits), uintptr(len(limits)))
}

// RegisterNAPI makes Wait poll the network card's queues for up to timeout
// before it sleeps, or not at all if timeout is not positive. Either way it fails
// on a kernel that cannot.
func (r *Ring) RegisterNAPI(timeout time.Duration) error {
	if timeout <= 0 {
		return r.register("turn off NAPI busy polling", unregisterNAPI, nil, 1)
	}
	settings := napi{busyPollMicros: uint32(max(timeout.Microseconds(), 1)), preferBusyPoll: 1}
	return r.register("turn on NAPI busy polling", registerNAPI, unsafe.Pointer(&settings), 1)
}
