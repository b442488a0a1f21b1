// Package netif answers questions about names, interfaces and routes.
package netif

import (
	"fmt"
	"net"
	"net/netip"

	"github.com/ringfab/ringfab/op"
)

// Local is an address of this host, with the interface that its traffic uses.
type Local struct {
	Interface net.Interface
	Addr      netip.Addr // has a zone if it is link-local IPv6
}

// All returns the addresses of every interface, whether it is up or down.
func All() ([]Local, error) {
	interfaces, err := net.Interfaces()
	if err != nil {
		return nil, fmt.Errorf("list interfaces: %w", err)
	}
	var all []Local
	for _, link := range interfaces {
		addrs, err := link.Addrs()
		if err != nil {
			return nil, fmt.Errorf("list addresses of %s: %w", link.Name, err)
		}
		for _, addr := range addrs {
			if network, ok := addr.(*net.IPNet); ok {
				ip, _ := netip.AddrFromSlice(network.IP)
				all = append(all, newLocal(link, ip.Unmap()))
			}
		}
	}
	return all, nil
}

func newLocal(link net.Interface, ip netip.Addr) Local {
	if lacksZone(ip) {
		ip = ip.WithZone(link.Name)
	}
	return Local{Interface: link, Addr: ip}
}

// Owner returns the interface that has the address ip.
func Owner(ip netip.Addr) (Local, error) {
	ip = ip.Unmap()
	zone, err := zoneIndex(ip)
	if err != nil {
		return Local{}, err
	}
	all, err := All()
	if err != nil {
		return Local{}, err
	}
	for _, local := range all {
		if local.Addr.WithZone("") == ip.WithZone("") && (zone == 0 || zone == local.Interface.Index) {
			return newLocal(local.Interface, ip), nil
		}
	}
	// A local route makes a whole range ours, 127.0.0.0/8 for one, without listing it.
	if found, err := lookupRoute(ip, netip.Addr{}, zone); err == nil && found.local && !ip.IsUnspecified() {
		return localOn(found.index, ip)
	}
	return Local{}, fmt.Errorf("%w: no interface has the address %q", op.ErrInvalid, ip)
}

// Towards returns the interface and the source address that the kernel would
// use to reach peer; it sends no packet. If source is neither zero nor
// unspecified, the route is the one from that address.
func Towards(peer, source netip.Addr) (Local, error) {
	peer, source = peer.Unmap(), source.Unmap()
	if source.IsUnspecified() {
		source = netip.Addr{}
	}
	if peer == netip.IPv6Unspecified() {
		peer = netip.IPv6Loopback() // as connect reads it
	}
	if err := checkEnds(peer, source); err != nil {
		return Local{}, err
	}
	zone, err := zoneIndex(peer)
	if err != nil {
		return Local{}, err
	}
	found, err := lookupRoute(peer, source, zone)
	if err != nil {
		return Local{}, err
	}
	if !source.IsValid() {
		source = found.source
	}
	switch {
	case !source.IsValid():
		return Local{}, fmt.Errorf("%w: no source address fits %q", op.ErrUnreachable, peer)
	case found.local:
		// The kernel says loopback, but the accepting side will see this interface.
		return Owner(source.WithZone(peer.Zone()))
	}
	return localOn(found.index, source)
}

func checkEnds(peer, source netip.Addr) error {
	switch {
	case !peer.IsValid():
		return fmt.Errorf("%w: no peer address", op.ErrInvalid)
	case peer.IsMulticast():
		return fmt.Errorf("%w: %q is a multicast address", op.ErrInvalid, peer)
	case lacksZone(peer):
		return errNoZone(peer)
	case !source.IsValid():
		return nil
	case source.Is4() != peer.Is4():
		return fmt.Errorf("%w: source %q and peer %q differ in IP version", op.ErrInvalid, source, peer)
	}
	_, err := Owner(source)
	return err
}

// route is the kernel's answer to a lookup.
type route struct {
	index  int        // of the outgoing interface
	source netip.Addr // zero if the kernel has no preference
	local  bool       // the destination is this host
}

func localOn(index int, ip netip.Addr) (Local, error) {
	link, err := net.InterfaceByIndex(index)
	if err != nil {
		return Local{}, fmt.Errorf("interface %d of %q: %w", index, ip, err)
	}
	return newLocal(*link, ip), nil
}

// zoneIndex returns the index of ip's zone, and 0 for no zone.
func zoneIndex(ip netip.Addr) (int, error) {
	if ip.Zone() == "" {
		return 0, nil
	}
	link, err := zoneInterface(ip)
	if err != nil {
		return 0, err
	}
	return link.Index, nil
}
