package job

import (
	"context"
	"fmt"
	"net/netip"
	"strings"

	"github.com/ringfab/ringfab/fabric"
	"github.com/ringfab/ringfab/op"
)

const interfaceAdvice = "name an interface on which the ranks reach each other"

// chooseHost returns the address that a rank listens on. It is never link-local, since
// a zone means nothing on another host.
func chooseHost(ctx context.Context, network string, size int) (netip.Addr, error) {
	if network == "" && size == 1 {
		return netip.AddrFrom4([4]byte{127, 0, 0, 1}), nil
	}
	infos, err := fabric.Discover(ctx, "", "", fabric.Hints{Listen: true, Type: fabric.RDMEndpoint})
	if err != nil {
		return netip.Addr{}, err
	}
	subnet, _ := netip.ParsePrefix(network) // a name gives one that contains nothing
	var available []string
	for _, info := range infos {
		name, host := info.Route.Interface, info.Route.Addr.Addr()
		if network == "" || network == name || subnet.Contains(host) {
			return host, nil
		}
		available = append(available, name+" "+host.String())
	}
	return netip.Addr{}, fmt.Errorf("%w: no interface that is up has the name or subnet %q; available: %s",
		op.ErrInvalid, network, strings.Join(available, ", "))
}
