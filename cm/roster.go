package cm

import (
	"crypto/rand"
	"encoding/binary"
	"fmt"
	"net/netip"
	"sync/atomic"

	"github.com/ringfab/ringfab/internal/life"
	"github.com/ringfab/ringfab/internal/list"
	"github.com/ringfab/ringfab/internal/progress"
	"github.com/ringfab/ringfab/internal/wire"
	"github.com/ringfab/ringfab/op"
)

var errEvicted = fmt.Errorf("%w: %w: its place in the table was needed", op.ErrCanceled, op.ErrUnknownPeer)

// identity tells one running endpoint from all others. libfabric and release 9e01acb give no
// ID, so for them it is the best that there is: an address and a process id.
type identity struct {
	id   wire.ID
	addr netip.AddrPort
	pid  uint32
	// key is that of its certificate, if an endpoint with another identity has claimed its ID before.
	key life.Digest
}

func (who identity) hasID() bool { return who.id != wire.ID{} }

// roster is the address table. peer.go has the life of its entries, and ruling.go its answers to requests.
type roster struct {
	life.RosterConfig
	id     wire.ID
	pid    uint32
	serial uint64 // of the last connection that was made

	// Both refuse newcomers. A drain makes no connection either, since the peer could
	// send on it before it is told not to. A shutdown does for the sends that wait.
	draining, shuttingDown bool

	peers      []*peer // by the index in their Peer
	free       []int
	byAddr     map[life.Address]*peer
	byIdentity map[identity]*peer // has no aliases
	busy       int                // peers that are not Idle
	// evictable are the senders that were never inserted and have gone, longest gone first.
	evictable list.List[peer]
	adjourned map[life.Request]*progress.Timer
}

var rosters atomic.Uint32

// NewRoster is for the library. Programs insert addresses in a fabric.RDM.
func NewRoster(config life.RosterConfig) life.Roster {
	r := &roster{
		RosterConfig: config,
		byAddr:       map[life.Address]*peer{}, byIdentity: map[identity]*peer{}, adjourned: map[life.Request]*progress.Timer{},
	}
	// IDs settle crossed dials. The count in front makes that repeatable within a process.
	binary.BigEndian.PutUint32(r.id[:], rosters.Add(1))
	_, _ = rand.Read(r.id[4:]) // it never fails
	// A real process id would not tell two endpoints of one process apart, nor two runs of a container.
	r.pid = binary.BigEndian.Uint32(r.id[4:]) | 1<<31
	return r
}

func (r *roster) Lookup(name op.Peer) life.Entry {
	if i := life.IndexOf(name); i < len(r.peers) && r.peers[i] != nil && r.peers[i].name == name {
		return r.peers[i]
	}
	return nil
}

func canonical(addr life.Address) life.Address {
	addr.AddrPort = netip.AddrPortFrom(addr.Addr().Unmap(), addr.Port())
	return addr
}

func (r *roster) Find(addr netip.AddrPort) life.Entry {
	if p := r.byAddr[canonical(life.Address{AddrPort: addr})]; p != nil {
		return p
	}
	return nil
}

func (r *roster) All(yield func(life.Entry) bool) {
	r.all(func(p *peer) bool { return yield(p) })
}

func (r *roster) all(yield func(*peer) bool) {
	for _, p := range r.peers {
		if p != nil && !yield(p) {
			return
		}
	}
}

func (r *roster) Idle() bool { return r.busy == 0 }

func (r *roster) Insert(addr life.Address) (life.Entry, error) {
	p := r.byAddr[canonical(addr)]
	if p == nil || (!p.inserted && !p.ownsAddr()) {
		var err error
		if p, err = r.add(canonical(addr)); err != nil {
			return nil, err
		}
		r.byAddr[p.addr] = p
	}
	p.inserted = true
	r.review(p)
	return p, nil
}

// ownsAddr reports whether a sender is surely the endpoint that listens at its address.
func (p *peer) ownsAddr() bool { return !p.translated && (!p.undialable || p.state == life.Connected) }

// add makes an entry. It can be found by its address unless another is.
func (r *roster) add(addr life.Address) (*peer, error) {
	if !addr.IsValid() || addr.Port() == 0 || addr.Addr().IsUnspecified() {
		return nil, fmt.Errorf("%w: %q is not a peer's address", op.ErrInvalid, addr)
	}
	if len(r.peers)-len(r.free) >= r.MaxPeers {
		if r.evictable.Len() == 0 {
			return nil, fmt.Errorf("%w: the address table has its %d peers", op.ErrInvalid, r.MaxPeers)
		}
		r.evictable.Head().Remove(errEvicted)
	}
	index := len(r.peers)
	if last := len(r.free) - 1; last >= 0 {
		index, r.free = r.free[last], r.free[:last]
	} else {
		r.peers = append(r.peers, nil)
	}
	p := &peer{roster: r, name: life.NewPeer(index), addr: addr}
	if r.peers[index] = p; r.byAddr[addr] == nil {
		r.byAddr[addr] = p
	}
	r.review(p)
	return p, nil
}

// review follows any change that bears on whether p may be evicted.
func (r *roster) review(p *peer) {
	switch evictable := !p.inserted && p.state == life.Idle; {
	case evictable && !p.evictable.Listed():
		r.evictable.Push(&p.evictable, p)
	case !evictable && p.evictable.Listed():
		r.evictable.Remove(&p.evictable)
	}
}

// drop takes an Idle entry out.
func (r *roster) drop(p *peer) {
	if p.evictable.Listed() {
		r.evictable.Remove(&p.evictable)
	}
	if r.byAddr[p.addr] == p {
		delete(r.byAddr, p.addr)
	}
	index := life.IndexOf(p.name)
	r.peers[index], r.free = nil, append(r.free, index)
}

func (r *roster) greeting() wire.Greeting {
	g := wire.Greeting{Version: wire.RDMRendezvous, Undialable: r.Undialable, Port: r.Addr.Port(), PID: r.pid}
	if wire.BigEndianHost() {
		g.Version = wire.RDMPlain // libfabric garbles a rendezvous that it has to swap
	}
	return g
}

func (r *roster) Drain() {
	r.draining = true
	for p := range r.all {
		if p.isDialing() {
			p.abandon(errDraining)
		}
	}
}

func (r *roster) Shutdown() {
	r.shuttingDown = true
	for p := range r.all {
		p.shutdown()
	}
}

func (r *roster) Stop(cause error) {
	for p := range r.all {
		p.abandon(cause)
	}
}
