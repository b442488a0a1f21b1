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

// meet is connect for a server that dials back.
func (n *node) meet(server *node) life.Entry {
	n.t.Helper()
	forth := n.dial(server.addr, server).finish().want(none)
	back := server.last
	back.server = n
	if back.finish(); back.answer == crossed {
		return forth.await().want(accepted).far.entry
	}
	server.Lapsed(forth)
	return back.want(accepted).near.entry
}

func TestAnIDIsNoProof(t *testing.T) {
	for _, intruderIsFirst := range []bool{false, true} {
		server, owner, intruder := securedNode(t, 1, "server"), securedNode(t, 2, "owner"), securedNode(t, 3, "intruder")
		owner.vouched, intruder.vouched = false, false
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
	entry := owner.meet(server)
	if forged := intruder.dial(server.addr, server).posingAs(server).ask().want(accepted); forged.far.entry == entry {
		t.Error("the intruder has the owner's entry")
	}
	server.dial(server.addr, server).finish().want(looped)
}

func TestAnIntroductionWithAKnownIDMakesNoAliasOfAnotherIdentity(t *testing.T) {
	client, owner := securedNode(t, 1, "client"), securedNode(t, 2, "owner")
	client.vouched = false
	client.connect(owner)
	owner.credential = authority.Credential("intruder")
	other := client.dial(address(3), owner).ask().hear().near.entry
	if wantState(t, life.Requesting, other); other.Primary() != other.Peer() {
		t.Error("it shares the owner's connection")
	}
}

func TestAnAddressGoesToWhoeverListensThere(t *testing.T) {
	for name, prepare := range map[string]func(server, owner *node){
		"unknown":  func(_, _ *node) {},
		"inserted": func(server, owner *node) { server.insert(owner.addr) },
		"pausing":  func(server, owner *node) { server.dial(owner.addr, owner).near.Abort(op.ErrNoListener) },
	} {
		server, owner, intruder := securedNode(t, 1, "server"), securedNode(t, 2, "owner"), securedNode(t, 2, "intruder")
		prepare(server, owner)
		server.vouched = false // so the owner does not dial back in its turn
		forged := intruder.dial(server.addr, server).finish().want(none)
		server.last.server = owner
		server.last.finish().want(accepted)
		forged.await().want(accepted)
		if entry := server.insert(owner.addr); forged.far.entry == entry || entry.Credential() != owner.credential {
			t.Errorf("%s: the intruder has the owner's entry", name)
		}
	}
}

func TestAClientThatSaysItCannotBeDialledGetsNoAddress(t *testing.T) {
	server, client := securedNode(t, 1, "server"), newNode(t, 2, life.RosterConfig{Undialable: true})
	client.credential, client.vouched = authority.Credential("client"), true
	if client.connect(server).far.entry == server.insert(client.addr) {
		t.Error("it has the one that it claims")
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
			if inserted || vouched {
				server.last.near.source = netip.Addr{} // a firewall drops its SYN
				c.await()
			}
			if c.want(accepted); (server.insert(client.addr) == c.far.entry) != vouched || server.insert(c.from) == c.far.entry {
				t.Errorf("inserted %t, vouched %t: the wrong address leads to the client", inserted, vouched)
			}
		}
	}
}

func TestAnEndpointWithTwoIdentitiesIsRefused(t *testing.T) {
	server, client := securedNode(t, 1, "server"), securedNode(t, 2, "as a server")
	server.vouched = false
	server.connect(client).drop()
	client.credential = authority.Credential("as a client")
	wantErr(t, client.dial(server.addr, server).finish().want(refused).refusal, op.ErrTLS)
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
