package netif

import (
	"encoding/binary"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/ringfab/ringfab/op"
)

// routeTypeOffset is where rtm_type lies in a struct rtmsg.
const routeTypeOffset = 7

var errBadReply = errors.New("malformed reply to a route lookup")

// lookupRoute does what "ip route get" does. Connecting a UDP socket would tell
// the source address, but not the interface, which need not be that address's.
func lookupRoute(peer, source netip.Addr, zone int) (route, error) {
	reply, err := askKernel(routeRequest(peer, source, zone))
	if err != nil {
		return route{}, fmt.Errorf("look up the route to %q: %w", peer, err)
	}
	if reply.Header.Type == unix.NLMSG_ERROR && len(reply.Data) >= 4 {
		errno := unix.Errno(-int32(binary.NativeEndian.Uint32(reply.Data)))
		return route{}, fmt.Errorf("%w: no route to %q: %w", op.ErrUnreachable, peer, errno)
	}
	if reply.Header.Type != unix.RTM_NEWROUTE || len(reply.Data) < unix.SizeofRtMsg {
		return route{}, errBadReply
	}
	attributes, err := syscall.ParseNetlinkRouteAttr(&reply)
	if err != nil {
		return route{}, errBadReply
	}
	found := route{local: reply.Data[routeTypeOffset] == unix.RTN_LOCAL}
	for _, attribute := range attributes {
		switch attribute.Attr.Type {
		case unix.RTA_OIF:
			found.index = int(binary.NativeEndian.Uint32(attribute.Value))
		case unix.RTA_PREFSRC:
			found.source, _ = netip.AddrFromSlice(attribute.Value)
		}
	}
	return found, nil
}

func routeRequest(peer, source netip.Addr, zone int) []byte {
	family := byte(unix.AF_INET6)
	if peer.Is4() {
		family = unix.AF_INET
	}
	request := make([]byte, unix.SizeofNlMsghdr+unix.SizeofRtMsg)
	copy(request[unix.SizeofNlMsghdr:], []byte{family, byte(peer.BitLen()), byte(source.BitLen())})
	request = appendAttribute(request, unix.RTA_DST, peer.AsSlice())
	if source.IsValid() {
		request = appendAttribute(request, unix.RTA_SRC, source.AsSlice())
	}
	if zone != 0 {
		request = appendAttribute(request, unix.RTA_OIF, binary.NativeEndian.AppendUint32(nil, uint32(zone)))
	}
	binary.NativeEndian.PutUint32(request, uint32(len(request)))
	binary.NativeEndian.PutUint16(request[4:], unix.RTM_GETROUTE)
	binary.NativeEndian.PutUint16(request[6:], unix.NLM_F_REQUEST)
	return request
}

// appendAttribute does not pad: every value of ours is a multiple of 4 bytes.
func appendAttribute(b []byte, kind uint16, value []byte) []byte {
	b = binary.NativeEndian.AppendUint16(b, uint16(unix.SizeofRtAttr+len(value)))
	b = binary.NativeEndian.AppendUint16(b, kind)
	return append(b, value...)
}

// askKernel never waits: the kernel queues its reply while it takes the request.
func askKernel(request []byte) (syscall.NetlinkMessage, error) {
	fd, err := unix.Socket(unix.AF_NETLINK, unix.SOCK_RAW|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, unix.NETLINK_ROUTE)
	if err != nil {
		return syscall.NetlinkMessage{}, os.NewSyscallError("socket", err)
	}
	defer unix.Close(fd)
	if _, err := unix.Write(fd, request); err != nil {
		return syscall.NetlinkMessage{}, os.NewSyscallError("write", err)
	}
	reply := make([]byte, 4096)
	n, err := unix.Read(fd, reply)
	if err != nil {
		return syscall.NetlinkMessage{}, os.NewSyscallError("read", err)
	}
	messages, err := syscall.ParseNetlinkMessage(reply[:n])
	if err != nil || len(messages) == 0 {
		return syscall.NetlinkMessage{}, errBadReply
	}
	return messages[0], nil
}
