package main

import (
	"fmt"
	"math"
	"os"
	"strings"
	"testing"

	"github.com/ringfab/ringfab/examples/internal/child"
	"github.com/ringfab/ringfab/internal/testenv"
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

const size, tolerance = 61, 0.05 // the strips are uneven

var plate = strings.Fields(fmt.Sprint("-size ", size, " -tolerance ", tolerance))

// agreeWithASerialRun expects a line from each rank, in any order.
func agreeWithASerialRun(t *testing.T, ranks int, p *child.Process) {
	t.Helper()
	want := serial(size, tolerance)
	if want.steps < size {
		t.Fatalf("in %d steps, heat does not cross every strip", want.steps)
	}
	results := map[int]result{}
	for range ranks {
		var rank int
		var got result
		p.Scan(t, "rank %d: %d steps, last change %g, checksum %x", &rank, &got.steps, &got.change, &got.checksum)
		results[rank] = got
	}
	for rank := range ranks {
		if results[rank] != want {
			t.Errorf("rank %d of %d got %+v, want %+v", rank, ranks, results[rank], want)
		}
	}
	if err := p.Finish(); err != nil {
		t.Error(err)
	}
}

func TestWithoutALauncher(t *testing.T) { agreeWithASerialRun(t, 1, child.Start(t, plate...)) }

func TestUnderMpiexec(t *testing.T) {
	if !testenv.InNamespace(t) {
		return
	}
	for _, ranks := range []int{3, 8} {
		agreeWithASerialRun(t, ranks, child.StartUnder(t, testenv.Mpiexec(t, ranks), plate...))
	}
}

func TestRanksThatDisagreeOnTheSizeFail(t *testing.T) {
	if !testenv.InNamespace(t) {
		return
	}
	launcher := append(testenv.Mpiexec(t, 2), "sh", "-c", `exec "$0" -size $((8 + PMI_RANK))`)
	if err := child.StartUnder(t, launcher).Finish(); err == nil || !strings.Contains(err.Error(), "at step 0") {
		t.Errorf("got %v, want a failure at the first step", err)
	}
}

func TestBadUsageIsExplained(t *testing.T) {
	for args, want := range map[string]string{
		"-size 0":            "-size must",
		"-interface nowhere": `"nowhere"`,
	} {
		if err := child.Start(t, strings.Fields(args)...).Finish(); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want a failure that says %q", args, err, want)
		}
	}
}
