package rma

import (
	"github.com/ringfab/ringfab/internal/disk"
	"github.com/ringfab/ringfab/internal/list"
)

// feeder has accesses take chunks from one share, in the order in which they came.
type feeder[T any] struct {
	share  disk.Share
	hungry list.List[T] // that need more
}

// feed calls takeChunk until nobody is hungry, or that reports that there is no memory.
func (f *feeder[T]) feed(takeChunk func(*T) bool) {
	for access := f.hungry.Head(); access != nil && takeChunk(access); {
		access = f.hungry.Head()
	}
}

// feeders are two, so that small accesses never wait for the memory that bulk holds.
type feeders[T any] [2]feeder[T]

// init has freed called for one that may have room again.
func (fs *feeders[T]) init(d *disk.Disk, freed func(*feeder[T])) {
	for i := range fs {
		fs[i].share.Init(d, func() { freed(&fs[i]) })
	}
}

func (fs *feeders[T]) forSize(n int) *feeder[T] {
	if n < disk.ChunkSize {
		return &fs[0]
	}
	return &fs[1]
}

func (fs *feeders[T]) stop() {
	for i := range fs {
		fs[i].share.Leave()
	}
}
