package netif

import (
	"fmt"
	"net"
	"net/netip"
	"strconv"

	"github.com/ringfab/ringfab/op"
)

// Canonical returns addr as a socket reports it: with a zone only if it needs one,
// and that by its interface's name. Only a zone takes a system call.
func Canonical(addr netip.AddrPort) (netip.AddrPort, error) {
	ip := addr.Addr().Unmap()
	switch {
	case !needsZone(ip):
		return netip.AddrPortFrom(ip.WithZone(""), addr.Port()), nil
	case lacksZone(ip):
		return netip.AddrPort{}, errNoZone(ip)
	}
	link, err := net.InterfaceByName(ip.Zone())
	if index, notNumber := strconv.Atoi(ip.Zone()); err != nil && notNumber == nil {
		link, err = net.InterfaceByIndex(index)
	}
	if err != nil {
		return netip.AddrPort{}, fmt.Errorf("%w: the zone of %v: %w", op.ErrInvalid, addr, err)
	}
	return netip.AddrPortFrom(ip.WithZone(link.Name), addr.Port()), nil
}
