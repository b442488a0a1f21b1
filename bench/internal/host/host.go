// Package host reads and sets what the operating system knows about this process.
package host

// Unlimited stands for a limit that is not set.
const Unlimited = 1 << 62

// Limits are the most that this process can have.
type Limits struct {
	Memory       int64 // bytes of RAM, or the control group's share of it
	LockedMemory int64 // bytes
	Descriptors  int64
}
