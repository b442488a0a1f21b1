package meter

import (
	"runtime"
	"time"

	"github.com/ringfab/ringfab/bench/internal/host"
)

// Usage is what one side has spent. Syscalls are one domain's, and the rest is its whole process's.
type Usage struct {
	CPU      time.Duration `json:"cpu_ns"`
	Allocs   uint64        `json:"allocs"`
	Syscalls uint64        `json:"syscalls"`

	// An older server reports none of these.
	Elapsed      time.Duration `json:"elapsed_ns,omitempty"`
	RunQueueWait time.Duration `json:"run_queue_wait_ns,omitempty"`
	Procs        int           `json:"procs,omitempty"` // GOMAXPROCS
}

// Start returns a function that says what has been spent since. Both stop the
// world, so call them outside a timed stretch.
func Start(syscalls func() uint64, withRunQueue bool) (spent func() Usage) {
	read := func() Usage {
		var memory runtime.MemStats
		runtime.ReadMemStats(&memory)
		return Usage{CPU: host.CPUTime(), Allocs: memory.Mallocs, Syscalls: syscalls()}
	}
	var before Usage
	began := time.Now()
	runQueueWait := func() time.Duration { return 0 }
	if withRunQueue {
		runQueueWait = host.RunQueueWait
	}
	waited := runQueueWait() // it allocates, so it is read first and last
	spent = func() Usage {
		now := read()
		return Usage{
			CPU: now.CPU - before.CPU, Allocs: now.Allocs - before.Allocs, Syscalls: now.Syscalls - before.Syscalls,
			Elapsed: time.Since(began), RunQueueWait: max(0, runQueueWait()-waited), Procs: runtime.GOMAXPROCS(0),
		}
	}
	before = read()
	return spent
}

// With adds the usage of another domain of the same process, over about the same time.
func (u Usage) With(other Usage) Usage {
	return Usage{
		CPU: max(u.CPU, other.CPU), Allocs: max(u.Allocs, other.Allocs), Syscalls: u.Syscalls + other.Syscalls,
		Elapsed: max(u.Elapsed, other.Elapsed), RunQueueWait: max(u.RunQueueWait, other.RunQueueWait), Procs: max(u.Procs, other.Procs),
	}
}

// Shortage returns the share of their time in which that many spinning goroutines had no CPU,
// or 0 if it is too little to matter.
//
// It takes two signs together, since either misleads alone. CPU time may leave out the kernel's
// work on packets, and threads that do not spin also wait in the run queue.
func (u Usage) Shortage(spinners int) float64 {
	const leastShare, leastTime = 0.2, 20 * time.Millisecond
	wanted, waited := time.Duration(spinners)*u.Elapsed, u.RunQueueWait
	if spinners > u.Procs {
		waited += time.Duration(spinners-u.Procs) * u.Elapsed // in Go's own run queue
	}
	lost := min(wanted-u.CPU, waited)
	if share := float64(lost) / float64(wanted); lost >= leastTime && share >= leastShare {
		return share
	}
	return 0
}

// LiveMemory collects garbage and returns the bytes of heap and stacks that remain.
func LiveMemory() int64 {
	var memory runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&memory)
	return int64(memory.HeapAlloc + memory.StackInuse)
}
