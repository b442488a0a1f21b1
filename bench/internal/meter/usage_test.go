package meter

import (
	"testing"
	"time"
)

func TestShortage(t *testing.T) {
	const ms = time.Millisecond
	for _, tc := range []struct {
		name     string
		usage    Usage
		spinners int
		elapsed  time.Duration
		want     float64
	}{
		{"a CPU to itself", Usage{CPU: 980 * ms, RunQueueWait: 20 * ms, Procs: 1}, 1, time.Second, 0},
		{"a busy moment", Usage{CPU: 880 * ms, RunQueueWait: 120 * ms, Procs: 1}, 1, time.Second, 0},
		{"half a CPU", Usage{CPU: 500 * ms, RunQueueWait: 700 * ms, Procs: 1}, 1, time.Second, 0.5},
		{"interrupts are accounted apart", Usage{CPU: 600 * ms, Procs: 1}, 1, time.Second, 0},
		{"only other threads wait", Usage{CPU: time.Second, RunQueueWait: 900 * ms, Procs: 1}, 1, time.Second, 0},
		{"more domains than GOMAXPROCS", Usage{CPU: time.Second, Procs: 1}, 4, time.Second, 0.75},
		{"one preemption in a short run", Usage{CPU: ms, RunQueueWait: 4 * ms, Procs: 1}, 1, 5 * ms, 0},
		{"an older server", Usage{CPU: 600 * ms}, 2, 0, 0},
	} {
		tc.usage.Elapsed = tc.elapsed
		if got := tc.usage.Shortage(tc.spinners); got != tc.want {
			t.Errorf("%s: %v, want %v", tc.name, got, tc.want)
		}
	}
}

func TestDomainsShareAllButTheirSystemCalls(t *testing.T) {
	got := Usage{CPU: 9, Allocs: 4, Syscalls: 10}.With(Usage{CPU: 8, Allocs: 5, Syscalls: 20})
	if want := (Usage{CPU: 9, Allocs: 5, Syscalls: 30}); got != want {
		t.Errorf("%+v, want %+v", got, want)
	}
}
