// Package mem deals in raw memory: mappings, addresses, pooled buffers, and
// access to pages that may fault.
package mem

import (
	"runtime/debug"
	"sync/atomic"
	"unsafe"
)

// Address returns where p starts.
func Address(p []byte) uintptr { return uintptr(unsafe.Pointer(unsafe.SliceData(p))) }

// Within reports whether part lies wholly inside whole.
func Within(part, whole []byte) bool {
	offset := Address(part) - Address(whole)
	return offset < uintptr(len(whole)) && uintptr(len(part)) <= uintptr(len(whole))-offset
}

const (
	// smallCopy is the most that is copied without first asking for its pages.
	smallCopy = 8 << 10
	// copyStep is how much is copied between chances for the runtime to preempt.
	copyStep = 64 << 10
)

// CopyToUser is the built-in copy into the program's memory, which may fault, as
// a read-only mapping or one whose file has shrunk does. It reports whether it
// succeeded. If dst is large, the copy holds up neither the collector nor other goroutines.
func CopyToUser(dst, src []byte) bool {
	if len(dst) <= smallCopy {
		return guardedCopy(dst, src)
	}
	return copyLarge(dst, src, true)
}

// CopyFromUser is CopyToUser in the other direction.
func CopyFromUser(dst, src []byte) bool {
	if len(src) <= smallCopy {
		return guardedCopy(dst, src)
	}
	return copyLarge(dst, src, false)
}

func copyLarge(dst, src []byte, toUser bool) bool {
	n := min(len(dst), len(src))
	if toUser {
		Prefault(dst[:n], true)
	} else {
		Prefault(src[:n], false)
	}
	for at := 0; at < n; at += copyStep {
		if !guardedCopy(dst[at:], src[at:min(at+copyStep, n)]) {
			return false
		}
	}
	return true
}

func guardedCopy(dst, src []byte) (ok bool) {
	defer survive(debug.SetPanicOnFault(true), &ok)
	copy(dst, src)
	return true
}

// Update atomically replaces an aligned word of 4 or 8 bytes by next(old).
// Like CopyToUser, it reports a fault instead of dying of it.
func Update(word []byte, next func(old uint64) uint64) (old uint64, ok bool) {
	defer survive(debug.SetPanicOnFault(true), &ok)
	at := unsafe.Pointer(unsafe.SliceData(word))
	for len(word) == 4 {
		was := atomic.LoadUint32((*uint32)(at))
		if atomic.CompareAndSwapUint32((*uint32)(at), was, uint32(next(uint64(was)))) {
			return uint64(was), true
		}
	}
	for {
		was := atomic.LoadUint64((*uint64)(at))
		if atomic.CompareAndSwapUint64((*uint64)(at), was, next(was)) {
			return was, true
		}
	}
}

func survive(panicOnFault bool, ok *bool) {
	if debug.SetPanicOnFault(panicOnFault); *ok {
		return
	}
	if cause := recover(); cause != nil {
		if _, isFault := cause.(interface{ Addr() uintptr }); !isFault {
			panic(cause)
		}
	}
}
