//go:build linux

package disk

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/ringfab/ringfab/bench/internal/pattern"
	"github.com/ringfab/ringfab/bench/internal/plan"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestPrepareFillsAMissingFileAndLeavesAnother(t *testing.T) {
	const size = 1<<20 + 5
	path := filepath.Join(t.TempDir(), "file")
	must(t, Prepare(path, size))
	must(t, Prepare(path, 2*size))
	contents, err := os.ReadFile(path)
	must(t, err)
	if len(contents) != size {
		t.Fatalf("%d bytes, want %d", len(contents), size)
	}
	must(t, pattern.Created.Check(contents[3:], 3))
	if pattern.Created.Check(contents[:64], 8) == nil || pattern.File(1).Check(contents[:64], 0) == nil {
		t.Error("bytes from another offset or another run pass")
	}
}

func TestOnlyAWriteTestMayWrite(t *testing.T) {
	path := filepath.Join(t.TempDir(), "file")
	must(t, Prepare(path, 8))
	for _, test := range plan.Tests() {
		for _, beside := range []int64{0, 8} {
			file, err := Open(path, plan.Plan{Test: test, Size: 8, Beside: beside, File: true})
			must(t, err)
			if _, err := file.WriteAt([]byte{1}, 0); (err == nil) != (test.Verb == plan.Write && beside == 0) {
				t.Errorf("%s beside %d: a write gave %v", test.Name, beside, err)
			}
			must(t, file.Close())
		}
	}
}

func TestOpenKeepsThePathToItself(t *testing.T) {
	dir := t.TempDir()
	must(t, Prepare(filepath.Join(dir, "small"), 8))
	must(t, syscall.Mkfifo(filepath.Join(dir, "fifo"), 0o600))
	for name, want := range map[string]string{"small": "less than one access", "fifo": "not a regular file", "missing": "no such file"} {
		_, err := Open(filepath.Join(dir, name), plan.Plan{Size: 9, File: true})
		if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), dir) {
			t.Errorf("%s: %v, want %q", name, err, want)
		}
	}
}

func TestWalkVisitsEveryBlockOnceInEachRound(t *testing.T) {
	p := plan.Plan{Size: 10, File: true}
	for _, blocks := range []int64{1, 2, 3, 64, 65, 1000} {
		walk, twin := NewWalk(p, blocks*p.Size+9), NewWalk(p, blocks*p.Size+9)
		for range 2 {
			var offsets []int64
			for range blocks {
				if offsets = append(offsets, walk.Next()); twin.Next() != offsets[len(offsets)-1] {
					t.Fatal("two runs differ")
				}
			}
			if blocks > 3 && slices.IsSorted(offsets) {
				t.Errorf("%d blocks come in order", blocks)
			}
			slices.Sort(offsets)
			for i, offset := range offsets {
				if offset != int64(i)*p.Size {
					t.Fatalf("%d blocks: %v", blocks, offsets)
				}
			}
		}
	}
}
