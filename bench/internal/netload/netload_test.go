package netload

import (
	"crypto/tls"
	"net"
	"strings"
	"testing"

	"go.uber.org/goleak"
	"golang.org/x/sync/errgroup"

	"github.com/ringfab/ringfab/bench/internal/meter"
	"github.com/ringfab/ringfab/bench/internal/plan"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func connect(t *testing.T, config *tls.Config, clientPlan, serverPlan plan.Plan) (*Client, *Server) {
	t.Helper()
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	var server *Server
	var accepting errgroup.Group
	accepting.Go(func() (err error) {
		server, err = Accept(t.Context(), listener, config, serverPlan, 7, nil)
		return err
	})
	client, err := Dial(t.Context(), listener.Addr().String(), config, clientPlan, 7, 0)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(client.Close)
	if err := accepting.Wait(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(server.Close)
	return client, server
}

func TestEveryTestDoesItsQuota(t *testing.T) {
	t.Run("plain", func(t *testing.T) { everyTestDoesItsQuota(t, nil) })
	t.Run("TLS", func(t *testing.T) { everyTestDoesItsQuota(t, throwawayTLS(t)) })
}

func everyTestDoesItsQuota(t *testing.T, config *tls.Config) {
	for _, test := range plan.Tests() {
		for _, size := range []int64{0, 100_001} {
			p := plan.Plan{Test: test, Size: size, Conns: 2, Window: 3, Verify: true}.WithDefaults()
			client, server := connect(t, config, p, p)
			for _, quota := range []int64{1, 20} {
				phase := meter.NewPhase(quota)
				group, ctx := errgroup.WithContext(t.Context())
				group.Go(func() error { return server.Respond(ctx) })
				group.Go(func() error { return client.Drive(ctx, phase) })
				if err := group.Wait(); err != nil || phase.Done() != quota {
					t.Fatalf("%v: %d of %d operations, %v", p, phase.Done(), quota, err)
				}
			}
		}
	}
}

func TestWrongDataEndsBothSides(t *testing.T) {
	for _, test := range plan.Tests() {
		careless := plan.Plan{Test: test, Size: 64, Conns: 2, Window: 3}.WithDefaults()
		careful := careless
		careful.Verify = true
		clientPlan, serverPlan := careful, careless
		if _, _, replies := payloadSizes(careful); !replies {
			clientPlan, serverPlan = careless, careful
		}
		client, server := connect(t, nil, clientPlan, serverPlan)
		served := make(chan error)
		go func() { served <- server.Respond(t.Context()) }()
		found := client.Drive(t.Context(), meter.NewPhase(1000))
		client.Close()
		if serverErr := <-served; serverPlan.Verify {
			found = serverErr
		}
		if found == nil || !strings.Contains(found.Error(), "mismatch") {
			t.Errorf("%v: %v, want a mismatch", careful, found)
		}
	}
}
