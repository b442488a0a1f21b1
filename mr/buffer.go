package mr

import (
	"fmt"
	"sync"

	"github.com/ringfab/ringfab/internal/mem"
	"github.com/ringfab/ringfab/op"
)

// Buffer is zeroed, page-aligned memory outside the Go heap, fit for O_DIRECT
// and for pinning. The garbage collector never frees it.
type Buffer struct {
	mu    sync.Mutex
	bytes []byte
}

// Alloc returns a buffer of n bytes, which the caller owns until [Buffer.Free].
func Alloc(n int) (*Buffer, error) {
	if n < 0 {
		return nil, fmt.Errorf("mr: %w: a buffer of %d bytes", op.ErrInvalid, n)
	}
	bytes, err := mem.Map(n)
	if err != nil {
		return nil, fmt.Errorf("mr: allocate %d bytes: %w", n, err)
	}
	return &Buffer{bytes: bytes}, nil
}

// Bytes returns the memory, which is valid until [Buffer.Free], and nil after it.
func (b *Buffer) Bytes() []byte {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.bytes
}

// Free returns the memory to the system. First close every region in it and
// let every operation on it complete. A second Free does nothing.
func (b *Buffer) Free() error {
	b.mu.Lock()
	defer b.mu.Unlock()
	bytes := b.bytes
	b.bytes = nil
	return mem.Unmap(bytes)
}

// Bytes returns the memory of a slice of numbers, to register or to transfer. It copies nothing.
func Bytes[T ~int32 | ~uint32 | ~int64 | ~uint64 | ~float32 | ~float64](numbers []T) []byte {
	return mem.Bytes(numbers)
}
