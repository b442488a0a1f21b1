package engine

import (
	"encoding/binary"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"sync/atomic"
	"unsafe"

	"golang.org/x/sys/unix"
)

// epoll is the engine on ordinary non-blocking sockets, for where io_uring is refused.
type epoll struct {
	kernelSockets
	fd, wakeFD int
	staging    []byte
	sockets    map[int32]*Socket // those in the epoll set
	toArm      []*Socket
	vectors    vectors

	ready          [256]unix.EpollEvent
	events, handed []Event

	asleep   atomic.Bool
	syscalls atomic.Uint64
}

// NewEpoll returns an engine on epoll.
func NewEpoll(Options) (Engine, error) {
	fd, err := unix.EpollCreate1(unix.EPOLL_CLOEXEC)
	if err != nil {
		return nil, os.NewSyscallError("epoll_create1", err)
	}
	wakeFD, err := unix.Eventfd(0, unix.EFD_CLOEXEC|unix.EFD_NONBLOCK)
	if err != nil {
		return nil, errors.Join(os.NewSyscallError("eventfd", err), unix.Close(fd))
	}
	return &epoll{fd: fd, wakeFD: wakeFD, staging: make([]byte, stagingOut+stagingIn), sockets: map[int32]*Socket{}}, nil
}

func (e *epoll) Close() error { return errors.Join(unix.Close(e.fd), unix.Close(e.wakeFD)) }

func (e *epoll) Features() []Feature {
	const remedy = "needs the io_uring engine"
	return []Feature{
		{Name: "registered buffers", Remedy: remedy},
		{Name: "FIXED opcodes on sockets", Remedy: remedy},
		{Name: "zero-copy sends", Remedy: remedy},
		{Name: "NAPI busy polling", Remedy: remedy},
	}
}

func (e *epoll) Syscalls() uint64 { return e.syscalls.Load() }
func (e *epoll) Staging() (out, in []byte) {
	return e.staging[:stagingOut:stagingOut], e.staging[stagingOut:]
}
func (e *epoll) Pin([]byte) func()    { return nil }
func (e *epoll) CanLend([]byte) bool  { return false }
func (e *epoll) Pending() bool        { return len(e.toArm) > 0 || len(e.events) > 0 }
func (e *epoll) Adopt(fd int) *Socket { return &Socket{FD: fd} }

func (e *epoll) Dial(peer, source netip.AddrPort, t Tuning) (*Socket, error) {
	fd, addr, err := openDialer(peer, source, t)
	if err != nil {
		return nil, err
	}
	s := e.Adopt(fd)
	errno, failed := errors.AsType[unix.Errno](unix.Connect(fd, addr))
	if failed && errno != unix.EINPROGRESS && errno != unix.EINTR {
		e.events = append(e.events, Event{Socket: s, Kind: Connected, Err: classify(errno)})
	} else {
		e.Arm(s, Connected)
	}
	return s, nil
}

func (e *epoll) Listen(addr netip.AddrPort, t Tuning) (*Socket, error) {
	fd, err := openListener(addr, t)
	if err != nil {
		return nil, err
	}
	return e.Adopt(fd), nil
}

func (e *epoll) ListenFile(f *os.File) (*Socket, error) {
	fd, err := duplicateListener(f)
	if err != nil {
		return nil, err
	}
	return &Socket{FD: fd, shared: true}, nil
}

func (e *epoll) Detach(s *Socket) int {
	fd := s.FD
	if e.sockets[int32(fd)] == s {
		delete(e.sockets, int32(fd))
		_ = unix.EpollCtl(e.fd, unix.EPOLL_CTL_DEL, fd, nil) // it is in the set
	}
	s.FD, s.Owner = -1, nil
	return fd
}

func (e *epoll) CloseSocket(s *Socket) { closeSocket(&Socket{FD: e.Detach(s), shared: s.shared}) }

func (e *epoll) Arm(s *Socket, kind Kind) {
	if s.armed&kind.bit() == 0 {
		s.armed |= kind.bit()
		e.update(s)
	}
}

// update notes that the kernel's one-shot interest in s must be set anew.
func (e *epoll) update(s *Socket) {
	if s.wanted == 0 {
		s.wanted = 1
		e.toArm = append(e.toArm, s)
	}
}

var epollEvents = [...]uint32{
	Readable: unix.EPOLLIN, Writable: unix.EPOLLOUT, HungUp: unix.EPOLLRDHUP,
	Connected: unix.EPOLLOUT, Accepted: unix.EPOLLIN,
}

func (e *epoll) applyArms() {
	for _, s := range e.toArm {
		if s.wanted = 0; s.FD < 0 {
			continue
		}
		interest := unix.EpollEvent{Events: unix.EPOLLONESHOT, Fd: int32(s.FD)}
		for kind, events := range epollEvents {
			if s.armed&Kind(kind).bit() != 0 {
				interest.Events |= events
			}
		}
		how := unix.EPOLL_CTL_MOD
		if e.sockets[interest.Fd] != s {
			e.sockets[interest.Fd], how = s, unix.EPOLL_CTL_ADD
		}
		e.syscalls.Add(1)
		if err := unix.EpollCtl(e.fd, how, s.FD, &interest); err != nil {
			delete(e.sockets, interest.Fd)
			e.report(s, unix.EPOLLERR, fmt.Errorf("epoll_ctl: %w", err))
		}
	}
	clear(e.toArm)
	e.toArm = e.toArm[:0]
}

func (e *epoll) Run(transfers []Transfer) []Event {
	for i := range transfers {
		e.transfer(&transfers[i])
	}
	e.applyArms()
	e.syscalls.Add(1)
	n, _ := unix.EpollWait(e.fd, e.ready[:], 0) // a signal only postpones the events
	for _, ready := range e.ready[:max(n, 0)] {
		s := e.sockets[ready.Fd]
		e.report(s, ready.Events, nil)
		if s.armed != 0 {
			e.update(s)
		}
	}
	if len(e.events) == 0 {
		return nil
	}
	e.Wake() // the sleeper may have missed what we took
	clear(e.handed)
	e.events, e.handed = e.handed[:0], e.events
	return e.handed
}

func (e *epoll) transfer(t *Transfer) {
	e.syscalls.Add(1)
	call := uintptr(unix.SYS_RECVMSG)
	if t.Send {
		call = unix.SYS_SENDMSG
	}
	message, attempted := e.vectors.message(0, t.Bufs)
	n, _, errno := unix.RawSyscall(call, uintptr(t.Socket.FD), uintptr(unsafe.Pointer(message)), unix.MSG_DONTWAIT|unix.MSG_NOSIGNAL)
	e.vectors.forget(0)
	if errno != 0 {
		t.settle(-int(errno), attempted)
	} else {
		t.settle(int(n), attempted)
	}
}

func (e *epoll) report(s *Socket, happened uint32, err error) {
	for i, events := range epollEvents {
		kind := Kind(i)
		if s.armed&kind.bit() == 0 || happened&(events|unix.EPOLLERR|unix.EPOLLHUP) == 0 {
			continue
		}
		s.armed &^= kind.bit()
		event := Event{Socket: s, Kind: kind, Err: err}
		switch {
		case err != nil:
		case kind == Connected:
			event.Err = takeError(s)
		case kind == Accepted:
			e.syscalls.Add(1)
			event.FD, _, event.Err = unix.Accept4(s.FD, socketFlags)
			if errno, failed := errors.AsType[unix.Errno](event.Err); failed {
				event.Err = classify(errno)
			}
		}
		e.events = append(e.events, event)
	}
}

func (e *epoll) PrepareSleep() { e.asleep.Store(true) }

// Sleep polls the epoll descriptor, which leaves its events to Run.
func (e *epoll) Sleep() {
	e.syscalls.Add(1)
	fds := [...]unix.PollFd{{Fd: int32(e.fd), Events: unix.POLLIN}, {Fd: int32(e.wakeFD), Events: unix.POLLIN}}
	_, _ = unix.Poll(fds[:], -1) // Sleep may return for no reason
	e.asleep.Store(false)
	if fds[1].Revents != 0 {
		var count [8]byte
		_, _ = unix.Read(e.wakeFD, count[:]) // it only resets the counter
	}
}

func (e *epoll) Wake() {
	if e.asleep.Swap(false) {
		var one [8]byte
		binary.NativeEndian.PutUint64(one[:], 1)
		e.syscalls.Add(1)
		_, _ = unix.Write(e.wakeFD, one[:]) // a full counter wakes the sleeper too
	}
}
