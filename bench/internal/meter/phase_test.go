package meter

import (
	"testing"
	"time"
)

func TestLatencies(t *testing.T) {
	phase := NewPhase(Unbounded)
	if _, ok := phase.Latencies(); ok {
		t.Error("an empty phase has latencies")
	}
	for n := range time.Duration(1000) {
		phase.Record(n + 1)
	}
	want := Latencies{Min: 1, Mean: 500, P50: 500, P99: 990, P999: 999, Max: 1000}
	if got, _ := phase.Latencies(); got != want || phase.Done() != 1000 {
		t.Errorf("%d samples give %+v, want %+v", phase.Done(), got, want)
	}
	if allocs := testing.AllocsPerRun(100, func() { phase.Record(phase.Now()) }); allocs != 0 {
		t.Errorf("a sample allocates %v times", allocs)
	}
}

func TestMergedPhasesGiveOneDistribution(t *testing.T) {
	slow, fast := NewPhase(Unbounded), NewPhase(Unbounded)
	for n := range time.Duration(500) {
		fast.Record(n + 1)
		slow.Record(n + 501)
	}
	fast.CountBeside(7)
	slow.Merge(fast)
	want := Latencies{Min: 1, Mean: 500, P50: 500, P99: 990, P999: 999, Max: 1000}
	if got, _ := slow.Latencies(); got != want || slow.Done() != 1000 || slow.Beside() != 7 {
		t.Errorf("%d samples and %d bytes beside give %+v, want %+v", slow.Done(), slow.Beside(), got, want)
	}
}

func TestClaims(t *testing.T) {
	bounded, stopped := NewPhase(2), NewPhase(Unbounded)
	stopped.Stop()
	for i, want := range [][2]bool{{true, true}, {true, false}, {false, false}} {
		if got := [2]bool{bounded.Claim(), stopped.Claim()}; got != want {
			t.Errorf("claim %d of a bounded and a stopped phase: %v, want %v", i, got, want)
		}
	}
}
