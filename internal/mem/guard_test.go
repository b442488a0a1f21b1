//go:build linux && !race

// The race detector makes atomics on a stack of its own, where a fault is fatal.

package mem_test

import (
	"bytes"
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
		if mem.Update(readOnly[:size], make([]uint32, 2), func(old, _ uint32) uint32 { return old + 1 }) {
			t.Errorf("updated %d read-only bytes", size)
		}
	}
}

func TestLargeCopiesStopAtTheShorterBuffer(t *testing.T) {
	src := bytes.Repeat([]byte("0123456"), 40_000)
	for _, n := range []int{0, 1, 64 << 10, 64<<10 + 1, len(src), len(src) + 5} {
		to, from := make([]byte, n), make([]byte, n)
		want := append(bytes.Clone(src), make([]byte, 5)...)[:n]
		if !mem.CopyToUser(to, src) || !mem.CopyFromUser(from, src) || !bytes.Equal(to, want) || !bytes.Equal(from, want) {
			t.Errorf("a copy into %d bytes went wrong", n)
		}
	}
}
