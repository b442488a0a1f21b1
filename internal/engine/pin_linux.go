package engine

import (
	"cmp"
	"errors"
	"slices"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/ringfab/ringfab/internal/mem"
	"github.com/ringfab/ringfab/ring"
)

const (
	pinSlots    = 1024
	stagingSlot = 0
)

// stagingPinned is what all engines of this process have pinned for staging.
// It stays under half of the memlock limit, so that further rings still fit.
var stagingPinned atomic.Int64

var errMemlock = errors.New("RLIMIT_MEMLOCK leaves no room; raise it with ulimit -l, LimitMEMLOCK= or --ulimit memlock=")

func memlockLimit() uint64 {
	var limit unix.Rlimit
	if unix.Getrlimit(unix.RLIMIT_MEMLOCK, &limit) != nil {
		return 0
	}
	return limit.Cur
}

type pin struct {
	bytes []byte
	slot  uint16
}

// pinTable tracks a ring's registered buffers.
type pinTable struct {
	ring    *ring.Ring // nil if there is no table
	staging []byte     // nil if it is not pinned
	err     error      // why not
	regions []pin      // by address
	free    []uint16
	used    uint16
}

func (t *pinTable) open(r *ring.Ring, staging []byte) {
	if t.err = r.RegisterBuffers(pinSlots); t.err != nil {
		return
	}
	t.ring, t.used, t.err = r, stagingSlot+1, errMemlock
	if uint64(stagingPinned.Add(int64(len(staging)))) <= memlockLimit()/2 {
		t.err = r.UpdateBuffer(stagingSlot, staging)
	}
	if t.err != nil {
		stagingPinned.Add(-int64(len(staging)))
		return
	}
	t.staging = staging
}

// close frees the slot now, since a closed ring returns its charge only later.
func (t *pinTable) close() {
	if t.staging != nil {
		_ = t.ring.UpdateBuffer(stagingSlot, nil) // closing the ring does it too
		stagingPinned.Add(-int64(len(t.staging)))
	}
	*t = pinTable{err: t.err}
}

// after returns the index of the first region that starts beyond p's start.
func (t *pinTable) after(p []byte) int {
	i, _ := slices.BinarySearchFunc(t.regions, mem.Address(p)+1, func(r pin, addr uintptr) int {
		return cmp.Compare(mem.Address(r.bytes), addr)
	})
	return i
}

func (t *pinTable) find(p []byte) (slot uint16, pinned bool) {
	if mem.Within(p, t.staging) {
		return stagingSlot, true
	}
	if i := t.after(p) - 1; i >= 0 && mem.Within(p, t.regions[i].bytes) {
		return t.regions[i].slot, true
	}
	return 0, false
}

// pin returns nil if the table is full or the kernel declines.
func (t *pinTable) pin(p []byte) (unpin func()) {
	if t.ring == nil || len(p) == 0 {
		return nil
	}
	if len(t.free) == 0 && t.used < pinSlots {
		t.free = append(t.free, t.used)
		t.used++
	}
	last := len(t.free) - 1
	if last < 0 || t.ring.UpdateBuffer(t.free[last], p) != nil {
		return nil
	}
	slot := t.free[last]
	t.free = t.free[:last]
	t.regions = slices.Insert(t.regions, t.after(p), pin{p, slot})
	return func() {
		t.regions = slices.DeleteFunc(t.regions, func(r pin) bool { return r.slot == slot })
		_ = t.ring.UpdateBuffer(slot, nil) // the slot's next use replaces it anyway
		t.free = append(t.free, slot)
	}
}
