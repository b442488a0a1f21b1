package host

import (
	"errors"
	"fmt"
	"os"
	"runtime"
	"strconv"
	"time"

	"golang.org/x/sys/unix"
)

// CPUTime returns the user and system time that the process has used.
func CPUTime() time.Duration {
	var now unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_PROCESS_CPUTIME_ID, &now) // fails only for an unknown clock
	return time.Duration(now.Nano())
}

// RunQueueWait returns how long the process's threads have been ready to run but without a CPU.
// It leaves out threads that have ended, and is 0 on a kernel that keeps no such account.
func RunQueueWait() (total time.Duration) {
	ids, _ := threads()
	for _, id := range ids {
		var running, waiting time.Duration
		if text, err := os.ReadFile(fmt.Sprintf("/proc/self/task/%d/schedstat", id)); err == nil {
			_, _ = fmt.Sscan(string(text), &running, &waiting)
		}
		total += waiting
	}
	return total
}

func threads() (ids []int, err error) {
	entries, err := os.ReadDir("/proc/self/task")
	for _, entry := range entries {
		if id, err := strconv.Atoi(entry.Name()); err == nil {
			ids = append(ids, id)
		}
	}
	return ids, err
}

// PinProcess confines every thread to count CPUs from first on, as if taskset had started the process.
func PinProcess(first, count int) error {
	var set unix.CPUSet
	for cpu := first; cpu < first+count; cpu++ {
		// The kernel would take a set in which only some CPUs exist.
		unpin, err := PinGoroutine(cpu)
		if err != nil {
			return err
		}
		unpin()
		set.Set(cpu)
	}
	// A thread that starts during the first pass may inherit the old mask.
	for range 2 {
		ids, err := threads()
		if err != nil {
			return fmt.Errorf("list the threads to pin: %w", err)
		}
		for _, id := range ids {
			if err := unix.SchedSetaffinity(id, &set); err != nil && !errors.Is(err, unix.ESRCH) {
				return fmt.Errorf("pin thread %d: %w", id, err)
			}
		}
	}
	if os.Getenv("GOMAXPROCS") == "" {
		runtime.GOMAXPROCS(count)
	}
	return nil
}

// PinGoroutine confines the calling goroutine to one CPU, until it calls unpin.
func PinGoroutine(cpu int) (unpin func(), err error) {
	var before, only unix.CPUSet
	if cpu >= 0 {
		only.Set(cpu)
	}
	runtime.LockOSThread()
	if err = unix.SchedGetaffinity(0, &before); err == nil && before == only {
		runtime.UnlockOSThread() // the whole process is there, and a locked thread wakes more slowly
		return func() {}, nil
	} else if err == nil {
		err = unix.SchedSetaffinity(0, &only)
	}
	if err != nil {
		runtime.UnlockOSThread()
		return nil, fmt.Errorf(`CPU "%d" is absent or not allowed to this process: %w`, cpu, err)
	}
	return func() {
		if unix.SchedSetaffinity(0, &before) == nil { // or else the thread ends with the goroutine
			runtime.UnlockOSThread()
		}
	}, nil
}
