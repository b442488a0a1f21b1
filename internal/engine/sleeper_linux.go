package engine

import (
	"encoding/binary"
	"errors"
	"os"
	"sync/atomic"
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

const (
	// muteAfter is how many polls without a sleep mute the gate.
	muteAfter = 32
	// maxNetpollWait bounds a YieldToNetpoller that other goroutines keep from ending.
	maxNetpollWait = 100 * time.Microsecond
)

var longAgo = time.Unix(1, 0)

// sleeper waits for an epoll set in Go's netpoller, as package net waits for a
// socket, so that a sleep holds neither a thread nor a P.
//
// The netpoller watches a second epoll descriptor, the gate, and the gate watches
// the set. While passes follow each other without a sleep the gate is muted, or
// every event would wake an idle thread for nothing.
type sleeper struct {
	set      int // the poller opens and closes it
	gate     polledFile
	doorbell polledFile    // an eventfd, for YieldToNetpoller
	syscalls atomic.Uint64 // of the whole engine

	asleep atomic.Bool
	timed  bool // the gate has a deadline
	awake  int  // polls since the last sleep, up to muteAfter

	busyPolls, hasNAPI bool
}

// polledFile is a descriptor in Go's netpoller, on which one goroutine at a time waits.
type polledFile struct {
	fd   int
	file *os.File
	raw  syscall.RawConn
	// ready runs once the netpoller is sure to notice an event, and may make the wait needless.
	ready   func() bool
	waited  bool
	attempt func(uintptr) bool // kept, since making it allocates
}

func (f *polledFile) open(fd int, name string, ready func() bool) (err error) {
	err = unix.SetNonblock(fd, true)
	f.fd, f.file, f.ready = fd, os.NewFile(uintptr(fd), name), ready
	f.attempt = func(uintptr) bool {
		done := f.waited || f.ready()
		f.waited = true
		return done
	}
	if err == nil {
		err = f.file.SetReadDeadline(time.Time{}) // it fails unless the netpoller took the file
	}
	if err == nil {
		f.raw, err = f.file.SyscallConn()
	}
	if err != nil {
		return errors.Join(err, f.file.Close())
	}
	return nil
}

// wait returns after an event, or at the file's deadline.
func (f *polledFile) wait() {
	f.waited = false
	_ = f.raw.Read(f.attempt) // the deadline is no failure
}

func (f *polledFile) setDeadline(t time.Time) { _ = f.file.SetReadDeadline(t) } // open has tried it

func (s *sleeper) open(busyPoll time.Duration) error {
	gate, err := unix.EpollCreate1(unix.EPOLL_CLOEXEC)
	if err != nil {
		return os.NewSyscallError("epoll_create1", err)
	}
	if err := s.gate.open(gate, "ringfab gate", s.gateIsReady); err != nil {
		return err
	}
	if err := s.control(unix.EPOLL_CTL_ADD, s.set, unix.EPOLLIN); err != nil {
		return errors.Join(err, s.gate.file.Close())
	}
	doorbell, err := unix.Eventfd(0, unix.EFD_CLOEXEC)
	if err = os.NewSyscallError("eventfd", err); err == nil {
		err = s.doorbell.open(doorbell, "ringfab doorbell", s.ringDoorbell)
	}
	if err != nil {
		return errors.Join(err, s.gate.file.Close())
	}
	s.hasNAPI = setBusyPoll(s.set, busyPoll)
	s.busyPolls = s.hasNAPI && busyPoll > 0
	return nil
}

func (s *sleeper) close() error { return errors.Join(s.gate.file.Close(), s.doorbell.file.Close()) }

// control changes what the gate watches.
func (s *sleeper) control(how, fd int, events uint32) error {
	s.syscalls.Add(1)
	return os.NewSyscallError("epoll_ctl", unix.EpollCtl(s.gate.fd, how, fd, &unix.EpollEvent{Events: events}))
}

func (s *sleeper) muted() bool { return s.awake == muteAfter }

func (s *sleeper) noteAwake() {
	if !s.muted() && !s.asleep.Load() {
		if s.awake++; s.muted() {
			_ = s.control(unix.EPOLL_CTL_MOD, s.set, 0) // it is only a saving
		}
	}
}

func (p *poller) PrepareSleep() {
	if p.muted() {
		if err := p.control(unix.EPOLL_CTL_MOD, p.set, unix.EPOLLIN); err != nil {
			p.fail(err)
		}
	}
	if p.timed {
		p.gate.setDeadline(time.Time{})
	}
	p.awake, p.timed, p.nextPoll = 0, false, 0
	p.asleep.Store(true)
	if p.Pending() {
		p.Wake()
	}
}

func (s *sleeper) Sleep() {
	if !s.busyPolls || !s.busyPoll() {
		s.gate.wait()
	}
	s.asleep.Store(false)
}

// gateIsReady leaves the events in the set, for Poll.
func (s *sleeper) gateIsReady() bool {
	var event [1]unix.EpollEvent
	s.syscalls.Add(1)
	n, _ := epollCheck(s.gate.fd, event[:])
	return n > 0
}

func (s *sleeper) Wake() {
	if s.asleep.Load() {
		s.wakeAt(longAgo)
	}
}

func (s *sleeper) wakeAt(t time.Time) {
	s.timed = true
	s.gate.setDeadline(t)
}

// YieldToNetpoller waits for an event that has happened already. Only a look at
// the netpoller can find it, and that finds every other goroutine's too.
func (s *sleeper) YieldToNetpoller() {
	s.doorbell.setDeadline(time.Now().Add(maxNetpollWait))
	s.doorbell.wait()
	s.doorbell.setDeadline(time.Time{})
}

// YieldCore lets other threads run that wait for the caller's core.
func YieldCore() { _, _, _ = unix.Syscall(unix.SYS_SCHED_YIELD, 0, 0, 0) }

func (s *sleeper) ringDoorbell() (failed bool) { return ringBell(s.doorbell.fd) }

// ringBell adds to an eventfd. Each time is an edge, so nobody needs to read it.
func ringBell(fd int) (failed bool) {
	var one [8]byte
	binary.NativeEndian.PutUint64(one[:], 1)
	_, _, errno := unix.RawSyscall(unix.SYS_WRITE, uintptr(fd), uintptr(unsafe.Pointer(&one)), uintptr(len(one)))
	return errno != 0
}

// epollCheck is epoll_wait with no waiting, which the scheduler need not hear of.
func epollCheck(fd int, events []unix.EpollEvent) (int, unix.Errno) {
	n, _, errno := unix.RawSyscall6(unix.SYS_EPOLL_PWAIT, uintptr(fd), uintptr(unsafe.Pointer(&events[0])), uintptr(len(events)), 0, 0, 0)
	if errno != 0 {
		return 0, errno
	}
	return int(n), 0
}
