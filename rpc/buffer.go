package rpc

import (
	"math/bits"
	"sync"
)

const smallestBuffer = 256

// buffer is pooled memory, whose size is a power of two.
type buffer struct{ bytes []byte }

var buffers [bits.UintSize]sync.Pool

// getBuffer returns at least n bytes.
func getBuffer(n int) *buffer {
	class := bits.Len(uint(max(n, smallestBuffer) - 1))
	if b, ok := buffers[class].Get().(*buffer); ok {
		return b
	}
	return &buffer{bytes: make([]byte, 1<<class)}
}

// free gives back b, which may be nil.
func (b *buffer) free() {
	if b != nil {
		buffers[bits.Len(uint(len(b.bytes)-1))].Put(b)
	}
}
