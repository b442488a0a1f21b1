//go:build !linux

package netif

import (
	"fmt"
	"net/netip"

	"github.com/ringfab/ringfab/op"
)

func lookupRoute(peer, _ netip.Addr, _ int) (route, error) {
	return route{}, fmt.Errorf("look up the route to %q: %w: ringfab needs Linux", peer, op.ErrUnsupported)
}
