package fabric

import "net/netip"

// MaxRails is the most rails that a connection can have.
const MaxRails = 8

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
