//go:build !linux

package host

import (
	"errors"
	"net"
	"syscall"
	"time"
)

// CPUTime is not measured on this system.
func CPUTime() time.Duration { return 0 }

// RunQueueWait is not measured on this system.
func RunQueueWait() time.Duration { return 0 }

// TCPOf reads nothing on this system.
func TCPOf(net.Conn) TCP { return TCP{} }

// CurrentLimits knows of none on this system.
func CurrentLimits() Limits {
	return Limits{Memory: Unlimited, LockedMemory: Unlimited, Descriptors: Unlimited}
}

// Sysctl reads nothing on this system.
func Sysctl(string) string { return "" }

// PinProcess is not supported on this system.
func PinProcess(int, int) error { return errors.ErrUnsupported }

// PinGoroutine is not supported on this system.
func PinGoroutine(int) (func(), error) { return nil, errors.ErrUnsupported }

// OwnProcessGroup asks for nothing on this system.
func OwnProcessGroup() *syscall.SysProcAttr { return nil }
