package engine

import (
	"math"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// epollParams is the kernel's struct epoll_params.
type epollParams struct {
	busyPollMicros uint32
	_              uint16
	preferBusyPoll uint8
	_              uint8
}

// setBusyPoll makes a wait on an epoll set poll the network card first, if timeout
// is positive. Either way it reports whether the kernel can.
func setBusyPoll(set int, timeout time.Duration) bool {
	var params epollParams
	if timeout > 0 {
		params.busyPollMicros, params.preferBusyPoll = uint32(min(max(timeout.Microseconds(), 1), math.MaxInt32)), 1
	}
	_, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(set), unix.EPIOCSPARAMS, uintptr(unsafe.Pointer(&params)))
	return errno == 0
}

func (s *sleeper) napiFeature() Feature {
	return Feature{Name: "NAPI busy polling", Present: s.hasNAPI, Remedy: "use Linux 6.9 or later"}
}

// busyPoll reports whether polling the network card brought an event.
func (s *sleeper) busyPoll() bool {
	var edge unix.EpollEvent
	least := unix.Timespec{Nsec: 1} // the kernel polls for its full time before any timeout but zero
	s.syscalls.Add(1)
	n, _, errno := unix.Syscall6(unix.SYS_EPOLL_PWAIT2, uintptr(s.set), uintptr(unsafe.Pointer(&edge)), 1, uintptr(unsafe.Pointer(&least)), 0, 0)
	if errno != 0 || n == 0 {
		return false
	}
	// Only Poll may take an event, so have it reported again. That fails if the socket has left the set.
	s.syscalls.Add(1)
	_ = unix.EpollCtl(s.set, unix.EPOLL_CTL_MOD, int(edge.Fd), &unix.EpollEvent{Events: interest, Fd: edge.Fd})
	return true
}
