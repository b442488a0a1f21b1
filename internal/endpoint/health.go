package endpoint

import (
	"time"

	"github.com/ringfab/ringfab/internal/conn"
	"github.com/ringfab/ringfab/internal/xfer"
)

// Health is fabric.Health, which has the comments.
type Health struct {
	Connected, PeerDraining bool
	SinceHeard              time.Duration
	Pending                 int
	OldestPending           time.Duration
	UnsentBytes             int
	Credit, Window          int
	AwaitingMatch           int
	Paused                  bool
	RTT                     time.Duration
	Retransmits             int
}

// health takes a peer's connection and its oldest outgoing operation. Either may be nil.
func (b *Base) health(c *conn.Conn, tx *TxQueue, oldest *xfer.Op) Health {
	h := Health{Pending: tx.Quota.Pending}
	if oldest != nil {
		h.OldestPending = b.Elapsed() - oldest.Began
	}
	if c == nil {
		return h
	}
	tcp, unsent, paused := c.Health()
	spent, _ := c.Link.Messages().Credit()
	h.Connected, h.PeerDraining = true, c.Link.PeerDrains()
	h.SinceHeard, h.RTT, h.Retransmits = tcp.SinceData, tcp.RTT, tcp.Retransmits
	h.UnsentBytes, h.Paused, h.AwaitingMatch = unsent, paused, c.Link.AwaitingMatch()
	h.Window = c.Link.Theirs.Window
	h.Credit = h.Window - spent
	return h
}
