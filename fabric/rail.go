package fabric

import (
	"net/netip"

	"github.com/ringfab/ringfab/internal/conn"
	"github.com/ringfab/ringfab/internal/wire"
	"github.com/ringfab/ringfab/op"
)

// MaxRails is the most rails that a connection can have: 8.
const MaxRails = wire.MaxRails

// Rail is one path to a peer, with a TCP connection of its own. The zero value is the
// path of the first connection, so several zero rails are several flows on that.
type Rail struct {
	_ struct{}

	// Local is the address to dial from. By default the route to Remote decides.
	Local netip.Addr
	// Remote is where a listener of the peer's process is reached on this path. A zero
	// address or port stands for the first connection's.
	Remote netip.AddrPort
}

// checkRails returns a copy of them.
func checkRails(rails []Rail) ([]conn.Rail, error) {
	if len(rails) > MaxRails {
		return nil, invalid("%d rails, at most %d allowed", len(rails), MaxRails)
	}
	var checked []conn.Rail
	for i, r := range rails {
		local, remote := r.Local.Unmap(), r.Remote.Addr().Unmap()
		if local.IsValid() && remote.IsValid() && local.Is4() != remote.Is4() {
			return nil, invalid("rail %d is from %v to %v, of another IP version", i, local, remote)
		}
		checked = append(checked, conn.Rail{Local: local, Remote: netip.AddrPortFrom(remote, r.Remote.Port())})
	}
	return checked, nil
}

// SetRails is [EndpointConfig.Rails] for one peer, whichever side makes the connection. A zero
// Remote stands for the peer's address. It holds for later connections too. Rails that the
// present one has opened, or has failed to, stay as they are.
func (r *RDM) SetRails(peer op.Peer, rails []Rail) error {
	checked, err := checkRails(rails)
	if err != nil {
		return err
	}
	return r.domain.locked(func() error { return r.core.SetRails(peer, checked) })
}
