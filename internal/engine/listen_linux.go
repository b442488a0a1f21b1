package engine

import (
	"errors"
	"fmt"
	"net/netip"
	"os"

	"golang.org/x/sys/unix"

	"github.com/ringfab/ringfab/op"
)

const (
	listenBacklog = 1 << 16 // the kernel lowers it to net.core.somaxconn
	// maxAccepts bounds a batch, and with it how long the domain's lock is held.
	maxAccepts = 64
)

func (p *poller) Listen(addr netip.AddrPort, t Tuning) (*Socket, error) {
	fd, err := openListener(addr, t)
	if err != nil {
		return nil, err
	}
	return &Socket{FD: fd, Custom: t.Control != nil}, nil
}

func (p *poller) ListenFile(f *os.File) (*Socket, error) {
	fd, err := duplicateListener(f)
	if err != nil {
		return nil, err
	}
	s := &Socket{FD: fd, shared: true, Custom: true}
	if err = p.watch(s); errors.Is(err, unix.EINVAL) {
		err = fmt.Errorf("%w: the kernel lets at most 100 domains share a listening socket: %w", op.ErrUnsupported, err)
	}
	if err != nil {
		return nil, errors.Join(err, unix.Close(fd))
	}
	return s, nil
}

func openListener(addr netip.AddrPort, t Tuning) (int, error) {
	sa, err := toSockaddr(addr)
	if err != nil {
		return -1, err
	}
	fd, err := openSocket(sa, Tuning{SendBuffer: t.SendBuffer, RecvBuffer: t.RecvBuffer})
	if err != nil {
		return -1, err
	}
	// A wildcard takes IPv4 too, whatever the system's default. On IPv4 this just fails.
	_ = unix.SetsockoptInt(fd, unix.IPPROTO_IPV6, unix.IPV6_V6ONLY, 0)
	if t.Control != nil {
		var f *os.File
		if f, err = duplicate(fd); err == nil {
			err = t.Control.Run(f, addr)
		}
	}
	if err == nil {
		err = bind(fd, addr)
	}
	if err == nil {
		err = os.NewSyscallError("listen", unix.Listen(fd, listenBacklog))
	}
	if err != nil {
		return -1, errors.Join(err, unix.Close(fd))
	}
	return fd, nil
}

func duplicateListener(f *os.File) (fd int, err error) {
	raw, err := f.SyscallConn()
	if err != nil {
		return -1, fmt.Errorf("%w: %w", op.ErrInvalid, err)
	}
	closed := raw.Control(func(original uintptr) {
		listening, _ := unix.GetsockoptInt(int(original), unix.SOL_SOCKET, unix.SO_ACCEPTCONN)
		protocol, _ := unix.GetsockoptInt(int(original), unix.SOL_SOCKET, unix.SO_PROTOCOL)
		if listening == 0 || (protocol != unix.IPPROTO_TCP && protocol != unix.IPPROTO_MPTCP) {
			err = fmt.Errorf("%w: %q is not a listening TCP socket", op.ErrInvalid, f.Name())
		} else if err = unix.SetNonblock(int(original), true); err == nil {
			fd, err = unix.FcntlInt(original, unix.F_DUPFD_CLOEXEC, 0)
		}
	})
	if closed != nil {
		return -1, fmt.Errorf("%w: %w", op.ErrInvalid, closed)
	}
	return fd, err
}

func (p *poller) Accept(listener *Socket, room int) {
	if room <= 0 {
		listener.armed = listener.armed.without(Accepted)
		return
	}
	listener.room = uint8(min(room, maxAccepts))
	p.Arm(listener, Accepted)
}

// acceptBatch answers an Accept, unless no client waits after all.
func (p *poller) acceptBatch(listener *Socket) {
	for accepted := range listener.room {
		fd, errno := p.connector.accept(listener)
		switch errno {
		case 0:
			p.events = append(p.events, Event{Socket: listener, Kind: Accepted, FD: fd})
			continue
		case unix.EAGAIN:
			if listener.ready = 0; accepted == 0 {
				listener.armed = listener.armed.with(Accepted)
			}
		default:
			p.events = append(p.events, Event{Socket: listener, Kind: Accepted, Err: classify(errno)})
		}
		return
	}
}
