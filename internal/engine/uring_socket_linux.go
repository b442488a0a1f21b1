package engine

import (
	"errors"
	"net/netip"
	"os"

	"golang.org/x/sys/unix"

	"github.com/ringfab/ringfab/ring"
)

func (u *uring) Adopt(fd int) *Socket {
	s := &Socket{FD: fd, slot: int32(len(u.sockets))}
	if last := len(u.freeSlots) - 1; last >= 0 {
		s.slot, u.freeSlots = u.freeSlots[last], u.freeSlots[:last]
		u.sockets[s.slot] = s
	} else {
		u.sockets = append(u.sockets, s)
	}
	return s
}

func (u *uring) Dial(peer, source netip.AddrPort, t Tuning) (*Socket, error) {
	fd, addr, err := openDialer(peer, source, t)
	if err != nil {
		return nil, err
	}
	s := u.Adopt(fd)
	s.sockaddr = rawSockaddr(addr)
	u.Arm(s, Connected)
	return s, nil
}

func (u *uring) Listen(addr netip.AddrPort, t Tuning) (*Socket, error) {
	fd, err := openListener(addr, t)
	if err != nil {
		return nil, err
	}
	return u.adoptListener(fd, false)
}

// adoptListener waits for clients on an epoll descriptor, the gate, and submits an
// accept only when one has knocked. A request that waited on the socket itself
// would keep the port bound after a crash, until the kernel has torn the ring down.
func (u *uring) adoptListener(fd int, shared bool) (*Socket, error) {
	gate, err := unix.EpollCreate1(unix.EPOLL_CLOEXEC)
	if err != nil {
		return nil, errors.Join(os.NewSyscallError("epoll_create1", err), unix.Close(fd))
	}
	if err := unix.EpollCtl(gate, unix.EPOLL_CTL_ADD, fd, &unix.EpollEvent{Events: unix.EPOLLIN}); err != nil {
		return nil, errors.Join(os.NewSyscallError("epoll_ctl", err), unix.Close(gate), unix.Close(fd))
	}
	s := u.Adopt(fd)
	s.gate, s.gated, s.shared = gate, true, shared
	return s, nil
}

func (u *uring) ListenFile(f *os.File) (*Socket, error) {
	fd, err := duplicateListener(f)
	if err != nil {
		return nil, err
	}
	return u.adoptListener(fd, true)
}

// Arm only takes a note. An SQE prepared now could be submitted after the
// socket has closed, and reach whoever has its descriptor number by then.
func (u *uring) Arm(s *Socket, kind Kind) {
	if s.armed&kind.bit() != 0 {
		return
	}
	if s.wanted == 0 {
		u.toArm = append(u.toArm, s)
	}
	s.wanted |= kind.bit()
}

func (u *uring) prepareArms() {
	for i := 0; i < len(u.toArm); i++ { // reaping for room may add more
		s := u.toArm[i]
		wanted := s.wanted
		s.wanted = 0
		for kind := Readable; kind < Released; kind++ {
			if wanted&kind.bit() != 0 {
				s.armed |= kind.bit()
				prepareArm(u.nextSQE(request(s.slot, 0, kind)), s, kind)
			}
		}
	}
	clear(u.toArm)
	u.toArm = u.toArm[:0]
}

func prepareArm(sqe *ring.SQE, s *Socket, kind Kind) {
	switch kind {
	case Readable:
		sqe.PollAdd(s.FD, unix.POLLIN)
	case Writable:
		sqe.PollAdd(s.FD, unix.POLLOUT)
	case Connected:
		sqe.Connect(s.FD, s.sockaddr)
	case Accepted:
		if s.knocked {
			sqe.Accept(s.FD, socketFlags)
		} else {
			sqe.PollAdd(s.gate, unix.POLLIN)
		}
	default:
		sqe.PollAdd(s.FD, unix.POLLRDHUP)
	}
}

// complete turns the CQE of a request that waited into an event.
func (u *uring) complete(cqe ring.CQE, kind Kind) {
	s := u.sockets[cqe.UserData>>32]
	s.armed &^= kind.bit()
	event := Event{Socket: s, Kind: kind}
	errno := unix.Errno(-cqe.Res)
	accepted := kind == Accepted && s.knocked && cqe.Res >= 0
	knock := kind == Accepted && !s.knocked && cqe.Res >= 0
	s.knocked = knock
	switch {
	case kind == Released:
		s.lent--
		event.Copied = cqe.Copied()
	case accepted:
		event.FD = int(cqe.Res)
	case s.FD < 0:
	case errno == unix.ECANCELED || errno == unix.EFAULT || errno == unix.EINTR:
		u.Arm(s, kind) // the thread that submitted it has exited
		return
	case knock, kind == Connected && (errno == unix.EALREADY || errno == unix.EINPROGRESS):
		u.Arm(s, kind)
		return
	case cqe.Res < 0 && errno != unix.EISCONN:
		event.Err = classify(errno)
	case kind == Writable && cqe.Res&(unix.POLLRDHUP|unix.POLLHUP|unix.POLLERR) != 0:
		event.Kind = HungUp // io_uring reports these unasked, so arming again would spin
	}
	if s.FD >= 0 {
		u.events = append(u.events, event)
		return
	}
	if accepted {
		_ = unix.Close(event.FD) // the listener has closed; so does this connection
	}
	u.recycle(s)
}

func (u *uring) recycle(s *Socket) {
	if s.armed == 0 && s.lent == 0 && u.sockets[s.slot] == s {
		u.sockets[s.slot] = nil
		u.freeSlots = append(u.freeSlots, s.slot)
	}
}

func (u *uring) Detach(s *Socket) int {
	fd := s.FD
	u.retire(s)
	u.cancel(s)
	return fd
}

func (u *uring) CloseSocket(s *Socket) {
	open := *s
	u.retire(s)
	if s.armed&(Accepted.bit()|Connected.bit()) != 0 || s.lent > 0 {
		u.cancel(s)
	}
	if s.gated {
		_ = unix.Close(s.gate) // it has nothing to flush
	}
	closeSocket(&open)
	for s.lent > 0 { // the reset has freed the pages; the notices are on their way
		u.awaitCompletion()
	}
}

func (u *uring) retire(s *Socket) {
	u.files.release(s)
	s.FD, s.Owner, s.wanted = -1, nil, 0
	u.recycle(s)
}

// cancel returns once the kernel holds no request, and so no reference, for s.
func (u *uring) cancel(s *Socket) {
	for kind := Readable; kind < Released; kind++ {
		if s.armed&kind.bit() != 0 {
			u.nextSQE(request(0, 0, ignored)).AsyncCancel(request(s.slot, 0, kind))
		}
	}
	for u.exchange(); s.armed != 0; {
		u.awaitCompletion()
	}
	u.Wake()
}

func (u *uring) awaitCompletion() {
	u.syscalls++
	_ = u.ring.Wait() // as in Sleep
	u.exchange()
	u.Wake()
}
