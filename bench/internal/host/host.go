// Package host reads and sets what the operating system knows about this process.
package host

import (
	"os"
	"time"
)

// Unlimited stands for a limit that is not set.
const Unlimited = 1 << 62

// TCP is the kernel's account of one connection.
type TCP struct {
	RTT         time.Duration // smoothed
	Retransmits int64         // segments, ever
}

// Name returns the host's name, or "" if it cannot be read.
func Name() string {
	name, _ := os.Hostname()
	return name
}

// Limits are the most that this process can have.
type Limits struct {
	Memory       int64 // bytes of RAM, or the control group's share of it
	LockedMemory int64 // bytes
	Descriptors  int64
}
