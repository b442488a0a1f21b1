package fabric

import (
	"context"
	"net/netip"

	"github.com/ringfab/ringfab/internal/endpoint"
	"github.com/ringfab/ringfab/internal/life"
	"github.com/ringfab/ringfab/internal/netif"
	"github.com/ringfab/ringfab/internal/xfer"
	"github.com/ringfab/ringfab/op"
)

// Insert adds an address to the table, or finds it there. It does not connect. A
// link-local address needs a zone, by name or by index. The address of a sender that came through
// a NAT, or of an undialable one that has left, gives a new peer: another may listen there.
//
// Two addresses may turn out to be one endpoint. Their peers then share its connection,
// its messages and its grants, and a receive from any peer names the one that was met first.
func (r *RDM) Insert(addr netip.AddrPort) (op.Peer, error) { return r.InsertScalable(addr, 0) }

// InsertScalable is Insert for one context of a scalable endpoint, counted from 0. If the endpoint
// has no such context, operations that name the peer fail with [op.ErrNotOffered].
func (r *RDM) InsertScalable(addr netip.AddrPort, index int) (op.Peer, error) {
	addr, err := netif.Canonical(addr)
	switch {
	case index < 0 || index >= maxContexts:
		return op.AnyPeer, invalid("context %d, want 0 to %d", index, maxContexts-1)
	case index > 0 && !r.core.Policy.Extended():
		return op.AnyPeer, invalid("an RDM that withholds the extensions cannot name a context")
	case err != nil:
		return op.AnyPeer, err
	}
	r.domain.driver.Lock()
	defer r.domain.driver.Unlock()
	if r.core.State() == endpoint.Closed {
		return op.AnyPeer, endpoint.ErrClosed
	}
	e, err := r.core.Roster.Insert(life.Address{AddrPort: addr, Context: uint16(index)})
	if err != nil {
		return op.AnyPeer, err
	}
	return e.Peer(), nil
}

// Remove aborts the connection to a peer, cancels the operations that name it, and takes
// it out of the table. Its held messages can still be received from any peer,
// until another peer needs their room. A connection that peers share is that of the
// one that was met first.
func (r *RDM) Remove(peer op.Peer) error {
	return r.domain.locked(func() error {
		r.domain.env.Mux.Flush()
		e := r.core.Roster.Lookup(peer)
		if e == nil {
			return op.ErrUnknownPeer
		}
		e.Remove(endpoint.ErrPeerRemoved)
		r.domain.awaitStranded(func(o *xfer.Op) bool { return o.Name() == peer })
		return nil
	})
}

// Lookup returns a peer's address. That names a sender who was never inserted. One
// whose listening address is another peer's, as behind a NAT, has its source port instead.
func (r *RDM) Lookup(peer op.Peer) (netip.AddrPort, bool) {
	addr, _, known := r.LookupScalable(peer)
	return addr, known
}

// LookupScalable is Lookup that also says which context of a scalable endpoint the peer is. For any other that is 0.
// Insert and Find, given only the address, would name context 0.
func (r *RDM) LookupScalable(peer op.Peer) (addr netip.AddrPort, index int, known bool) {
	r.domain.driver.Lock()
	defer r.domain.driver.Unlock()
	if e := r.core.Roster.Lookup(peer); e != nil {
		return e.Addr().AddrPort, int(e.Addr().Context), true
	}
	return netip.AddrPort{}, 0, false
}

// Find returns the peer that has an address. Of a scalable endpoint, that is context 0.
func (r *RDM) Find(addr netip.AddrPort) (op.Peer, bool) {
	if canonical, err := netif.Canonical(addr); err == nil { // or else its interface may have gone
		addr = canonical
	}
	r.domain.driver.Lock()
	defer r.domain.driver.Unlock()
	if e := r.core.Roster.Find(addr); e != nil {
		return e.Peer(), true
	}
	return op.AnyPeer, false
}

// Peers lists the address table, connected or not.
func (r *RDM) Peers() []op.Peer {
	r.domain.driver.Lock()
	defer r.domain.driver.Unlock()
	var peers []op.Peer
	for e := range r.core.Roster.All {
		peers = append(peers, e.Peer())
	}
	return peers
}

func (r *RDM) checkPeer(peer op.Peer) error {
	if _, known := r.Lookup(peer); !known {
		return op.ErrUnknownPeer
	}
	return nil
}

func (r *RDM) contextOf(peer op.Peer) context.Context {
	r.domain.driver.Lock()
	defer r.domain.driver.Unlock()
	if e := r.core.Roster.Lookup(peer); e != nil {
		return r.core.PeerContext(e)
	}
	ctx, cancel := context.WithCancelCause(context.Background())
	cancel(op.ErrUnknownPeer)
	return ctx
}

// peerObserver tells the program of the turns in the lives of an RDM's peers.
type peerObserver RDM

func (o *peerObserver) Connected(peer op.Peer)         { o.report(EventPeerConnected, peer, nil) }
func (o *peerObserver) Lost(peer op.Peer, cause error) { o.report(EventPeerLost, peer, cause) }

func (o *peerObserver) Removed(peer op.Peer) { o.skip(peer, EventPeerConnected) }

func (o *peerObserver) report(kind EventKind, peer op.Peer, err error) {
	if o.eq != nil {
		o.skip(peer, kind)
		o.eq.add(Event{Kind: kind, RDM: (*RDM)(o), Peer: peer, Err: err})
	}
}

// skip takes back the peer's unread pair of events, if one is of this kind. What the program
// reads still alternates, and an EQ that nobody reads does not grow.
func (o *peerObserver) skip(peer op.Peer, kind EventKind) {
	if o.eq.has(bySubject, peerTurn{peer, kind}) {
		o.eq.retract(bySubject, peerTurn{peer, EventPeerConnected})
		o.eq.retract(bySubject, peerTurn{peer, EventPeerLost})
	}
}
