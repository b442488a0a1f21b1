package cm_test

import (
	"testing"
	"time"

	"github.com/ringfab/ringfab/internal/life"
	"github.com/ringfab/ringfab/op"
)

var service = address(100)

// aliased returns a client that knows a server under its own address, and then under the service's.
func aliased(t *testing.T) (client *node, c *call, primary, alias life.Entry) {
	t.Helper()
	client, server := plainNode(t, 1), plainNode(t, 2)
	c = client.connect(server)
	primary, alias = c.near.entry, client.dial(service, server).finish().want(introduced).near.entry
	if wantState(t, life.Sharing, alias); alias.Primary() != primary.Peer() || c.far.cause != nil {
		t.Fatal("the second address does not share the connection of the first")
	}
	return client, c, primary, alias
}

func TestAliasIsLostAndConnectsWithItsPrimary(t *testing.T) {
	client, c, primary, alias := aliased(t)
	c.drop()
	wantErr(t, client.lost[alias], op.ErrReset)
	if c = client.dial(service, c.server).finish().want(accepted); c.near.entry != primary {
		t.Error("the endpoint's messages have changed their name")
	}
	wantState(t, life.Sharing, alias)
	c.drop().server.connect(client)
	wantState(t, life.Sharing, alias)
}

func TestTwoAddressesDialledAtOnceGetOneConnection(t *testing.T) {
	client, server := plainNode(t, 1), plainNode(t, 2)
	first, second := client.dial(server.addr, server).ask().hear(), client.dial(service, server).ask().hear()
	wantState(t, life.Pausing, second.near.entry)
	first.ask().hear().want(accepted)
	wantState(t, life.Sharing, second.near.entry)
	if client.clock.Advance(time.Second); client.dials != 2 {
		t.Error("the alias goes on dialling")
	}
}

func TestAliasEndsWhenItsAddressLeadsElsewhere(t *testing.T) {
	client, c, primary, alias := aliased(t)
	c.drop()
	client.dial(service, plainNode(t, 3)).finish().want(accepted)
	wantState(t, life.Connected, alias)
	wantState(t, life.Idle, primary)
}

func TestAliasIsFreedWhenItsPrimaryMeetsAnother(t *testing.T) {
	client, c, primary, alias := aliased(t)
	requesting := client.dial(service, c.drop().server).ask().hear()
	client.connect(plainNode(t, 2))
	if wantState(t, life.Connected, primary); alias.Primary() != alias.Peer() || requesting.near.cause == nil {
		t.Error("the alias stands for the endpoint that has restarted")
	}
}

func TestRemovingOneOfTwoNames(t *testing.T) {
	_, c, primary, alias := aliased(t)
	alias.Remove(op.ErrCanceled)
	wantState(t, life.Connected, primary)
	c.drop()

	client, c, primary, alias := aliased(t)
	primary.Remove(op.ErrCanceled)
	if c.near.cause == nil || alias.Primary() != alias.Peer() || !client.Idle() {
		t.Error("something is left of the primary")
	}
	client.dial(service, c.server).finish().want(accepted)
}
