package conn

import (
	"net/netip"

	"github.com/ringfab/ringfab/internal/stream"
)

// DialOver is Dial for the connection that has won a stream.Race, which it takes.
func (c *Conn) DialOver(won stream.Detached, peer netip.AddrPort, data []byte) {
	c.stream, c.Remote = c.setup.Mux.DialOver(won, c.setup.Tuning, (*handler)(c)), peer
	c.Machine.Dial(data)
}
