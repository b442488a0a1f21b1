package engine

import (
	"unsafe"

	"golang.org/x/sys/unix"
)

// epoll is the engine on ordinary system calls, for where io_uring is refused.
type epoll struct {
	poller
	staging
	vectors vectors
}

// NewEpoll returns an engine on epoll.
func NewEpoll(options Options) (Engine, error) {
	e := &epoll{staging: make(staging, stagingSize)}
	if err := e.open(e, options); err != nil {
		return nil, err
	}
	return e, nil
}

func (e *epoll) Close() error { return e.close() }

func (e *epoll) Features() []Feature {
	const remedy = "needs the io_uring engine"
	return []Feature{
		{Name: "registered buffers", Remedy: remedy},
		{Name: "FIXED opcodes on sockets", Remedy: remedy},
		{Name: fixedSendsFeature, Remedy: remedy},
		{Name: "zero-copy sends", Remedy: remedy},
		e.napiFeature(),
	}
}

func (e *epoll) Pin([]byte) func()   { return nil }
func (e *epoll) CanLend([]byte) bool { return false }

func (e *epoll) Run(transfers []Transfer) []Event {
	for i := range transfers {
		if t := &transfers[i]; t.Piped > 0 {
			e.splice(t)
		} else {
			e.transfer(t)
		}
	}
	return e.collect()
}

func (e *epoll) transfer(t *Transfer) {
	e.syscalls.Add(1)
	call := uintptr(unix.SYS_RECVMSG)
	if t.Send {
		call = unix.SYS_SENDMSG
	}
	flags := uintptr(t.flags() | unix.MSG_NOSIGNAL)
	message, attempted := e.vectors.message(0, t.Bufs)
	var n uintptr
	var errno unix.Errno
	t.staged = e.holds(t)
	if t.staged {
		n, _, errno = unix.RawSyscall(call, uintptr(t.Socket.FD), uintptr(unsafe.Pointer(message)), flags)
	} else {
		n, _, errno = unix.Syscall(call, uintptr(t.Socket.FD), uintptr(unsafe.Pointer(message)), flags)
	}
	e.vectors.forget(0)
	if errno != 0 {
		t.settle(-int(errno), attempted)
	} else {
		t.settle(int(n), attempted)
	}
	if !t.Send {
		e.noteRead(t)
	}
}

func (e *epoll) accept(listener *Socket) (int, unix.Errno) {
	if listener.shared && !e.mayAccept(listener.FD) {
		return -1, unix.EAGAIN
	}
	e.syscalls.Add(1)
	fd, _, errno := unix.Syscall6(unix.SYS_ACCEPT4, uintptr(listener.FD), 0, 0, socketFlags, 0, 0)
	return int(fd), errno
}

// mayAccept guards an accept on a shared socket. That call has no flag against waiting,
// and whoever has a copy can clear O_NONBLOCK for all, as os.File.Fd does. Either
// guard alone would do, if nobody acted between it and the accept.
func (e *epoll) mayAccept(listener int) bool {
	e.syscalls.Add(1)
	if n, err := unix.Poll([]unix.PollFd{{Fd: int32(listener), Events: unix.POLLIN}}, 0); n == 0 && err == nil {
		return false
	}
	e.syscalls.Add(1)
	_ = unix.SetNonblock(listener, true) // the accept reports a bad descriptor
	return true
}

func (e *epoll) connect(fd int, sockaddr []byte) unix.Errno {
	_, _, errno := unix.Syscall(unix.SYS_CONNECT, uintptr(fd), uintptr(unsafe.Pointer(&sockaddr[0])), uintptr(len(sockaddr)))
	return errno
}
