//go:build linux && !race

// The race detector makes atomics on a stack of its own, where a fault is fatal.

package mem_test

import (
	"testing"

	"golang.org/x/sys/unix"

	"github.com/ringfab/ringfab/internal/mem"
)

func TestFaultsAreReported(t *testing.T) {
	readOnly, err := unix.Mmap(-1, 0, 4096, unix.PROT_READ, unix.MAP_PRIVATE|unix.MAP_ANON)
	if err != nil {
		t.Fatal(err)
	}
	defer unix.Munmap(readOnly) //nolint:errcheck // it was mapped
	if mem.CopyToUser(readOnly, []byte{1}) || !mem.CopyFromUser(make([]byte, 1), readOnly) {
		t.Error("Copy misjudges read-only memory")
	}
	for _, size := range []int{4, 8} {
		if _, ok := mem.Update(readOnly[:size], func(old uint64) uint64 { return old + 1 }); ok {
			t.Errorf("updated %d read-only bytes", size)
		}
	}
}
