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

// Copy is the built-in copy for memory that may fault, such as a read-only
// mapping or one whose file has shrunk. It reports whether it succeeded.
func Copy(dst, src []byte) (ok bool) {
	defer survive(debug.SetPanicOnFault(true))
	copy(dst, src)
	return true
}

// Update atomically replaces an aligned word of 4 or 8 bytes by next(old).
// Like Copy, it reports a fault instead of dying of it.
func Update(word []byte, next func(old uint64) uint64) (old uint64, ok bool) {
	defer survive(debug.SetPanicOnFault(true))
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

func survive(panicOnFault bool) {
	debug.SetPanicOnFault(panicOnFault)
	if cause := recover(); cause != nil {
		if _, isFault := cause.(interface{ Addr() uintptr }); !isFault {
			panic(cause)
		}
	}
}
