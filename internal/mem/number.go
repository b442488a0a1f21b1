package mem

import (
	"sync/atomic"
	"unsafe"
)

// Number is what atomics work on.
type Number interface {
	Integer | ~float32 | ~float64
}

// Integer is a Number that has bits to work on too.
type Integer interface {
	~int32 | ~uint32 | ~int64 | ~uint64
}

// Bytes returns the memory of v.
func Bytes[T Number](v []T) []byte {
	return unsafe.Slice((*byte)(unsafe.Pointer(unsafe.SliceData(v))), len(v)*int(unsafe.Sizeof(T(0))))
}

// Numbers is the reverse of Bytes, for memory that is aligned.
func Numbers[T Number](p []byte) []T {
	return unsafe.Slice((*T)(unsafe.Pointer(unsafe.SliceData(p))), len(p)/int(unsafe.Sizeof(T(0))))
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
		targets := Numbers[T](words)
		for i := range targets {
			values[i] = update(unsafe.Pointer(&targets[i]), values[i], next)
		}
	})
}

func update[T Number](word unsafe.Pointer, value T, next func(old, value T) T) T {
	for unsafe.Sizeof(value) == 4 {
		old := atomic.LoadUint32((*uint32)(word))
		if atomic.CompareAndSwapUint32((*uint32)(word), old, cast[uint32](next(cast[T](old), value))) {
			return cast[T](old)
		}
	}
	for {
		old := atomic.LoadUint64((*uint64)(word))
		if atomic.CompareAndSwapUint64((*uint64)(word), old, cast[uint64](next(cast[T](old), value))) {
			return cast[T](old)
		}
	}
}

// cast keeps the bits of a number, whose two types have one size.
func cast[To, From Number](x From) To { return *(*To)(unsafe.Pointer(&x)) }
