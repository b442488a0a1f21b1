package meter

import (
	"runtime"
	"time"

	"github.com/ringfab/ringfab/bench/internal/host"
)

// Usage is what one side has spent.
type Usage struct {
	CPU      time.Duration `json:"cpu_ns"`
	Allocs   uint64        `json:"allocs"`
	Syscalls uint64        `json:"syscalls"`
}

// CurrentUsage returns the process's totals beside the caller's count of
// system calls. It stops the world, so call it outside a timed stretch.
func CurrentUsage(syscalls uint64) Usage {
	var memory runtime.MemStats
	runtime.ReadMemStats(&memory)
	return Usage{CPU: host.CPUTime(), Allocs: memory.Mallocs, Syscalls: syscalls}
}

// Since returns what was spent after an earlier reading.
func (u Usage) Since(earlier Usage) Usage {
	return Usage{CPU: u.CPU - earlier.CPU, Allocs: u.Allocs - earlier.Allocs, Syscalls: u.Syscalls - earlier.Syscalls}
}

// LiveMemory collects garbage and returns the bytes of heap and stacks that remain.
func LiveMemory() int64 {
	var memory runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&memory)
	return int64(memory.HeapAlloc + memory.StackInuse)
}
