//go:build linux

package load

import (
	"context"
	"strings"
	"testing"
	"time"

	"go.uber.org/goleak"
	"golang.org/x/sync/errgroup"

	"github.com/ringfab/ringfab/bench/internal/meter"
	"github.com/ringfab/ringfab/bench/internal/plan"
	"github.com/ringfab/ringfab/fabric"
	"github.com/ringfab/ringfab/op"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func open(t *testing.T, p plan.Plan, role Role) (*fabric.Domain, *Side) {
	t.Helper()
	domain, err := fabric.Open(fabric.Config{})
	must(t, err)
	side, err := New(domain, p, role)
	t.Cleanup(func() {
		must(t, domain.Close())
		side.Free()
	})
	must(t, err)
	return domain, side
}

// connect returns a function that runs one phase on both sides.
func connect(t *testing.T, clientPlan, serverPlan plan.Plan) func(*meter.Phase) error {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), 30*time.Second)
	t.Cleanup(cancel)
	clientDomain, client := open(t, clientPlan, Client)
	serverDomain, server := open(t, serverPlan, Server)
	listener, err := serverDomain.Listen("127.0.0.1:0", fabric.ListenConfig{})
	must(t, err)
	var near, far *fabric.Endpoint
	var accepting errgroup.Group
	accepting.Go(func() (err error) {
		far, err = listener.Accept(ctx, fabric.EndpointConfig{Queues: server.Queues()})
		return err
	})
	near, err = clientDomain.Dial(ctx, listener.Addr().String(), fabric.EndpointConfig{Queues: client.Queues()})
	must(t, err)
	must(t, accepting.Wait())
	must(t, client.Attach([]fabric.Link{near.Link()}, server.Remote()))
	must(t, server.Attach([]fabric.Link{far.Link()}, client.Remote()))
	return func(phase *meter.Phase) error {
		group, ctx := errgroup.WithContext(ctx)
		group.Go(func() error { return server.Respond(ctx) })
		group.Go(func() error { return client.Drive(ctx, phase) })
		return group.Wait()
	}
}

// A side that does not verify sends, and offers, bytes that a side that does must refuse.
func TestVerifyingFindsWrongData(t *testing.T) {
	for _, test := range plan.Tests() {
		if test.Name == "write-bw" {
			continue // the client alone writes and checks
		}
		t.Run(test.Name, func(t *testing.T) {
			careless := plan.Plan{Test: test, Size: 8, Window: 1, Wait: plan.Sleep}.WithDefaults()
			careful := careless
			careful.Verify = true
			clientPlan, serverPlan := careless, careful
			if test.Verb == plan.Read || test.Verb == plan.Atomic || test.Verb == plan.Call {
				clientPlan, serverPlan = careful, careless
			}
			if err := connect(t, clientPlan, serverPlan)(meter.NewPhase(5)); err == nil || !strings.Contains(err.Error(), "data mismatch") {
				t.Errorf("got %v, want a mismatch", err)
			}
		})
	}
}

func TestVerifyingFindsALostWrite(t *testing.T) {
	test, err := plan.Find("write-bw")
	must(t, err)
	p := plan.Plan{Test: test, Size: 8, Window: 2, Wait: plan.Sleep, Verify: true}.WithDefaults()
	_, side := open(t, p, Client)
	slot := newTicket(readBack, 0, 1)
	side.slot(slot).out = 7
	side.outKey(slot).Fill(side.source(slot))
	readBackDone := &op.Completion{Kind: op.Read}
	_, err = side.verifyTransfer(slot, readBackDone)
	must(t, err)
	side.slot(slot).out++
	if _, err := side.verifyTransfer(slot, readBackDone); err == nil {
		t.Error("the payload of an earlier write passes")
	}
}

// A server from before --beside ignores that part of the plan.
func TestBesideRefusesAServerWithoutATarget(t *testing.T) {
	test, err := plan.Find("send-lat")
	must(t, err)
	p := plan.Plan{Test: test}.WithDefaults()
	_, server := open(t, p, Server)
	p.Beside = 1 << 20
	_, client := open(t, p, Client)
	if err := client.AimBulk(server.BulkTarget()); err == nil || !strings.Contains(err.Error(), "too old") {
		t.Errorf("got %v, want a refusal", err)
	}
}
