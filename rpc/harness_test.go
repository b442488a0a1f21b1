package rpc_test

import (
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"log/slog"
	"math/rand/v2"
	"sync"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/ringfab/ringfab/cm"
	"github.com/ringfab/ringfab/fabric"
	"github.com/ringfab/ringfab/internal/testenv"
	"github.com/ringfab/ringfab/op"
	"github.com/ringfab/ringfab/rpc"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// patience only turns a hang into a failure.
const patience = 2 * time.Minute

type handlers = map[string]rpc.Handler

var authority = testenv.NewAuthority()

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func until(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for began := time.Now(); !holds(); time.Sleep(time.Millisecond) {
		if time.Since(began) > patience {
			t.Fatalf("waited in vain until %s", what)
		}
	}
}

func pattern(seed byte, n int) []byte {
	p := make([]byte, n)
	_, _ = rand.NewChaCha8([32]byte{seed}).Read(p[:min(n, 4099)])
	for filled := 4099; filled < n; filled *= 2 {
		copy(p[filled:], p[:filled])
	}
	return p
}

// wantFailure checks that err wraps all of want, and has exactly one outcome.
func wantFailure(t *testing.T, err error, want ...error) {
	t.Helper()
	outcomes := 0
	_, own := errors.AsType[*rpc.Error](err)
	for _, has := range []bool{own, errors.Is(err, op.ErrNotSent), errors.Is(err, op.ErrOutcomeUnknown)} {
		if has {
			outcomes++
		}
	}
	if outcomes != 1 {
		t.Errorf("the error has %d outcomes: %v", outcomes, err)
	}
	for _, cause := range want {
		if !errors.Is(err, cause) {
			t.Errorf("got %v, want %v", err, cause)
		}
	}
}

func openDomain(t *testing.T) *fabric.Domain {
	d := must(fabric.Open(fabric.Config{}))
	t.Cleanup(func() { d.Close() })
	return d
}

// logBuffer is written by a server, and read by its test.
type logBuffer struct {
	mu   sync.Mutex
	text bytes.Buffer
}

func (l *logBuffer) Write(p []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.Write(p)
}

func (l *logBuffer) String() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.String()
}

type server struct {
	*rpc.Server
	domain   *fabric.Domain
	listener *fabric.Listener
	addr     string
	log      logBuffer
}

func serve(t *testing.T, config rpc.ServerConfig) *server {
	return serveAt(t, "127.0.0.1:0", nil, config)
}

func serveAt(t *testing.T, addr string, secure *tls.Config, config rpc.ServerConfig) *server {
	d := openDomain(t)
	return serveOn(t, d, must(d.Listen(addr, fabric.ListenConfig{Conn: cm.Options{TLS: secure}})), config)
}

func serveOn(t *testing.T, d *fabric.Domain, listener *fabric.Listener, config rpc.ServerConfig) *server {
	s := &server{domain: d, listener: listener, addr: listener.Addr().String()}
	config.Logger = slog.New(slog.NewTextHandler(&s.log, nil))
	s.Server = must(rpc.NewServer(config))
	served := make(chan error)
	go func() { served <- s.Serve(context.Background(), listener) }()
	t.Cleanup(func() {
		ctx, cancel := context.WithTimeout(context.Background(), patience)
		defer cancel()
		check(t, errors.Join(s.Close(), <-served, s.Shutdown(ctx)))
		if stats := s.Stats(); stats.Clients|stats.Calls|stats.Bytes != 0 {
			t.Errorf("a server that has ended holds %+v", stats)
		}
	})
	return s
}

type client struct {
	*rpc.Client
	domain *fabric.Domain
}

func dial(t *testing.T, addr string, config rpc.ClientConfig) client {
	config.DialWait = cmp.Or(config.DialWait, patience)
	return dialOn(t, openDomain(t), addr, config)
}

func dialOn(t *testing.T, d *fabric.Domain, addr string, config rpc.ClientConfig) client {
	c := must(rpc.NewClient(d, addr, config))
	t.Cleanup(func() { c.Close() })
	return client{c, d}
}

func pair(t *testing.T, config rpc.ServerConfig) (*server, client) {
	s := serve(t, config)
	return s, dial(t, s.addr, rpc.ClientConfig{})
}

func (c client) try(ctx context.Context, method string, request []byte, loans ...rpc.Loan) error {
	_, err := c.Call(ctx, method, request, nil, loans...)
	return err
}

// start makes a call in the background.
func (c client) start(ctx context.Context, method string, request []byte, loans ...rpc.Loan) <-chan error {
	result := make(chan error, 1)
	go func() { result <- c.try(ctx, method, request, loans...) }()
	return result
}

func (c client) mustEcho(t *testing.T) {
	t.Helper()
	if reply, err := c.Call(t.Context(), "echo", []byte("hello"), nil); err != nil || string(reply) != "hello" {
		t.Fatalf("an echo gave %q, %v", reply, err)
	}
}

func echo(_ context.Context, r *rpc.Request) ([]byte, error) { return r.Body, nil }

// gate is a handler that waits to be let through. It takes no notice of its context.
type gate struct {
	entered chan context.Context
	opened  chan struct{}
	open    func()
}

// newGate returns one that opens by itself before the test's servers shut down.
func newGate(t *testing.T) *gate {
	g := &gate{entered: make(chan context.Context, 1<<16), opened: make(chan struct{})}
	g.open = sync.OnceFunc(func() { close(g.opened) })
	context.AfterFunc(t.Context(), g.open)
	return g
}

func (g *gate) handle(ctx context.Context, r *rpc.Request) ([]byte, error) {
	g.entered <- ctx
	<-g.opened
	return r.Body, nil
}

func (g *gate) handlers() handlers { return handlers{"gate": g.handle, "echo": echo} }
