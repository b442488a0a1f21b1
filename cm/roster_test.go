package cm_test

import (
	"errors"
	"net/netip"
	"slices"
	"testing"
	"time"

	"github.com/ringfab/ringfab/cm"
	"github.com/ringfab/ringfab/internal/life"
	"github.com/ringfab/ringfab/op"
)

func TestRosterNames(t *testing.T) {
	r := plainNode(t, 1)
	e := r.insert(address(2))
	if r.insert(netip.MustParseAddrPort("[::ffff:192.0.2.2]:7000")) != e || r.Lookup(e.Peer()) != e || r.Find(address(2)) != e {
		t.Error("one peer's names lead to different entries")
	}
	e.Remove(op.ErrCanceled)
	if next := r.insert(address(3)); next.Peer() == e.Peer() || r.Lookup(e.Peer()) != nil || r.Find(address(2)) != nil {
		t.Error("a removed peer's name still leads to an entry")
	}
	for _, bad := range []netip.AddrPort{{}, netip.AddrPortFrom(address(4).Addr(), 0), netip.AddrPortFrom(netip.IPv4Unspecified(), 1)} {
		if _, err := r.Insert(life.Address{AddrPort: bad}); !errors.Is(err, op.ErrInvalid) {
			t.Errorf("inserting %v gave %v", bad, err)
		}
	}
	if all := slices.Collect(r.All); len(all) != 1 {
		t.Errorf("%d peers, want 1", len(all))
	}
}

func TestFullRosterEvictsOnlyIdleSendersThatWereNeverInserted(t *testing.T) {
	r := newNode(t, 1, life.RosterConfig{MaxPeers: 7})
	from := func(host byte) *call { return plainNode(t, host).connect(r) }
	inserted := r.insert(address(2))
	from(2).drop()
	adopted, connected, dialed := from(3).drop().far.entry, from(4).far.entry, from(5).drop().far.entry
	r.insert(adopted.Addr().AddrPort)
	if err := dialed.Connect(); err != nil {
		t.Fatal(err)
	}
	goneLast, goneFirst := from(6), from(7).drop()
	goneLast.drop()
	if r.insert(address(8)); len(r.removed) > 0 {
		t.Fatal("a peer was evicted while there was room")
	}

	r.insert(address(9))
	from(10)
	_, err := r.Insert(life.Address{AddrPort: address(11)})
	wantErr(t, err, op.ErrInvalid)
	wantErr(t, plainNode(t, 11).dial(r.addr, r).finish().want(refused).refusal, op.ErrInvalid)
	if !slices.Equal(r.removed, []life.Entry{goneFirst.far.entry, goneLast.far.entry}) {
		t.Errorf("evicted %+v, want the two that had gone, in that order", r.removed)
	}
	for _, e := range []life.Entry{inserted, adopted, connected, dialed} {
		if r.Lookup(e.Peer()) != e {
			t.Errorf("%v has lost its place", e.Addr())
		}
	}
}

// wantPauses fails attempts, and checks how many milliseconds pass before each next one.
func (n *node) wantPauses(cause error, pauses ...int) {
	n.t.Helper()
	for _, pause := range pauses {
		n.last.near.Abort(cause)
		if dials := n.dials; n.clock.Advance(time.Duration(pause)*time.Millisecond-1) || !n.clock.Advance(1) || n.dials != dials+1 {
			n.t.Fatalf("the pause is not %d ms", pause)
		}
	}
}

func TestPausesDoubleUpToALimit(t *testing.T) {
	r := plainNode(t, 1)
	for range 2 { // each run of attempts begins anew
		r.dial(address(2), nil)
		r.wantPauses(op.ErrNoListener, 1, 2, 4, 8, 16, 32, 64, 128, 250, 250)
		r.last.near.Abort(op.ErrNoListener)
		r.unwanted = true
		if r.clock.Advance(time.Second); !r.Idle() {
			t.Fatal("the attempts go on though nothing waits")
		}
		r.unwanted = false
	}
}

func TestAttemptsEndAtTheDeadlineWithTheirRealCause(t *testing.T) {
	r := newNode(t, 1, life.RosterConfig{ConnectTimeout: 10 * time.Millisecond})
	for _, cause := range []error{op.ErrNoListener, op.ErrUnreachable, op.ErrTimedOut} {
		e := r.dial(address(2), nil).near.entry
		r.wantPauses(cause, 1, 2, 4, 3)
		r.last.near.Abort(op.ErrTimedOut)
		wantErr(t, r.failed[e], op.ErrTimedOut, cause)
	}
}

func TestHopelessAttemptsAreNotRepeated(t *testing.T) {
	rxm := &cm.RejectedError{Data: []byte{1, 1}}
	for cause, want := range map[error]error{op.ErrProtocol: op.ErrProtocol, op.ErrNotOffered: op.ErrNotOffered, op.ErrInvalid: op.ErrInvalid, rxm: op.ErrProtocol} {
		r := plainNode(t, 1)
		c := r.dial(address(2), nil)
		c.near.Abort(cause)
		if err := r.failed[c.near.entry]; !errors.Is(err, want) || errors.Is(err, op.ErrTimedOut) || !r.Idle() {
			t.Errorf("%v gave %v", cause, err)
		}
	}
}

func TestShutdownTakesNoNewcomers(t *testing.T) {
	r, old := plainNode(t, 1), plainNode(t, 2)
	c := old.connect(r)
	if r.Shutdown(); !c.far.shutDown {
		t.Fatal("the connection goes on")
	}
	c.drop()
	old.dial(r.addr, r).finish().want(closing)
	plainNode(t, 3).dial(r.addr, r).finish().want(closing)
	if !r.Idle() {
		t.Error("the shutdown is not over")
	}
}

func TestDrainLetsNoConnectionBeMade(t *testing.T) {
	r, far := plainNode(t, 1), plainNode(t, 2)
	kept, attempt := plainNode(t, 3).connect(r), r.dial(far.addr, far).ask().hear()
	r.Drain()
	wantState(t, life.Connected, kept.far.entry)
	wantErr(t, r.failed[attempt.near.entry], op.ErrDraining)
	wantErr(t, attempt.near.entry.Connect(), op.ErrDraining)
	far.dial(r.addr, r).finish().want(closing)
}

func TestShutdownFinishesTheAttemptsThatMatter(t *testing.T) {
	r, far := plainNode(t, 1), plainNode(t, 2)
	unheard, requesting, doomed := r.dial(address(3), nil), r.dial(far.addr, far).ask().hear(), r.dial(address(4), plainNode(t, 4)).ask().hear()
	r.Shutdown()
	wantErr(t, unheard.near.cause, op.ErrShutdown)
	if requesting.ask().hear(); !requesting.near.shutDown {
		t.Error("a connection that the peer has accepted does not end in order")
	}
	doomed.near.Abort(op.ErrReset)
	if err := r.failed[doomed.near.entry]; !life.Orderly(err) {
		t.Errorf("an attempt that nothing waited for fails with %v", err)
	}

	r, far = plainNode(t, 1), plainNode(t, 2)
	r.dial(far.addr, far)
	r.sendsWait = true
	if r.Shutdown(); !far.connect(r).far.shutDown {
		t.Error("the connection for the sends that wait does not end")
	}
}
