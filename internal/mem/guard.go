// Package mem deals in raw memory: mappings, addresses, pooled buffers, and
// access to pages that may fault.
package mem

import (
	"runtime/debug"
	"unsafe"
)

// Address returns where p starts.
func Address(p []byte) uintptr { return uintptr(unsafe.Pointer(unsafe.SliceData(p))) }

// Within reports whether part lies wholly inside whole.
func Within(part, whole []byte) bool {
	offset := Address(part) - Address(whole)
	return offset < uintptr(len(whole)) && uintptr(len(part)) <= uintptr(len(whole))-offset
}

// smallCopy is the most that is copied with no chance for the runtime to preempt.
// Giving it one costs a smaller copy a tenth of its speed.
const smallCopy = 64 << 10

// CopyToUser is the built-in copy into the program's memory, which may fault, as
// a read-only mapping or one whose file has shrunk does. It reports whether it
// succeeded. If dst is large, the copy holds up neither the collector nor other goroutines.
func CopyToUser(dst, src []byte) bool { return guardedCopy(dst, src, len(dst), true) }

// CopyFromUser is CopyToUser in the other direction.
func CopyFromUser(dst, src []byte) bool { return guardedCopy(dst, src, len(src), false) }

func guardedCopy(dst, src []byte, userBytes int, toUser bool) (ok bool) {
	was := debug.SetPanicOnFault(true)
	defer func() {
		if debug.SetPanicOnFault(was); !ok {
			survive(recover())
		}
	}()
	if userBytes <= smallCopy {
		copy(dst, src)
	} else {
		copyLarge(dst, src, toUser)
	}
	return true
}

func copyLarge(dst, src []byte, toUser bool) {
	n := min(len(dst), len(src))
	if toUser {
		Prefault(dst[:n], true)
	} else {
		Prefault(src[:n], false)
	}
	for at := 0; at < n; at += smallCopy {
		preemptibleCopy(dst[at:n], src[at:min(at+smallCopy, n)])
	}
}

// Guard runs f, which touches the program's memory a little at a time, and reports false if that
// faults. PrepareCopy comes first, for a buffer that may be large.
func Guard(f func()) (ok bool) {
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		if !ok {
			survive(recover())
		}
	}()
	f()
	return true
}

// PrepareCopy keeps the page faults of a large buffer from holding up the collector.
func PrepareCopy(p []byte, forWriting bool) {
	if len(p) > smallCopy {
		Prefault(p, forWriting)
	}
}

// preemptibleCopy is a call, since the runtime preempts at calls but never inside a copy.
//
//go:noinline
func preemptibleCopy(dst, src []byte) { copy(dst, src) }

// survive takes what recover has returned, and goes on panicking unless it is a fault.
func survive(cause any) {
	if _, isFault := cause.(interface{ Addr() uintptr }); cause != nil && !isFault {
		panic(cause)
	}
}
