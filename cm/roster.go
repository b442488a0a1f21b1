package cm

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"net/netip"
	"slices"
	"time"

	"github.com/ringfab/ringfab/internal/life"
	"github.com/ringfab/ringfab/internal/wire"
	"github.com/ringfab/ringfab/op"
)

const (
	firstPause   = time.Millisecond
	longestPause = 250 * time.Millisecond
)

type roster struct {
	life.RosterConfig
	pid     uint32
	entries []*life.Entry // by the index in their Peer
	free    []int
	byAddr  map[netip.AddrPort]*life.Entry
	evictAt int
}

// NewRoster is for package fabric. Programs insert addresses in its RDM.
func NewRoster(config life.RosterConfig) life.Roster {
	// A process id would not tell two endpoints of one process apart, nor two
	// runs of a container.
	return &roster{RosterConfig: config, pid: rand.Uint32() | 1, byAddr: map[netip.AddrPort]*life.Entry{}}
}

func (r *roster) Lookup(peer op.Peer) *life.Entry {
	if i := life.IndexOf(peer); i < len(r.entries) && r.entries[i] != nil && r.entries[i].Peer == peer {
		return r.entries[i]
	}
	return nil
}

func canonical(addr netip.AddrPort) netip.AddrPort {
	return netip.AddrPortFrom(addr.Addr().Unmap(), addr.Port())
}

func (r *roster) Find(addr netip.AddrPort) *life.Entry { return r.byAddr[canonical(addr)] }

func (r *roster) All() []*life.Entry {
	return slices.DeleteFunc(slices.Clone(r.entries), func(e *life.Entry) bool { return e == nil })
}

func (r *roster) Insert(addr netip.AddrPort) (*life.Entry, error) {
	if !addr.IsValid() || addr.Port() == 0 || addr.Addr().IsUnspecified() {
		return nil, fmt.Errorf("%w: %q is not a peer's address", op.ErrInvalid, addr)
	}
	if e := r.Find(addr); e != nil {
		return e, nil
	}
	if len(r.byAddr) >= r.MaxPeers && !r.evict() {
		return nil, fmt.Errorf("%w: the address table has its %d peers", op.ErrInvalid, r.MaxPeers)
	}
	index := len(r.entries)
	if last := len(r.free) - 1; last >= 0 {
		index, r.free = r.free[last], r.free[:last]
	} else {
		r.entries = append(r.entries, nil)
	}
	e := &life.Entry{Peer: life.NewPeer(index), Addr: canonical(addr)}
	r.entries[index], r.byAddr[e.Addr] = e, e
	return e, nil
}

// evict forgets a sender that was never inserted and has gone.
func (r *roster) evict() bool {
	for range r.entries {
		r.evictAt = (r.evictAt + 1) % len(r.entries)
		if e := r.entries[r.evictAt]; e != nil && !e.Inserted && e.State == life.Idle {
			r.Evict(e)
			return true
		}
	}
	return false
}

func (r *roster) Remove(e *life.Entry) {
	index := life.IndexOf(e.Peer)
	r.entries[index], r.free = nil, append(r.free, index)
	delete(r.byAddr, e.Addr)
}

func (r *roster) Greeting() []byte {
	g := wire.Greeting{Version: wire.RDMRendezvous, Undialable: r.Undialable, Port: r.Port, PID: r.pid}
	if wire.BigEndianHost() {
		g.Version = wire.RDMPlain // libfabric garbles a rendezvous that it has to swap
	}
	return g.Encode()
}

func (r *roster) Rule(request *wire.Control, from, to netip.AddrPort) (*life.Entry, life.Ruling, []byte) {
	greeting, err := wire.DecodeGreeting(request.Data)
	if err != nil {
		return nil, life.Refuse, nil
	}
	theirs, ours := netip.AddrPortFrom(from.Addr(), greeting.Port), netip.AddrPortFrom(to.Addr(), r.Port)
	if e := r.Find(theirs); greeting.Undialable && (greeting.Port == 0 || (e != nil && e.State == life.Connected && e.PID != greeting.PID)) {
		theirs = from // clients behind one NAT may all name the same port
	}
	e, err := r.Insert(theirs)
	if err != nil {
		return nil, life.Refuse, request.Data
	}
	ruling := life.Accept
	switch {
	case greeting.PID == r.pid && theirs == ours:
		ruling = life.Loopback
	case e.State == life.Connected && e.PID == greeting.PID:
		return nil, life.Refuse, request.Data // it lost a race that is already over
	case e.State == life.Dialing && theirs.Compare(ours) < 0 && !greeting.Undialable:
		return nil, life.Refuse, request.Data // the higher address's dial survives
	default:
		e.PID, e.Undialable = greeting.PID, greeting.Undialable
	}
	if greeting.Version != wire.RDMPlain {
		greeting.Version = wire.RDMAgreed
		if request.Swap || wire.BigEndianHost() {
			greeting.Version = wire.RDMRendezvous
		}
	}
	greeting.PID = r.pid
	return e, ruling, greeting.Encode()
}

func (r *roster) Dialing(e *life.Entry, now time.Time) {
	if e.State == life.Idle {
		e.Pause, e.Deadline = firstPause, time.Time{}
		if r.ConnectTimeout > 0 {
			e.Deadline = now.Add(r.ConnectTimeout)
		}
	}
	e.State = life.Dialing
}

func (r *roster) Answered(e *life.Entry, data []byte) error {
	greeting, err := wire.DecodeGreeting(data)
	e.PID = greeting.PID
	return err
}

func (r *roster) Failed(e *life.Entry, cause error, now time.Time) (time.Duration, error) {
	pause := e.Pause
	if !e.Deadline.IsZero() {
		pause = min(pause, e.Deadline.Sub(now))
	}
	switch {
	case errors.Is(cause, op.ErrProtocol), errors.Is(cause, op.ErrNotOffered), errors.Is(cause, op.ErrInvalid):
		return 0, cause
	case pause <= 0 && errors.Is(cause, op.ErrTimedOut):
		return 0, cause
	case pause <= 0:
		return 0, fmt.Errorf("%w: no connection within %v: %w", op.ErrTimedOut, r.ConnectTimeout, cause)
	}
	e.State, e.Pause = life.Pausing, min(2*e.Pause, longestPause)
	return pause, nil
}
