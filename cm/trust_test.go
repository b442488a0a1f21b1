package cm_test

import (
	"net/netip"
	"testing"

	"github.com/ringfab/ringfab/internal/life"
	"github.com/ringfab/ringfab/internal/testenv"
	"github.com/ringfab/ringfab/internal/wire"
	"github.com/ringfab/ringfab/op"
)

var authority = testenv.NewAuthority()

// securedNode has a certificate that is good for its address.
func securedNode(t *testing.T, host byte, name string) *node {
	n := plainNode(t, host)
	n.credential, n.vouched = authority.Credential(name), true
	return n
}

// posingAs has the client claim another's ID in its second request.
func (c *call) posingAs(other *node) *call {
	t := c.client.t
	t.Helper()
	asks := plainNode(t, 99).dial(other.addr, other).ask().want(introduced)
	card, err := wire.DecodeCard(asks.data)
	if err != nil {
		t.Fatal(err)
	}
	claim, err := wire.DecodeClaim(c.ask().hear().data)
	if err != nil {
		t.Fatal(err)
	}
	claim.ID = card.ID
	c.data = claim.Encode()
	return c
}

func TestAnIDIsNoProof(t *testing.T) {
	for _, intruderIsFirst := range []bool{false, true} {
		server, owner, intruder := securedNode(t, 1, "server"), securedNode(t, 2, "owner"), securedNode(t, 3, "intruder")
		var genuine *call
		if !intruderIsFirst {
			genuine = owner.connect(server)
		}
		forged := intruder.dial(server.addr, server).posingAs(owner).ask().want(accepted)
		if intruderIsFirst {
			genuine = owner.connect(server)
		}
		if genuine.far.entry == forged.far.entry || genuine.far.entry.Credential() != owner.credential {
			t.Fatal("two identities have one entry")
		}
		wantState(t, life.Connected, genuine.far.entry, forged.far.entry)
		if entry := genuine.drop().far.entry; owner.connect(server).far.entry != entry {
			t.Error("the owner has lost its entry")
		}
	}
}

func TestNobodyCanPoseAsTheServerItself(t *testing.T) {
	server, owner, intruder := securedNode(t, 1, "server"), securedNode(t, 2, "owner"), securedNode(t, 2, "intruder")
	entry := owner.connect(server).far.entry
	if forged := intruder.dial(server.addr, server).posingAs(server).ask().want(accepted); forged.far.entry == entry {
		t.Error("the intruder has the owner's entry")
	}
	server.dial(server.addr, server).finish().want(looped)
}

func TestAnIntroductionWithAKnownIDMakesNoAliasOfAnotherIdentity(t *testing.T) {
	client, owner := securedNode(t, 1, "client"), securedNode(t, 2, "owner")
	client.connect(owner)
	owner.credential = authority.Credential("intruder")
	other := client.dial(address(3), owner).ask().hear().near.entry
	if wantState(t, life.Requesting, other); other.Primary() != other.Peer() {
		t.Error("it shares the owner's connection")
	}
}

func TestAnInsertedAddressGoesToWhoeverListensThere(t *testing.T) {
	for _, pausing := range []bool{false, true} {
		server, owner, intruder := securedNode(t, 1, "server"), securedNode(t, 2, "owner"), securedNode(t, 2, "intruder")
		entry := server.insert(owner.addr)
		if pausing {
			server.dial(owner.addr, owner).near.Abort(op.ErrNoListener)
		}
		forged := intruder.dial(server.addr, server).finish().want(none)
		server.last.server = owner
		server.last.finish().want(accepted)
		if forged.await().want(accepted); forged.far.entry == entry || entry.Credential() != owner.credential || server.Find(owner.addr) != entry {
			t.Error("the intruder has the owner's entry")
		}
	}
}

func TestAClientWaitsForWhoeverIsSlowToAnswerAtItsAddress(t *testing.T) {
	server, client := securedNode(t, 1, "server"), securedNode(t, 2, "client")
	server.insert(client.addr)
	client.dial(server.addr, server).finish().await().want(crossed)
}

func TestWhereNobodyListensTheNameInTheCertificateDecides(t *testing.T) {
	for _, inserted := range []bool{false, true} {
		for _, vouched := range []bool{false, true} {
			server, client := securedNode(t, 1, "server"), securedNode(t, 2, "client")
			if client.vouched = vouched; inserted {
				server.insert(client.addr)
			}
			c := client.dial(server.addr, server).finish()
			if inserted {
				server.last.near.source = netip.Addr{} // a firewall drops its SYN
				c.await()
			}
			if c.want(accepted); (server.insert(client.addr) == c.far.entry) != vouched || server.insert(c.from) == c.far.entry {
				t.Errorf("inserted %t, vouched %t: the wrong address leads to the client", inserted, vouched)
			}
		}
	}
}

func TestUnderTLSAPeerMustHaveACertificateAndAnID(t *testing.T) {
	server, anonymous, old := securedNode(t, 1, "server"), plainNode(t, 2), securedNode(t, 3, "old")
	anonymous.credential, old.stock = new(life.Credential), true
	wantErr(t, anonymous.dial(server.addr, server).ask().want(refused).refusal, op.ErrTLS)
	wantErr(t, old.dial(server.addr, server).ask().want(refused).refusal, op.ErrNotOffered)

	c := server.dial(old.addr, old)
	c.near.shown = old.credential
	_, err := c.near.entry.Answered(c.data)
	wantErr(t, err, op.ErrNotOffered)
}
