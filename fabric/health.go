package fabric

import (
	"cmp"
	"slices"
	"time"

	"github.com/ringfab/ringfab/internal/endpoint"
	"github.com/ringfab/ringfab/op"
)

// Health is a snapshot of the way to one peer. docs/troubleshooting.md says how to read it.
// Without a connection, only Pending and OldestPending are set.
type Health struct {
	_ struct{}

	Connected bool
	// PeerDraining says that the peer has asked for no more messages.
	PeerDraining bool
	// SinceHeard is how long ago the peer's process last sent a byte that has arrived.
	SinceHeard time.Duration

	// Pending counts our outgoing operations, and OldestPending is the age of the oldest.
	Pending       int
	OldestPending time.Duration
	// UnsentBytes have been framed, and have not reached the peer's host.
	UnsentBytes int
	// Credit is the part of the peer's [Queues.Backlog] that our messages may still fill.
	// Both are 0 for libfabric.
	Credit, PeerBacklog int
	// AwaitingMatch counts the sends that the peer knows of, and has no receive for.
	AwaitingMatch int
	// Paused says that we have stopped reading, until the program receives or reads a CQ.
	Paused bool

	// RTT is TCP's estimate, and Retransmits the segments that it has ever sent again.
	RTT         time.Duration
	Retransmits int

	// BulkLane says that large transfers have a connection of their own. Rails counts the
	// rails that are open. Both open when bulk first appears.
	BulkLane bool
	Rails    int
	// LaneErr says why a lane or a rail could not be opened. Everything works without it.
	LaneErr error
}

func (d *Domain) health(o endpoint.Outlook) Health {
	h := Health{Pending: o.Pending}
	if o.Oldest != nil {
		h.OldestPending = d.env.Elapsed() - o.Oldest.Began
	}
	if o.Conn == nil {
		return h
	}
	link := o.Conn.Link
	tcp, unsent, paused := o.Conn.Health()
	spent, _ := link.Messages().Credit()
	h.Connected, h.PeerDraining, h.UnsentBytes, h.Paused = true, link.PeerDrains(), unsent, paused
	h.SinceHeard, h.RTT, h.Retransmits = tcp.SinceData, tcp.RTT, tcp.Retransmits
	h.Credit, h.PeerBacklog, h.AwaitingMatch = link.Theirs.Window-spent, link.Theirs.Window, link.AwaitingMatch()
	lanes := o.Conn.Lanes()
	h.BulkLane, h.Rails, h.LaneErr = lanes.Bulk, lanes.Rails, lanes.Err
	return h
}

// Health describes the connection. It takes a few system calls.
func (e *Endpoint) Health() Health {
	e.domain.driver.Lock()
	defer e.domain.driver.Unlock()
	return e.domain.health(e.core.Outlook())
}

func (e *Endpoint) healthOf(op.Peer) Health { return e.Health() }

func (r *RDM) healthOf(peer op.Peer) Health {
	r.domain.driver.Lock()
	defer r.domain.driver.Unlock()
	if e := r.core.Roster.Lookup(peer); e != nil {
		return r.domain.health(r.core.Outlook(e))
	}
	return Health{}
}

// Endpoints lists the domain's endpoints that have not ended, oldest first.
func (d *Domain) Endpoints() []*Endpoint {
	endpoints := membersOf[*Endpoint](d)
	slices.SortFunc(endpoints, func(a, b *Endpoint) int { return cmp.Compare(a.Peer(), b.Peer()) })
	return endpoints
}

// RDMs lists the domain's connectionless endpoints that have not ended, by their address.
func (d *Domain) RDMs() []*RDM {
	rdms := membersOf[*RDM](d)
	slices.SortFunc(rdms, func(a, b *RDM) int { return a.Addr().Compare(b.Addr()) })
	return rdms
}

func membersOf[M member](d *Domain) (members []M) {
	d.driver.Lock()
	defer d.driver.Unlock()
	for m := range d.members {
		if m, is := m.(M); is {
			members = append(members, m)
		}
	}
	return members
}
