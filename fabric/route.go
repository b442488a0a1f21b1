package fabric

import (
	"net/netip"

	"github.com/ringfab/ringfab/internal/netif"
)

// Route is this host's end of a path to a peer.
type Route struct {
	_ struct{}

	Interface string         // the network interface's name, such as "eth0"
	Addr      netip.AddrPort // the local address; its port is 0 until one is chosen
}

func newRoute(local netif.Local, port uint16) Route {
	return Route{Interface: local.Interface.Name, Addr: netip.AddrPortFrom(local.Addr, port)}
}

// routeOf finds the interface that has a local address.
func routeOf(local netip.AddrPort) (Route, error) {
	owner, err := netif.Owner(local.Addr())
	if err != nil {
		return Route{}, err
	}
	return newRoute(owner, local.Port()), nil
}

// routeTo asks the kernel how it would reach peer. The source may be zero.
func routeTo(peer, source netip.AddrPort) (Route, error) {
	outgoing, err := netif.Towards(peer.Addr(), source.Addr())
	if err != nil {
		return Route{}, err
	}
	return newRoute(outgoing, source.Port()), nil
}
