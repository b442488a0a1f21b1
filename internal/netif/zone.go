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
	link, err := zoneInterface(ip)
	if err != nil {
		return netip.AddrPort{}, err
	}
	return netip.AddrPortFrom(ip.WithZone(link.Name), addr.Port()), nil
}

// zoneInterface returns the interface that ip's zone names or numbers.
func zoneInterface(ip netip.Addr) (*net.Interface, error) {
	link, err := net.InterfaceByName(ip.Zone())
	if index, notNumber := strconv.Atoi(ip.Zone()); err != nil && notNumber == nil {
		link, err = net.InterfaceByIndex(index)
	}
	if err != nil {
		return nil, fmt.Errorf("%w: the zone of %q is not an interface", op.ErrInvalid, ip)
	}
	return link, nil
}
