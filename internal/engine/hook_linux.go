package engine

import (
	"encoding/binary"
	"errors"
	"net/netip"
	"os"
	"sync"

	"golang.org/x/sys/unix"
)

// hooksReturned stands for the bell of dialHooks in the epoll set, as a descriptor does for its socket.
const hooksReturned = -1

// dialHooks brings dials back from their hooks. Each hook runs on a goroutine of its
// own, since whoever dials has the domain's lock.
type dialHooks struct {
	mu       sync.Mutex
	bell     *os.File // an eventfd, from the first hook until the engine closes
	returned []hookedDial
}

type hookedDial struct {
	dial
	err error
}

// startHook has startDial follow the hook.
func (p *poller) startHook(d dial, peer netip.AddrPort, hook Hook) error {
	if err := p.hooks.open(p.set); err != nil {
		return err
	}
	f, err := duplicate(d.socket.FD) // the dial may be given up meanwhile, and its number reused
	if err != nil {
		return err
	}
	go func() { p.hooks.finish(hookedDial{d, hook.Run(f, peer)}) }()
	return nil
}

func (p *poller) resumeDials() {
	for _, d := range p.hooks.take() {
		if d.socket.FD < 0 {
			continue
		}
		if d.err == nil {
			d.err = p.startDial(d.dial)
		}
		if d.err != nil {
			p.failDial(d.socket, d.err)
		}
	}
}

func (h *dialHooks) open(set int) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.bell != nil {
		return nil
	}
	fd, err := unix.Eventfd(0, unix.EFD_CLOEXEC)
	if err != nil {
		return os.NewSyscallError("eventfd", err)
	}
	// Every write is an edge, so nobody need read it.
	if err := unix.EpollCtl(set, unix.EPOLL_CTL_ADD, fd, &unix.EpollEvent{Events: unix.EPOLLIN | unix.EPOLLET, Fd: hooksReturned}); err != nil {
		return errors.Join(os.NewSyscallError("epoll_ctl", err), unix.Close(fd))
	}
	h.bell = os.NewFile(uintptr(fd), "ringfab hook bell")
	return nil
}

// finish is the one call that is made without the domain's lock.
func (h *dialHooks) finish(d hookedDial) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.bell != nil {
		h.returned = append(h.returned, d)
		_, _ = h.bell.Write(binary.NativeEndian.AppendUint64(nil, 1)) // it takes 2^64 of these
	}
}

func (h *dialHooks) take() (returned []hookedDial) {
	h.mu.Lock()
	defer h.mu.Unlock()
	returned, h.returned = h.returned, nil
	return returned
}

// close does not wait for hooks: one may be what closes the domain.
func (h *dialHooks) close() (err error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.bell != nil {
		err, h.bell = h.bell.Close(), nil
	}
	return err
}
