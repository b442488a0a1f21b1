package disk

import (
	"math/bits"
	"math/rand/v2"
	"sync/atomic"

	"github.com/ringfab/ringfab/bench/internal/pattern"
	"github.com/ringfab/ringfab/bench/internal/plan"
)

// Walk is a client's way through the server's file. It visits every block once,
// in a random order that is the same in each run, and then starts over.
// Any goroutine may use it.
type Walk struct {
	// Contents is what a verified run writes, and expects to read.
	Contents pattern.File

	blockSize int64
	blocks    uint64
	steps     atomic.Uint64
}

// NewWalk takes a file with room for at least one of the plan's accesses.
func NewWalk(p plan.Plan, fileSize int64) *Walk {
	w := &Walk{Contents: pattern.Created, blockSize: p.AccessSize(), blocks: uint64(fileSize / p.AccessSize())}
	if p.WritesFile() {
		w.Contents = pattern.File(rand.Uint64()) // so that an earlier run's bytes do not pass
	}
	return w
}

// Next returns the offset of the next access.
func (w *Walk) Next() int64 {
	for width := bits.Len64(w.blocks - 1); ; {
		if block := shuffle(w.steps.Add(1), width); block < w.blocks {
			return int64(block) * w.blockSize
		}
	}
}

// shuffle permutes the numbers of that many bits: each of its steps can be undone.
func shuffle(x uint64, width int) uint64 {
	const odd, seed, rounds = 0x9e3779b97f4a7c15, 0x2545f4914f6cdd1d, 3
	for range rounds {
		x = (x*odd + seed) & (1<<width - 1)
		x ^= x >> (width/2 + 1)
	}
	return x
}
