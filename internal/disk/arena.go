package disk

import (
	"math/bits"

	"github.com/ringfab/ringfab/internal/mem"
)

const pagesPerBlock = ChunkSize / pageSize

// arena hands out runs of pages from registered memory. A run has a power of two of them, and begins at a
// multiple of that, so small ones leave room for large ones.
type arena struct {
	memory []byte
	taken  []uint64 // for each block of ChunkSize, a bit for each page
}

func (a *arena) init(memory []byte) {
	a.memory, a.taken = memory, make([]uint64, len(memory)/ChunkSize)
}

// runOf returns the number of pages for n bytes, and that many bits.
func runOf(n int) (pages int, mask uint64) {
	pages = 1 << bits.Len(uint((n-1)/pageSize))
	return pages, ^uint64(0) >> (pagesPerBlock - pages)
}

// get returns from 1 to ChunkSize bytes, or nil.
func (a *arena) get(n int) []byte {
	pages, mask := runOf(n)
	for block, taken := range a.taken {
		for page := bits.TrailingZeros64(^taken) &^ (pages - 1); page < pagesPerBlock; page += pages {
			if taken&(mask<<page) == 0 {
				a.taken[block] |= mask << page
				return a.memory[block*ChunkSize+page*pageSize:][:n:n]
			}
		}
	}
	return nil
}

func (a *arena) put(p []byte) {
	_, mask := runOf(len(p))
	offset := mem.Address(p) - mem.Address(a.memory)
	a.taken[offset/ChunkSize] &^= mask << (offset % ChunkSize / pageSize)
}
