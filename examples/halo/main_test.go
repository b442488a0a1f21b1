package main

import (
	"fmt"
	"math"
	"os"
	"strings"
	"testing"

	"github.com/ringfab/ringfab/examples/internal/child"
)

func TestMain(m *testing.M) {
	// The race detector otherwise sleeps for a second as each child exits.
	_ = os.Setenv("GORACE", "atexit_sleep_ms=0 "+os.Getenv("GORACE"))
	child.Main(m, main)
}

type result struct {
	steps    int
	change   float64
	checksum uint64
}

// serial solves the whole plate as one strip, with no messages.
func serial(size int, tolerance float64) result {
	plate, r := newStrip(size, 0, 1), result{change: math.Inf(1)}
	for ; r.change >= tolerance; r.steps++ {
		r.change = plate.relax()
	}
	r.checksum = plate.checksum()
	return r
}

func TestRanksAgreeWithASerialRun(t *testing.T) {
	const size, tolerance = 61, 0.05 // the strips are uneven
	want := serial(size, tolerance)
	if want.steps < size {
		t.Fatalf("in %d steps, heat does not cross every strip", want.steps)
	}
	for _, ranks := range []int{1, 3, 8} {
		t.Run(fmt.Sprint(ranks, " ranks"), func(t *testing.T) {
			start := func(rank int, more string) *child.Process {
				args := fmt.Sprintf("-rank %d -ranks %d -size %d -tolerance %g %s", rank, ranks, size, tolerance, more)
				return child.Start(t, strings.Fields(args)...)
			}
			processes := []*child.Process{start(0, "")}
			var root string
			processes[0].Scan(t, "listening on %s", &root)
			for rank := 1; rank < ranks; rank++ {
				processes = append(processes, start(rank, "-root "+root))
			}
			for rank, p := range processes {
				var got result
				p.Scan(t, fmt.Sprint("rank ", rank, ": %d steps, last change %g, checksum %x"), &got.steps, &got.change, &got.checksum)
				if got != want {
					t.Errorf("rank %d got %+v, want %+v", rank, got, want)
				}
				if err := p.Finish(); err != nil {
					t.Error(err)
				}
			}
		})
	}
}

func TestRanksThatDisagreeOnTheSizeBothFail(t *testing.T) {
	first := child.Start(t, "-ranks", "2", "-size", "8")
	var root string
	first.Scan(t, "listening on %s", &root)
	second := child.Start(t, "-ranks", "2", "-size", "9", "-rank", "1", "-root", root)
	for rank, p := range []*child.Process{first, second} {
		if err := p.Finish(); err == nil || !strings.Contains(err.Error(), "at step 0") {
			t.Errorf("rank %d: got %v, want a failure at the first step", rank, err)
		}
	}
}

func TestBadUsageIsExplained(t *testing.T) {
	for args, want := range map[string]string{
		"-rank 1":          "-rank must",
		"-size 0":          "-size must",
		"-rank 1 -ranks 2": "-root must",
	} {
		if err := child.Start(t, strings.Fields(args)...).Finish(); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want a failure that says %q", args, err, want)
		}
	}
}
