package cm_test

import (
	"errors"
	"net/netip"
	"slices"
	"testing"
	"time"

	"github.com/ringfab/ringfab/cm"
	"github.com/ringfab/ringfab/internal/life"
	"github.com/ringfab/ringfab/internal/wire"
	"github.com/ringfab/ringfab/op"
)

var epoch = time.Unix(1e9, 0)

// address returns one that is only ever compared. A higher host gives a higher one.
func address(host byte) netip.AddrPort {
	return netip.AddrPortFrom(netip.AddrFrom4([4]byte{192, 0, 2, host}), 7000)
}

// table is the roster of the endpoint at addr.
type table struct {
	life.Roster
	t       *testing.T
	addr    netip.AddrPort
	evicted []*life.Entry
}

func newTable(t *testing.T, host byte, config life.RosterConfig) *table {
	r := &table{t: t, addr: address(host)}
	if config.MaxPeers == 0 {
		config.MaxPeers = 10
	}
	config.Port, config.Evict = r.addr.Port(), func(e *life.Entry) {
		r.evicted = append(r.evicted, e)
		r.Remove(e)
	}
	r.Roster = cm.NewRoster(config)
	return r
}

func (r *table) insert(addr netip.AddrPort) *life.Entry {
	r.t.Helper()
	e, err := r.Insert(addr)
	if err != nil {
		r.t.Fatal(err)
	}
	return e
}

// hear rules on a request, which comes from another port than its sender listens on.
func (r *table) hear(from *table) (*life.Entry, life.Ruling, []byte) {
	return r.Rule(&wire.Control{Data: from.Greeting()}, netip.AddrPortFrom(from.addr.Addr(), 50000), r.addr)
}

// accept connects a sender.
func (r *table) accept(from *table) *life.Entry {
	r.t.Helper()
	e, ruling, _ := r.hear(from)
	if ruling != life.Accept {
		r.t.Fatalf("the ruling on %v is %d", from.addr, ruling)
	}
	r.Connected(e)
	return e
}

func (r *table) move(e *life.Entry, to life.State) (allowed bool) {
	defer func() { allowed = recover() == nil }()
	switch to {
	case life.Idle:
		r.Disconnected(e)
	case life.Dialing:
		r.Dialing(e, epoch)
	case life.Pausing:
		e.Pause = time.Millisecond // or the attempts would be given up
		_, _ = r.Failed(e, op.ErrNoListener, epoch)
	case life.Connected:
		r.Connected(e)
	}
	return true
}

func TestRosterTransitions(t *testing.T) {
	const idle, dialing, pausing, connected = life.Idle, life.Dialing, life.Pausing, life.Connected
	for from, c := range map[life.State]struct{ path, next []life.State }{
		idle:      {nil, []life.State{idle, dialing, connected}},
		dialing:   {[]life.State{dialing}, []life.State{idle, pausing, connected}},
		pausing:   {[]life.State{dialing, pausing}, []life.State{idle, dialing, connected}},
		connected: {[]life.State{connected}, []life.State{idle}},
	} {
		for to := range connected + 1 {
			r := newTable(t, 1, life.RosterConfig{})
			e, want := r.insert(address(2)), from
			for _, step := range c.path {
				r.move(e, step)
			}
			allowed := slices.Contains(c.next, to)
			if allowed {
				want = to
			}
			if got := r.move(e, to); got != allowed || e.State != want {
				t.Errorf("from %d to %d: allowed is %v, and the state %d", from, to, got, e.State)
			}
			var counts, wantCounts [connected + 1]int
			for s := range connected + 1 {
				counts[s] = r.Count(s)
			}
			if wantCounts[want] = 1; counts != wantCounts {
				t.Errorf("from %d to %d: the counts are %v", from, to, counts)
			}
		}
	}
}

func TestRosterNames(t *testing.T) {
	r := newTable(t, 1, life.RosterConfig{})
	e := r.insert(address(2))
	if r.insert(netip.MustParseAddrPort("[::ffff:192.0.2.2]:7000")) != e || r.Lookup(e.Peer) != e || r.Find(address(2)) != e {
		t.Error("one peer's names lead to different entries")
	}
	r.Remove(e)
	if next := r.insert(address(3)); next.Peer == e.Peer || r.Lookup(e.Peer) != nil || r.Find(address(2)) != nil {
		t.Error("a removed peer's name still leads to an entry")
	}
	for _, bad := range []netip.AddrPort{{}, netip.AddrPortFrom(address(4).Addr(), 0), netip.AddrPortFrom(netip.IPv4Unspecified(), 1)} {
		if _, err := r.Insert(bad); !errors.Is(err, op.ErrInvalid) {
			t.Errorf("inserting %v gave %v", bad, err)
		}
	}
	if r.Count(life.Idle) != 1 {
		t.Errorf("%d idle peers, want 1", r.Count(life.Idle))
	}
}

func TestFullRosterEvictsOnlyIdleSendersThatWereNeverInserted(t *testing.T) {
	r := newTable(t, 1, life.RosterConfig{MaxPeers: 7})
	sender := func(host byte) *table { return newTable(t, host, life.RosterConfig{}) }
	inserted := r.insert(address(2))
	r.Disconnected(r.accept(sender(2)))
	adopted, connected, dialed := r.accept(sender(3)), r.accept(sender(4)), r.accept(sender(5))
	r.Disconnected(adopted)
	r.insert(adopted.Addr)
	r.Disconnected(dialed)
	r.Dialing(dialed, epoch)
	goneLast, goneFirst := r.accept(sender(6)), r.accept(sender(7))
	r.Disconnected(goneFirst)
	r.Disconnected(goneLast)
	if r.insert(address(8)); len(r.evicted) > 0 {
		t.Fatal("a peer was evicted while there was room")
	}

	r.insert(address(9))
	r.accept(sender(10))
	if _, err := r.Insert(address(11)); !errors.Is(err, op.ErrInvalid) {
		t.Errorf("an insert with nobody to evict gave %v", err)
	}
	if _, ruling, _ := r.hear(sender(11)); ruling != life.Reject {
		t.Errorf("the ruling with nobody to evict is %d", ruling)
	}
	if !slices.Equal(r.evicted, []*life.Entry{goneFirst, goneLast}) {
		t.Errorf("evicted %+v, want the two that had gone, in that order", r.evicted)
	}
	for _, e := range []*life.Entry{inserted, adopted, connected, dialed} {
		if r.Lookup(e.Peer) != e {
			t.Errorf("%v has lost its place", e.Addr)
		}
	}
}

func TestPausesDoubleUpToALimit(t *testing.T) {
	r := newTable(t, 1, life.RosterConfig{})
	e, now := r.insert(address(2)), epoch
	for range 2 { // each run of attempts begins anew
		for _, want := range []int{1, 2, 4, 8, 16, 32, 64, 128, 250, 250} {
			r.Dialing(e, now)
			now = now.Add(time.Hour) // there is no deadline
			if pause, err := r.Failed(e, op.ErrNoListener, now); err != nil || pause != time.Duration(want)*time.Millisecond {
				t.Fatalf("got %v and %v, want %d ms", pause, err, want)
			}
		}
		r.Disconnected(e)
	}
}

func TestAttemptsEndAtTheDeadline(t *testing.T) {
	r := newTable(t, 1, life.RosterConfig{ConnectTimeout: 10 * time.Millisecond})
	e, now := r.insert(address(2)), epoch
	for _, cause := range []error{op.ErrNoListener, op.ErrTimedOut} {
		for _, want := range []int{1, 2, 4, 3} {
			r.Dialing(e, now)
			pause, err := r.Failed(e, cause, now)
			if err != nil || pause != time.Duration(want)*time.Millisecond {
				t.Fatalf("got %v and %v, want %d ms", pause, err, want)
			}
			now = now.Add(pause)
		}
		r.Dialing(e, now)
		if _, err := r.Failed(e, cause, now); !errors.Is(err, op.ErrTimedOut) || !errors.Is(err, cause) {
			t.Errorf("at the deadline, %v gave %v", cause, err)
		}
		r.Disconnected(e)
	}
}

func TestHopelessAttemptsAreNotRepeated(t *testing.T) {
	for _, cause := range []error{op.ErrProtocol, op.ErrNotOffered, op.ErrInvalid} {
		r := newTable(t, 1, life.RosterConfig{})
		e := r.insert(address(2))
		r.Dialing(e, epoch)
		if _, err := r.Failed(e, cause, epoch); !errors.Is(err, cause) || errors.Is(err, op.ErrTimedOut) {
			t.Errorf("%v gave %v", cause, err)
		}
	}
}
