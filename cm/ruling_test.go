package cm_test

import (
	"errors"
	"net/netip"
	"testing"

	"github.com/ringfab/ringfab/internal/life"
	"github.com/ringfab/ringfab/internal/wire"
	"github.com/ringfab/ringfab/op"
)

func (r *table) wantRuling(from *table, want life.Ruling) *life.Entry {
	r.t.Helper()
	e, got, _ := r.hear(from)
	if got != want {
		r.t.Fatalf("%v rules %d on %v, want %d", r.addr, got, from.addr, want)
	}
	return e
}

func TestHigherAddressWinsCrossedDials(t *testing.T) {
	low, high := newTable(t, 1, life.RosterConfig{}), newTable(t, 2, life.RosterConfig{})
	toHigh, toLow := low.insert(high.addr), high.insert(low.addr)
	low.Dialing(toHigh, epoch)
	high.Dialing(toLow, epoch)
	high.wantRuling(low, life.Reject)
	e, ruling, answer := low.hear(high)
	if e != toHigh || ruling != life.Accept {
		t.Fatalf("the lower address rules %d for %+v", ruling, e)
	}
	if err := high.Answered(toLow, answer); err != nil {
		t.Fatal(err)
	}
	high.Connected(toLow)
	high.wantRuling(low, life.Reject) // the losing request may also come late
}

func TestLowerAddressWinsIfTheOtherDialCannot(t *testing.T) {
	high := newTable(t, 2, life.RosterConfig{})
	e := high.insert(address(1))
	high.Dialing(e, epoch)
	high.wantRuling(newTable(t, 1, life.RosterConfig{Undialable: true}), life.Accept)
	high.move(e, life.Pausing)
	high.wantRuling(newTable(t, 1, life.RosterConfig{}), life.Accept)
}

func TestRestartedPeerReplacesItsConnection(t *testing.T) {
	r, before, after := newTable(t, 2, life.RosterConfig{}), newTable(t, 1, life.RosterConfig{}), newTable(t, 1, life.RosterConfig{})
	e := r.accept(before)
	r.wantRuling(before, life.Reject)
	if r.wantRuling(after, life.Accept) != e || e.Addr != before.addr {
		t.Error("the peer is not known by the address that it listens on")
	}
	r.wantRuling(after, life.Reject)
	r.Disconnected(e)
	r.wantRuling(after, life.Accept)
}

func TestClientsBehindOneAddressStayApart(t *testing.T) {
	r, client := newTable(t, 2, life.RosterConfig{}), life.RosterConfig{Undialable: true}
	first, second := r.accept(newTable(t, 1, client)), r.accept(newTable(t, 1, client))
	if first == second || !first.Undialable || !second.Undialable {
		t.Errorf("got %+v and %+v", first, second)
	}
}

func TestOwnRequestIsALoopback(t *testing.T) {
	r := newTable(t, 1, life.RosterConfig{})
	e := r.insert(r.addr)
	if r.Dialing(e, epoch); r.wantRuling(r, life.Loopback) != e {
		t.Error("the loopback has an entry of its own")
	}
	r.wantRuling(&table{Roster: r.Roster, addr: address(2)}, life.Accept) // another host with the same PID
}

func TestRendezvousAgreement(t *testing.T) {
	if wire.BigEndianHost() {
		t.Skip("a big-endian host never agrees")
	}
	for _, c := range []struct {
		asked, answered uint8
		swap            bool
	}{
		{wire.RDMRendezvous, wire.RDMAgreed, false},
		{wire.RDMRendezvous, wire.RDMRendezvous, true},
		{wire.RDMPlain, wire.RDMPlain, false},
	} {
		server, client := newTable(t, 1, life.RosterConfig{}), newTable(t, 2, life.RosterConfig{})
		greeting, err := wire.DecodeGreeting(client.Greeting())
		if err != nil || greeting.Version != wire.RDMRendezvous {
			t.Fatalf("our greeting is %+v, %v", greeting, err)
		}
		greeting.Version = c.asked
		theirs, _, answer := server.Rule(&wire.Control{Data: greeting.Encode(), Swap: c.swap}, client.addr, server.addr)
		ours, agreed := client.insert(server.addr), c.answered == wire.RDMAgreed
		if err := client.Answered(ours, answer); err != nil || answer[0] != c.answered {
			t.Errorf("%+v: the answer is %x, %v", c, answer, err)
		}
		if theirs.Rendezvous != agreed || ours.Rendezvous != agreed {
			t.Errorf("%+v: the server has %v and the client %v", c, theirs.Rendezvous, ours.Rendezvous)
		}
	}
}

func TestBadGreetings(t *testing.T) {
	r := newTable(t, 1, life.RosterConfig{})
	for _, data := range [][]byte{nil, []byte("not a greeting"), wire.Greeting{Port: 0}.Encode()} {
		from := netip.AddrPortFrom(address(2).Addr(), 50000)
		if _, ruling, _ := r.Rule(&wire.Control{Data: data}, from, r.addr); ruling != life.Reject || r.Count(life.Idle) != 0 {
			t.Errorf("%x: the ruling is %d, with %d entries", data, ruling, r.Count(life.Idle))
		}
	}
	if err := r.Answered(r.insert(address(2)), nil); !errors.Is(err, op.ErrProtocol) {
		t.Errorf("an empty answer gave %v", err)
	}
}
