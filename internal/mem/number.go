package mem

import (
	"sync/atomic"
	"unsafe"
)

// Integer and Number are what atomics work on.
type (
	Integer interface {
		~int32 | ~uint32 | ~int64 | ~uint64
	}
	Number interface {
		Integer | ~float32 | ~float64
	}
)

// Bytes returns the memory of v.
func Bytes[T Number](v []T) []byte {
	return unsafe.Slice((*byte)(unsafe.Pointer(unsafe.SliceData(v))), len(v)*int(unsafe.Sizeof(v[0])))
}

// Numbers is the reverse of Bytes, for memory that is aligned.
func Numbers[T Number](p []byte) (v []T) {
	return unsafe.Slice((*T)(unsafe.Pointer(unsafe.SliceData(p))), len(p)/int(unsafe.Sizeof(v[0])))
}

// Signed reads x as a two's-complement integer of its size.
func Signed[T Integer](x T) int64 {
	if unsafe.Sizeof(x) == 4 {
		return int64(int32(x))
	}
	return int64(x)
}

// Update atomically replaces each of the aligned words by next(old, value), and that value by old.
// Like CopyToUser, it reports a fault instead of dying of it.
func Update[T Number](words []byte, values []T, next func(old, value T) T) bool {
	return Guard(func() {
		for i, targets := 0, Numbers[T](words); i < len(targets); i++ {
			word := unsafe.Pointer(&targets[i])
			for swapped := false; !swapped; {
				var old T
				if unsafe.Sizeof(old) == 4 {
					was := atomic.LoadUint32((*uint32)(word))
					old = cast[T](was)
					swapped = atomic.CompareAndSwapUint32((*uint32)(word), was, cast[uint32](next(old, values[i])))
				} else {
					was := atomic.LoadUint64((*uint64)(word))
					old = cast[T](was)
					swapped = atomic.CompareAndSwapUint64((*uint64)(word), was, cast[uint64](next(old, values[i])))
				}
				if swapped {
					values[i] = old
				}
			}
		}
	})
}

// cast keeps the bits of a number, whose two types have one size.
func cast[To, From Number](x From) To { return *(*To)(unsafe.Pointer(&x)) }
