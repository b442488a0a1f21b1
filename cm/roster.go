package cm

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"net/netip"
	"slices"
	"time"

	"github.com/ringfab/ringfab/internal/life"
	"github.com/ringfab/ringfab/internal/list"
	"github.com/ringfab/ringfab/internal/wire"
	"github.com/ringfab/ringfab/op"
)

const (
	firstPause   = time.Millisecond
	longestPause = 250 * time.Millisecond
)

// peerTransitions lists the states that can follow each state of an entry.
var peerTransitions = [...][]life.State{
	life.Idle:      {life.Dialing, life.Connected},
	life.Dialing:   {life.Pausing, life.Connected, life.Idle},
	life.Pausing:   {life.Dialing, life.Connected, life.Idle},
	life.Connected: {life.Idle},
}

type roster struct {
	life.RosterConfig
	pid     uint32
	entries []*life.Entry // by the index in their Peer
	free    []int
	byAddr  map[netip.AddrPort]*life.Entry
	counts  [len(peerTransitions)]int
	// evictable are the senders that were never inserted and have gone, longest gone first.
	evictable list.List[life.Entry]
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

func (r *roster) Count(s life.State) int { return r.counts[s] }

func (r *roster) become(e *life.Entry, to life.State) {
	if !slices.Contains(peerTransitions[e.State], to) {
		panic(fmt.Sprintf("cm: peer state %d cannot become %d", e.State, to))
	}
	r.counts[e.State]--
	r.counts[to]++
	e.State = to
	r.review(e)
}

// review follows any change that bears on whether e may be evicted.
func (r *roster) review(e *life.Entry) {
	switch evictable := !e.Inserted && e.State == life.Idle; {
	case evictable && !e.Evictable.Listed():
		r.evictable.Push(&e.Evictable, e)
	case !evictable && e.Evictable.Listed():
		r.evictable.Remove(&e.Evictable)
	}
}

func (r *roster) Insert(addr netip.AddrPort) (*life.Entry, error) {
	e, err := r.meet(addr)
	if err == nil {
		e.Inserted = true
		r.review(e)
	}
	return e, err
}

// meet finds or adds an entry.
func (r *roster) meet(addr netip.AddrPort) (*life.Entry, error) {
	if !addr.IsValid() || addr.Port() == 0 || addr.Addr().IsUnspecified() {
		return nil, fmt.Errorf("%w: %q is not a peer's address", op.ErrInvalid, addr)
	}
	if e := r.Find(addr); e != nil {
		return e, nil
	}
	if len(r.byAddr) >= r.MaxPeers {
		if r.evictable.Len() == 0 {
			return nil, fmt.Errorf("%w: the address table has its %d peers", op.ErrInvalid, r.MaxPeers)
		}
		r.Evict(r.evictable.Head())
	}
	index := len(r.entries)
	if last := len(r.free) - 1; last >= 0 {
		index, r.free = r.free[last], r.free[:last]
	} else {
		r.entries = append(r.entries, nil)
	}
	e := &life.Entry{Peer: life.NewPeer(index), Addr: canonical(addr)}
	r.entries[index], r.byAddr[e.Addr] = e, e
	r.counts[life.Idle]++
	r.review(e)
	return e, nil
}

func (r *roster) Remove(e *life.Entry) {
	if e.State != life.Idle {
		panic(fmt.Sprintf("cm: a peer is removed in state %d", e.State))
	}
	if r.counts[life.Idle]--; e.Evictable.Listed() {
		r.evictable.Remove(&e.Evictable)
	}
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
		return nil, life.Reject, nil
	}
	theirs, ours := netip.AddrPortFrom(from.Addr(), greeting.Port), netip.AddrPortFrom(to.Addr(), r.Port)
	if e := r.Find(theirs); greeting.Undialable && (greeting.Port == 0 || (e != nil && e.State == life.Connected && e.PID != greeting.PID)) {
		theirs = from // clients behind one NAT may all name the same port
	}
	e, err := r.meet(theirs)
	if err != nil {
		return nil, life.Reject, request.Data
	}
	ruling := life.Accept
	switch {
	case greeting.PID == r.pid && theirs == ours:
		ruling = life.Loopback
	case e.State == life.Connected && e.PID == greeting.PID:
		return nil, life.Reject, request.Data // it lost a race that is already over
	case e.State == life.Dialing && theirs.Compare(ours) < 0 && !greeting.Undialable:
		return nil, life.Reject, request.Data // the higher address's dial survives
	default:
		e.PID, e.Undialable = greeting.PID, greeting.Undialable
	}
	if greeting.Version != wire.RDMPlain {
		greeting.Version = wire.RDMAgreed
		if request.Swap || wire.BigEndianHost() {
			greeting.Version = wire.RDMRendezvous
		}
	}
	if ruling == life.Accept {
		e.Rendezvous = greeting.Version == wire.RDMAgreed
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
	r.become(e, life.Dialing)
}

func (r *roster) Answered(e *life.Entry, data []byte) error {
	greeting, err := wire.DecodeGreeting(data)
	e.PID, e.Rendezvous = greeting.PID, greeting.Version == wire.RDMAgreed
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
	r.become(e, life.Pausing)
	e.Pause = min(2*e.Pause, longestPause)
	return pause, nil
}

func (r *roster) Connected(e *life.Entry) { r.become(e, life.Connected) }

func (r *roster) Disconnected(e *life.Entry) {
	if e.State != life.Idle {
		r.become(e, life.Idle)
	}
}
