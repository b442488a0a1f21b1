package host

import (
	"errors"
	"fmt"
	"os"
	"runtime"
	"strconv"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// CPUTime returns the user and system time that the process has used.
func CPUTime() time.Duration {
	var now unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_PROCESS_CPUTIME_ID, &now) // fails only for an unknown clock
	return time.Duration(now.Nano())
}

// CurrentLimits returns the limits in force.
func CurrentLimits() Limits {
	limits := Limits{Memory: Unlimited, LockedMemory: rlimit(unix.RLIMIT_MEMLOCK), Descriptors: rlimit(unix.RLIMIT_NOFILE)}
	var info unix.Sysinfo_t
	if unix.Sysinfo(&info) == nil {
		limits.Memory = int64(info.Totalram) * int64(info.Unit)
	}
	if text, err := os.ReadFile("/sys/fs/cgroup/memory.max"); err == nil {
		if bytes, err := strconv.ParseInt(strings.TrimSpace(string(text)), 10, 64); err == nil {
			limits.Memory = min(limits.Memory, bytes)
		}
	}
	return limits
}

func rlimit(resource int) int64 {
	var limit unix.Rlimit
	if unix.Getrlimit(resource, &limit) != nil {
		return Unlimited
	}
	return int64(min(limit.Cur, Unlimited))
}

// Sysctl returns a kernel setting such as "kernel.osrelease", or "" if it cannot be read.
func Sysctl(name string) string {
	text, err := os.ReadFile("/proc/sys/" + strings.ReplaceAll(name, ".", "/"))
	if err != nil {
		return ""
	}
	return strings.TrimSpace(string(text))
}

// PinProcess confines every thread to one CPU, as if taskset had started the process.
func PinProcess(cpu int) error {
	// A thread that starts during the first pass may inherit the old mask.
	for range 2 {
		threads, err := os.ReadDir("/proc/self/task")
		if err != nil {
			return fmt.Errorf("list the threads to pin: %w", err)
		}
		for _, thread := range threads {
			id, err := strconv.Atoi(thread.Name())
			if err != nil {
				continue
			}
			if err := pin(id, cpu); err != nil && !errors.Is(err, unix.ESRCH) {
				return err
			}
		}
	}
	if os.Getenv("GOMAXPROCS") == "" {
		runtime.GOMAXPROCS(1)
	}
	return nil
}

// PinGoroutine confines the calling goroutine to one CPU for the rest of its life.
func PinGoroutine(cpu int) error {
	var current unix.CPUSet
	if unix.SchedGetaffinity(0, &current) == nil && current.Count() == 1 && current.IsSet(cpu) {
		return nil
	}
	runtime.LockOSThread() // never unlocked, so the pinned thread ends with the goroutine
	return pin(0, cpu)
}

func pin(thread, cpu int) error {
	var set unix.CPUSet
	if cpu >= 0 {
		set.Set(cpu)
	}
	if err := unix.SchedSetaffinity(thread, &set); err != nil {
		return fmt.Errorf(`CPU "%d" is absent or not allowed to this process: %w`, cpu, err)
	}
	return nil
}

// OwnProcessGroup keeps the terminal's Ctrl-C from a child process.
func OwnProcessGroup() *syscall.SysProcAttr { return &syscall.SysProcAttr{Setpgid: true} }
