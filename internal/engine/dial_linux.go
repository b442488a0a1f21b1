package engine

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"

	"golang.org/x/sys/unix"

	"github.com/ringfab/ringfab/op"
)

// dial is a socket that has yet to connect.
type dial struct {
	socket *Socket
	peer   unix.Sockaddr
	source netip.AddrPort
}

func (d dial) lacksZone() bool {
	peer, is6 := d.peer.(*unix.SockaddrInet6)
	return is6 && peer.ZoneId == 0 && netip.AddrFrom16(peer.Addr).IsLinkLocalUnicast()
}

func (p *poller) Dial(peer, source netip.AddrPort, t Tuning) (*Socket, error) {
	addr, err := toSockaddr(peer)
	if err != nil {
		return nil, err
	}
	fd, err := openSocket(addr, t)
	if errors.Is(err, unix.EAFNOSUPPORT) {
		return nil, classifyConnect(unix.EAFNOSUPPORT)
	} else if err != nil {
		return nil, err
	}
	d := dial{p.Adopt(fd), addr, source}
	if d.socket.Custom = t.Control != nil; d.socket.Custom {
		err = p.startHook(d, peer, t.Control)
	} else {
		err = p.startDial(d)
	}
	if err != nil {
		return nil, errors.Join(err, unix.Close(fd))
	}
	return d.socket, nil
}

// startDial has a Connected event follow, unless it fails.
func (p *poller) startDial(d dial) error {
	s := d.socket
	if d.source.IsValid() {
		// Leaving the port to connect lets one port serve many peers. It is only a saving.
		_ = unix.SetsockoptInt(s.FD, unix.IPPROTO_IP, unix.IP_BIND_ADDRESS_NO_PORT, 1)
		if err := bind(s.FD, d.source); err != nil {
			return fmt.Errorf("source %v: %w", d.source, err)
		}
	}
	switch errno := p.connector.connect(s.FD, rawSockaddr(d.peer)); {
	case p.failure != nil:
		return p.failure
	case errno == 0 || errno == unix.EINPROGRESS || errno == unix.EINTR:
		p.Arm(s, Connected)
	case errno == unix.ECONNRESET: // which the ring of Linux 6.14 says for any cause
		p.failDial(s, cmp.Or(takeError(s), classify(errno)))
	case errno == unix.EINVAL && d.lacksZone():
		p.failDial(s, fmt.Errorf("%w: a link-local address needs a zone: %w", op.ErrInvalid, errno))
	default:
		p.failDial(s, classifyConnect(errno))
	}
	return nil
}

func (p *poller) failDial(s *Socket, err error) {
	p.events = append(p.events, Event{Socket: s, Kind: Connected, Err: err})
}

// classifyConnect is classify with the errnos that say more when a connect gives them.
func classifyConnect(errno unix.Errno) error {
	switch errno {
	case unix.EADDRNOTAVAIL, unix.EAFNOSUPPORT, unix.EINVAL: // as with IPv6 off, or a blackhole route
		return fmt.Errorf("%w: %w", op.ErrUnreachable, errno)
	}
	return classify(errno)
}

// dialResult says how a connect has ended.
func (p *poller) dialResult(s *Socket) error {
	if err := takeError(s); err != nil {
		return err
	}
	// When nobody listens, TCP may pick the peer's port as ours and join the socket to itself.
	// An orderly close would keep that port from its server for a minute.
	if local, peer := p.Addrs(s); local.IsValid() && local == peer {
		reset(s.FD)
		return classify(unix.ECONNREFUSED)
	}
	return nil
}
