package engine

import (
	"errors"
	"fmt"
	"io"
	"net/netip"
	"os"
	"strings"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/ringfab/ringfab/op"
)

const (
	socketFlags      = unix.SOCK_NONBLOCK | unix.SOCK_CLOEXEC
	tcpRTOMaxMS      = 44        // Linux 6.15
	maxKeepaliveIdle = 1<<15 - 1 // seconds
)

// classify adds to an errno the sentinel that it stands for.
func classify(errno unix.Errno) error {
	var sentinel error
	switch errno {
	case unix.ECONNREFUSED:
		sentinel = op.ErrNoListener
	case unix.ENETUNREACH, unix.EHOSTUNREACH, unix.ENETDOWN, unix.EHOSTDOWN, unix.EACCES, unix.EPERM:
		sentinel = op.ErrUnreachable
	case unix.ETIMEDOUT:
		sentinel = op.ErrTimedOut
	case unix.ECONNRESET, unix.EPIPE, unix.ECONNABORTED, unix.ENOTCONN:
		sentinel = op.ErrReset
	default:
		return errno
	}
	return fmt.Errorf("%w: %w", sentinel, errno)
}

func (t *Transfer) flags() uint32 {
	if t.More {
		return unix.MSG_DONTWAIT | unix.MSG_MORE
	}
	return unix.MSG_DONTWAIT
}

// settle records a transfer's result: a count or a negated errno.
func (t *Transfer) settle(result, attempted int) {
	switch errno := unix.Errno(-result); {
	case result > 0:
		t.N, t.Full = result, result == attempted
	case result == 0 && !t.Send:
		t.Err = io.EOF
	case result < 0 && errno != unix.EAGAIN && errno != unix.EINTR:
		t.Err = classify(errno)
	}
}

// kernelSockets are the socket calls that both engines make in the same way.
type kernelSockets struct{}

func openSocket(addr unix.Sockaddr, t Tuning) (int, error) {
	family := unix.AF_INET6
	if _, is4 := addr.(*unix.SockaddrInet4); is4 {
		family = unix.AF_INET
	}
	fd, err := unix.Socket(family, unix.SOCK_STREAM|socketFlags, unix.IPPROTO_TCP)
	if err != nil {
		return -1, os.NewSyscallError("socket", err)
	}
	if err := tune(fd, t); err != nil {
		return -1, errors.Join(err, unix.Close(fd))
	}
	return fd, nil
}

// keepalive is TCP's schedule for an idle connection, in seconds. The zero value is none.
type keepalive struct{ idle, interval, probes int }

// keepaliveFor spreads the probes over more than half of the timeout, so that one follows any
// shorter outage. It gives up within the timeout, or after 4 s if that is shorter.
func keepaliveFor(timeout time.Duration) keepalive {
	if timeout <= 0 {
		return keepalive{}
	}
	seconds := int(min(max(timeout/time.Second, 4), 4*maxKeepaliveIdle))
	idle, interval := seconds/4, max(seconds/12, 1)
	return keepalive{idle, interval, (seconds - idle) / interval}
}

func tune(fd int, t Tuning) error {
	keep := keepaliveFor(t.PeerTimeout)
	for _, option := range []struct {
		name                 string
		level, option, value int
	}{
		{"TCP_NODELAY", unix.IPPROTO_TCP, unix.TCP_NODELAY, 1},
		{"SO_SNDBUF", unix.SOL_SOCKET, unix.SO_SNDBUF, int(t.SendBuffer)},
		{"SO_RCVBUF", unix.SOL_SOCKET, unix.SO_RCVBUF, int(t.RecvBuffer)},
		{"TCP_SYNCNT", unix.IPPROTO_TCP, unix.TCP_SYNCNT, t.SYNRetries},
		{"TCP_KEEPIDLE", unix.IPPROTO_TCP, unix.TCP_KEEPIDLE, keep.idle},
		{"TCP_KEEPINTVL", unix.IPPROTO_TCP, unix.TCP_KEEPINTVL, keep.interval},
		{"TCP_KEEPCNT", unix.IPPROTO_TCP, unix.TCP_KEEPCNT, keep.probes},
		{"SO_KEEPALIVE", unix.SOL_SOCKET, unix.SO_KEEPALIVE, min(keep.probes, 1)},
	} {
		if option.value == 0 {
			continue
		}
		// A socket from another's listener may be MPTCP, which lacks some of these.
		err := unix.SetsockoptInt(fd, option.level, option.option, option.value)
		if err != nil && !errors.Is(err, unix.EOPNOTSUPP) && !errors.Is(err, unix.ENOPROTOOPT) {
			return fmt.Errorf("set %s to %d: %w", option.name, option.value, err)
		}
	}
	return nil
}

func (kernelSockets) Tune(s *Socket, t Tuning) error {
	s.Custom = s.Custom || t.Control != nil
	return tune(s.FD, t)
}

// ExpectBulk replaces BBR with Reno on a connection within this host. BBR paces packets for the
// sake of a network that is not there, and its timers cost bulk a sixth of its rate.
func (k kernelSockets) ExpectBulk(s *Socket) {
	if name, _ := unix.GetsockoptString(s.FD, unix.IPPROTO_TCP, unix.TCP_CONGESTION); s.Custom || !strings.HasPrefix(name, "bbr") {
		return
	}
	if local, peer := k.Addrs(s); peer.Addr().IsLoopback() || peer.Addr() == local.Addr() {
		_ = unix.SetsockoptString(s.FD, unix.IPPROTO_TCP, unix.TCP_CONGESTION, "reno") // it is only a saving
	}
}

// ProbeEvery keeps retransmissions, and the probes of a full window, from backing off for
// minutes. It would cut a connect's patience short too, so it waits for the first send.
// Older kernels lack the option: they notice a vanished reader, or an outage's end, later.
func (kernelSockets) ProbeEvery(s *Socket, interval time.Duration) {
	_ = unix.SetsockoptInt(s.FD, unix.IPPROTO_TCP, tcpRTOMaxMS, int(min(max(interval, time.Second), 2*time.Minute).Milliseconds()))
}

// SetLowWater cannot fail on a TCP socket.
func (kernelSockets) SetLowWater(s *Socket, bytes int) {
	_ = unix.SetsockoptInt(s.FD, unix.SOL_SOCKET, unix.SO_RCVLOWAT, bytes)
}

// LimitUnsent and Pace are only a help.
func (kernelSockets) LimitUnsent(s *Socket, bytes int) {
	_ = unix.SetsockoptInt(s.FD, unix.IPPROTO_TCP, unix.TCP_NOTSENT_LOWAT, bytes)
}

func (k kernelSockets) Pace(s *Socket, rate uint32) (before uint32) {
	limit, _ := unix.GetsockoptInt(s.FD, unix.SOL_SOCKET, unix.SO_MAX_PACING_RATE)
	k.Unpace(s, min(rate, uint32(limit)))
	return uint32(limit)
}

func (kernelSockets) Unpace(s *Socket, before uint32) {
	_ = unix.SetsockoptInt(s.FD, unix.SOL_SOCKET, unix.SO_MAX_PACING_RATE, int(int32(before)))
}

func (kernelSockets) Unacked(s *Socket) int {
	bytes, _ := unix.IoctlGetInt(s.FD, unix.SIOCOUTQ) // a failed socket has none
	return bytes
}

func bind(fd int, addr netip.AddrPort) error {
	sa, err := toSockaddr(addr)
	if err != nil {
		return err
	}

	if err := unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_REUSEADDR, 1); err != nil {
		return os.NewSyscallError("setsockopt", err)
	}
	return os.NewSyscallError("bind", unix.Bind(fd, sa))
}

func (kernelSockets) File(s *Socket) (*os.File, error) {
	f, err := duplicate(s.FD)
	s.shared = s.shared || err == nil
	return f, err
}

func duplicate(fd int) (*os.File, error) {
	fd, err := unix.FcntlInt(uintptr(fd), unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		return nil, os.NewSyscallError("fcntl", err)
	}
	return os.NewFile(uintptr(fd), "ringfab socket"), nil
}

func (kernelSockets) Addrs(s *Socket) (local, peer netip.AddrPort) {
	// A socket that is not connected has no peer, which leaves that address zero.
	ours, _ := unix.Getsockname(s.FD)
	theirs, _ := unix.Getpeername(s.FD)
	return fromSockaddr(ours), fromSockaddr(theirs)
}

func (k kernelSockets) Health(s *Socket) (h Health) {
	h.Unread, _ = unix.IoctlGetInt(s.FD, unix.SIOCINQ) // a failed socket has none
	info, err := unix.GetsockoptTCPInfo(s.FD, unix.IPPROTO_TCP, unix.TCP_INFO)
	if err != nil {
		return h
	}
	h.SinceData = time.Duration(info.Last_data_recv) * time.Millisecond
	h.RTT, h.Retransmits = time.Duration(info.Rtt)*time.Microsecond, int(info.Total_retrans)
	h.MinRTT = time.Duration(info.Min_rtt) * time.Microsecond
	if h.HungUp = info.State == unix.BPF_TCP_CLOSE_WAIT; info.State == unix.BPF_TCP_CLOSE {
		h.Err = takeError(s)
	}
	if info.Unacked > 0 || info.Notsent_bytes > 0 {
		h.Unacked = k.Unacked(s)
	}
	// One probe may just be in flight; a second means that the first was lost.
	if info.Retransmits > 0 || info.Probes > 1 {
		h.Unanswered = time.Duration(min(info.Last_ack_recv, info.Last_data_recv)) * time.Millisecond
	}
	return h
}

// takeError returns the socket's pending error, which the kernel then forgets.
func takeError(s *Socket) error {
	if errno, _ := unix.GetsockoptInt(s.FD, unix.SOL_SOCKET, unix.SO_ERROR); errno != 0 {
		return classify(unix.Errno(errno))
	}
	return nil
}

// CloseWrite has no error of its own: the next receive reports a broken connection.
func (kernelSockets) CloseWrite(s *Socket) { _ = unix.Shutdown(s.FD, unix.SHUT_WR) }

func (kernelSockets) Discard(fd int) { closeSocket(fd, false) }

// closeSocket shuts down first, which frees the port even while a forked child
// has a copy. Nothing useful can be done about an error here.
func closeSocket(fd int, shared bool) {
	if !shared {
		_ = unix.Shutdown(fd, unix.SHUT_RDWR)
	}
	_ = unix.Close(fd)
}

// reset aborts a connection and frees what is unsent, by connecting to AF_UNSPEC.
func reset(fd int) {
	var unspecified unix.RawSockaddr
	_, _, _ = unix.Syscall(unix.SYS_CONNECT, uintptr(fd), uintptr(unsafe.Pointer(&unspecified)), unsafe.Sizeof(unspecified))
}

// vectors holds the message headers of one batch, where the collector sees them.
type vectors struct {
	headers [MaxBatch]unix.Msghdr
	iovecs  [MaxBatch][]unix.Iovec
}

// message describes bufs for transfer i, and returns their total length.
func (v *vectors) message(i int, bufs [][]byte) (*unix.Msghdr, int) {
	iovecs, total := v.iovecs[i][:0], 0
	for _, p := range bufs {
		iov := unix.Iovec{Base: &p[0]}
		iov.SetLen(len(p))
		iovecs, total = append(iovecs, iov), total+len(p)
	}
	v.iovecs[i] = iovecs
	header := &v.headers[i]
	*header = unix.Msghdr{Iov: &iovecs[0]}
	header.SetIovlen(len(iovecs))
	return header, total
}

// forget drops transfer i's pointers, which would keep its buffers alive.
func (v *vectors) forget(i int) {
	clear(v.iovecs[i])
	v.iovecs[i] = v.iovecs[i][:0]
}
