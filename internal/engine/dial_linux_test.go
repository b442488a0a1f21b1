package engine

import (
	"errors"
	"net/netip"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/ringfab/ringfab/op"
)

// resetConnector reports a failed connect as the ring of Linux 6.14 does.
type resetConnector struct{ connector }

func (c resetConnector) connect(fd int, sockaddr []byte) unix.Errno {
	_ = (*epoll)(nil).connect(fd, sockaddr)
	for n := 0; n < 1; { // until the refusal has come
		n, _ = unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLOUT}}, -1)
	}
	return unix.ECONNRESET
}

func TestARefusalThatIsReportedAsAResetKeepsItsCause(t *testing.T) {
	e, err := NewURing(Options{})
	if err != nil {
		t.Fatal(err)
	}
	defer e.Close()
	u := e.(*uring)
	u.connector = resetConnector{u}

	// A port that is bound refuses, and no other program can take it.
	fd, err := openSocket(&unix.SockaddrInet4{}, Tuning{})
	if err = errors.Join(err, bind(fd, netip.MustParseAddrPort("127.0.0.1:0"))); err != nil {
		t.Fatal(err)
	}
	defer e.Discard(fd)
	addr, _ := e.Addrs(e.Adopt(fd))
	s, err := e.Dial(addr, netip.AddrPort{}, Tuning{})
	if err != nil {
		t.Fatal(err)
	}
	defer e.CloseSocket(s)
	if events := e.Run(nil); len(events) != 1 || !errors.Is(events[0].Err, op.ErrNoListener) {
		t.Errorf("got the events %+v, want one with %q", events, op.ErrNoListener)
	}
}
