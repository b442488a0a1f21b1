package cm_test

import (
	"net/netip"
	"testing"

	"github.com/ringfab/ringfab/internal/life"
	"github.com/ringfab/ringfab/internal/wire"
	"github.com/ringfab/ringfab/op"
)

var nat = address(200).Addr()

func eachDialect(t *testing.T, test func(t *testing.T, server *node)) {
	for name, stock := range map[string]bool{"introduced": false, "stock": true} {
		t.Run(name, func(t *testing.T) {
			server := plainNode(t, 9)
			server.stock = stock
			test(t, server)
		})
	}
}

// Two ends dial each other, and the messages of the two handshakes come in every order.
func TestCrossedDialsLeaveOneConnectionAndBreakNone(t *testing.T) {
	for _, stock := range []bool{false, true} {
		for order := range 1 << 8 {
			a, b := plainNode(t, 1), plainNode(t, 2)
			a.stock = stock
			calls, asked := [2]*call{a.dial(b.addr, b), b.dial(a.addr, a)}, [2]bool{}
			for step := range 16 {
				i := (order>>step | step>>3&step) & 1 // and then both to their ends
				c := calls[i]
				switch {
				case c.near.cause != nil || (c.answer == accepted && !asked[i]):
				case asked[i]:
					c.hear()
				default:
					c.ask()
				}
				asked[i] = !asked[i] && c.answer != none && (c.answer != accepted || c.near.entry.State() != life.Connected)
			}
			wantState(t, life.Connected, calls[0].near.entry, calls[1].near.entry)
			if (calls[0].answer == accepted) == (calls[1].answer == accepted) || len(a.lost)+len(b.lost) > 0 {
				t.Fatalf("stock %v, order %08b: the answers are %q and %q", stock, order, calls[0].answer, calls[1].answer)
			}
		}
	}
}

func TestLowerStockAddressWinsIfTheOtherDialCannot(t *testing.T) {
	high := plainNode(t, 2)
	high.stock = true
	high.dial(address(1), nil)
	plainNode(t, 1).dial(high.addr, high).finish().want(crossed)
	newNode(t, 1, life.RosterConfig{Undialable: true}).connect(high)

	high.dial(address(0), nil).near.Abort(op.ErrNoListener)
	plainNode(t, 0).connect(high)
}

func TestRedialReplacesAConnectionThatOnlyItsSideHasLost(t *testing.T) {
	eachDialect(t, func(t *testing.T, server *node) {
		client := plainNode(t, 1)
		old := client.connect(server)
		old.near.Abort(op.ErrReset)
		old.far.unanswered = true
		again := client.dial(server.addr, server).finish()
		if server.stock {
			again.await()
		}
		if wantErr(t, old.far.cause, op.ErrReset); again.want(accepted).far.entry != old.far.entry {
			t.Error("the client has become another peer")
		}
	})
}

func TestRedialThatOvertakesTheLastFINLeavesAnOrderlyEnd(t *testing.T) {
	client, server := plainNode(t, 1), plainNode(t, 2)
	old := client.connect(server)
	old.near.Abort(op.ErrShutdown)
	old.far.parted = true
	if client.connect(server); !life.Orderly(old.far.cause) {
		t.Errorf("the old connection ended with %v", old.far.cause)
	}
}

func TestRestartedPeerKeepsItsName(t *testing.T) {
	eachDialect(t, func(t *testing.T, server *node) {
		first := plainNode(t, 1).connect(server).drop()
		second := plainNode(t, 1).connect(server)
		third := plainNode(t, 1).dial(server.addr, server).finish()
		if !second.far.probed {
			t.Fatal("the old connection is not probed")
		}
		second.far.Abort(op.ErrReset)
		if e := first.far.entry; second.far.entry != e || third.await().want(accepted).far.entry != e || e.Addr().AddrPort != address(1) {
			t.Error("the peer is not known by the address that it listens on")
		}
	})
}

func TestNewcomerNeverEvictsAConnection(t *testing.T) {
	eachDialect(t, func(t *testing.T, server *node) {
		old := plainNode(t, 1).connect(server)
		twin := plainNode(t, 1).dial(server.addr, server).finish().await().want(accepted)
		if twin.far.entry == old.far.entry || old.far.cause != nil || twin.far.entry.Addr().AddrPort != twin.from {
			t.Errorf("the twin is %v, and the first has ended with %v", twin.far.entry.Addr(), old.far.cause)
		}
		wantErr(t, twin.drop().far.entry.Connect(), op.ErrUnreachable)
	})
}

func TestRebootedPeerKeepsItsNameThoughTheProbeIsSlow(t *testing.T) {
	eachDialect(t, func(t *testing.T, server *node) {
		old := plainNode(t, 1).connect(server)
		old.far.unanswered = true
		if plainNode(t, 1).dial(server.addr, server).finish().await().want(crossed); old.far.cause != nil {
			t.Fatal("a connection that may be alive was ended")
		}
		if old.drop(); plainNode(t, 1).connect(server).far.entry != old.far.entry {
			t.Error("it has become another peer")
		}
	})
}

func TestAddressOfAnUndialableThatLeftIsFreeForItsNextOwner(t *testing.T) {
	eachDialect(t, func(t *testing.T, server *node) {
		gone := newNode(t, 1, life.RosterConfig{Undialable: true}).connect(server).drop().far.entry
		if next := plainNode(t, 1).connect(server).far.entry; next == gone || server.insert(address(1)) != next {
			t.Error("the address does not lead to the endpoint that has it now")
		}
		newNode(t, 2, life.RosterConfig{Undialable: true}).connect(server).drop()
		server.connect(plainNode(t, 2))
	})
}

func TestClientsBehindANATNeverInherit(t *testing.T) {
	eachDialect(t, func(t *testing.T, server *node) {
		seen := map[life.Entry]bool{}
		for host := range byte(4) {
			client := newNode(t, host, life.RosterConfig{Undialable: server.stock || host == 2})
			client.seenAs = nat
			c := client.connect(server).drop()
			if seen[c.far.entry] || client.connect(server).drop().far.entry != c.far.entry {
				t.Fatalf("client %d has another's name, or does not keep its own", host)
			}
			seen[c.far.entry] = true
		}
	})
}

func behindNAT(t *testing.T, host byte) *node {
	n := plainNode(t, host)
	n.seenAs = nat
	return n
}

func TestInsertedAddressOfANATIsWhoeverAnswersThere(t *testing.T) {
	server := plainNode(t, 9)
	server.unwanted = true
	forwarded := server.insert(netip.AddrPortFrom(nat, 7000))
	for run := range 2 { // it restarts
		owner := behindNAT(t, 1)
		c := owner.dial(server.addr, server).finish().want(none)
		server.last.server = owner
		server.last.finish().want(crossed) // its own request is under way
		if c.await().want(accepted).far.entry != forwarded || len(server.failed) > 0 {
			t.Fatalf("run %d of the endpoint that is there is another peer, or has failed: %v", run, server.failed)
		}
		c.drop()

		c = behindNAT(t, 2).dial(server.addr, server).finish().want(none)
		server.last.server = owner
		back := server.last.finish()
		if c.await().want(accepted).far.entry == forwarded {
			t.Fatal("its neighbour has taken its place")
		}
		back.drop()
	}
	c := behindNAT(t, 3).dial(server.addr, server).finish()
	if c.await().want(accepted).far.entry == forwarded {
		t.Error("a neighbour has taken its place while nobody answers")
	}
}

func TestInsertedAddressThatNobodyAnswersAtIsItsFirstClient(t *testing.T) {
	server := plainNode(t, 9)
	expected := server.insert(netip.AddrPortFrom(nat, 7000))
	if behindNAT(t, 1).dial(server.addr, server).finish().await().want(accepted).far.entry != expected {
		t.Error("the client is another peer")
	}
}

func TestInsertDoesNotTakeASenderFromBehindANATForItsAddress(t *testing.T) {
	server := plainNode(t, 9)
	sender := behindNAT(t, 1).connect(server).far.entry
	if inserted := server.insert(sender.Addr().AddrPort); inserted == sender || server.Find(sender.Addr().AddrPort) != inserted {
		t.Error("the address stands for the sender")
	}
}

func TestAnswerIsNotDialledToAnotherBehindTheNAT(t *testing.T) {
	server, client := plainNode(t, 9), plainNode(t, 1)
	client.seenAs = nat
	e := client.connect(server).drop().far.entry
	if err := e.Connect(); err != nil {
		t.Fatal(err)
	}
	server.last.server = plainNode(t, 2)
	server.last.finish().want(introduced)
	wantErr(t, server.failed[e], op.ErrUnreachable)
}

func TestLibfabricTwinsStayApart(t *testing.T) {
	for _, undialable := range []bool{false, true} {
		server := plainNode(t, 9)
		server.stock = true
		var twins [2]*call
		for i := range twins {
			twins[i] = plainNode(t, 1).dial(server.addr, server)
			twins[i].data = wire.Greeting{Undialable: undialable, Port: 7000, PID: 1}.Encode() // as in containers
			if twins[i].finish().answer == none {
				twins[i].await()
			}
		}
		if twins[0].far.entry == twins[1].want(accepted).far.entry || twins[0].far.cause != nil {
			t.Errorf("undialable %v: they are one peer", undialable)
		}
	}
}

func TestContestEndsWithItsRequest(t *testing.T) {
	server := plainNode(t, 9)
	plainNode(t, 1).connect(server)
	if server.Lapsed(plainNode(t, 1).dial(server.addr, server).finish().want(none)); server.clock.Pending() > 0 {
		t.Error("its timer runs on")
	}
}

func TestOwnRequestIsALoopback(t *testing.T) {
	eachDialect(t, func(t *testing.T, r *node) {
		wantState(t, life.Connected, r.dial(r.addr, r).finish().want(looped).near.entry)
	})
}

func TestRendezvousAgreement(t *testing.T) {
	if wire.BigEndianHost() {
		t.Skip("a big-endian host never agrees")
	}
	for _, tc := range []struct {
		asked, answered uint8
		swap            bool
	}{
		{wire.RDMRendezvous, wire.RDMAgreed, false},
		{wire.RDMRendezvous, wire.RDMRendezvous, true},
		{wire.RDMPlain, wire.RDMPlain, false},
	} {
		server := plainNode(t, 1)
		c := plainNode(t, 2).dial(server.addr, server)
		if c.data[0] != wire.RDMRendezvous {
			t.Fatalf("our greeting is %x", c.data)
		}
		c.data[0] = tc.asked
		server.Requested(c, life.Hello{Data: c.data, Swap: tc.swap, From: c.from, To: server.addr})
		agreed := tc.answered == wire.RDMAgreed
		if c.hear(); c.data[0] != tc.answered || c.far.entry.Rendezvous() != agreed || c.near.entry.Rendezvous() != agreed {
			t.Errorf("%+v: the answer is %x, the server has %v and the client %v", tc, c.data, c.far.entry.Rendezvous(), c.near.entry.Rendezvous())
		}
	}
}

func TestBadGreetings(t *testing.T) {
	eachDialect(t, func(t *testing.T, server *node) {
		for _, data := range [][]byte{nil, []byte("not a greeting"), wire.Greeting{Port: 0}.Encode(), make([]byte, 48)} {
			c := plainNode(t, 1).dial(server.addr, server)
			c.data, c.second = data, !server.stock
			if c.ask().want(refused); c.refusal == nil || server.Find(address(1)) != nil {
				t.Errorf("%x: the refusal has no cause, or has left an entry", data)
			}
		}
	})
	r := plainNode(t, 1)
	_, err := r.dial(address(2), nil).near.entry.Answered(nil)
	wantErr(t, err, op.ErrProtocol)
	e := r.dial(address(3), nil).near.entry
	e.Introduced(make([]byte, 24))
	wantErr(t, r.failed[e], op.ErrProtocol)
}
