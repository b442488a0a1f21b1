package fabric_test

import (
	"context"
	"encoding/binary"
	"errors"
	"flag"
	"fmt"
	"os"
	"runtime"
	"runtime/debug"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/ringfab/ringfab/cm"
	"github.com/ringfab/ringfab/fabric"
	"github.com/ringfab/ringfab/internal/testenv"
	"github.com/ringfab/ringfab/mr"
	"github.com/ringfab/ringfab/op"
)

// patience only turns a hang into a failure. No test depends on being fast.
const patience = 2 * time.Minute

const anyAccess = mr.RemoteRead | mr.RemoteWrite | mr.RemoteAtomic

// asStock makes an end speak exactly as libfabric does.
var asStock = cm.Options{Withhold: cm.Extended}

var authority = testenv.NewAuthority()

func TestMain(m *testing.M) {
	if hasRaceDetector() {
		keepShadowMapped()
		// A script has one goroutine, so the detector only makes it slow. "make test-simulation" plays more without it.
		_ = flag.Set("rapid.checks", "25") // the command line comes later, and wins
	}
	goleak.VerifyTestMain(m)
}

func hasRaceDetector() bool {
	build, known := debug.ReadBuildInfo()
	return known && slices.Contains(build.Settings, debug.BuildSetting{Key: "-race", Value: "true"})
}

// keepShadowMapped has the race detector clear the shadow of a large buffer in place. By default it
// maps it anew, and every page then faults. It reads its options only as the process starts.
func keepShadowMapped() {
	const option = "clear_shadow_mmap_threshold="
	if strings.Contains(os.Getenv("GORACE"), option) {
		return
	}
	if os.Setenv("GORACE", fmt.Sprint(option, 32<<20, " ", os.Getenv("GORACE"))) == nil {
		_ = syscall.Exec(must(os.Executable()), os.Args, os.Environ()) // if it fails, the tests are only slower
	}
}

// eachEngine runs a test on both engines, and checks it for leaks.
func eachEngine(t *testing.T, test func(t *testing.T, config fabric.Config)) {
	t.Helper()
	for _, engine := range []fabric.Engine{fabric.IOUring, fabric.Epoll} {
		t.Run(engine.String(), func(t *testing.T) {
			testenv.CheckLeaks(t)
			test(t, fabric.Config{Engine: engine})
		})
	}
}

// must is for steps that are not what the test is about.
func must[T any](v T, err error) T {
	if err != nil {
		_, file, line, _ := runtime.Caller(1)
		panic(fmt.Sprintf("%s:%d: %v", file, line, err))
	}
	return v
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantErr(t testing.TB, err error, wanted ...error) {
	t.Helper()
	for _, want := range wanted {
		if !errors.Is(err, want) {
			t.Fatalf("got error %v, want one that is %q", err, want)
		}
	}
}

func bounded(t testing.TB) context.Context {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	t.Cleanup(cancel)
	return ctx
}

// eventually waits for something that happens in the background.
func eventually(t testing.TB, what string, happened func() bool) {
	t.Helper()
	for deadline := time.Now().Add(patience); !happened(); time.Sleep(200 * time.Microsecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting until %s", what)
		}
	}
}

// background runs f on a goroutine, and returns a function that waits for its error.
func background(f func() error) func() error {
	done := make(chan error, 1)
	go func() { done <- f() }()
	return func() error { return <-done }
}

// pattern returns n bytes with no period. Nobody else has them yet, so the race detector need not watch.
//
//go:norace
func pattern(n int, seed uint64) []byte {
	p := make([]byte, (n+7)&^7)
	for i := 0; i < n; i += 8 { // SplitMix64
		seed += 0x9e3779b97f4a7c15
		x := (seed ^ seed>>30) * 0xbf58476d1ce4e5b9
		x = (x ^ x>>27) * 0x94d049bb133111eb
		binary.LittleEndian.PutUint64(p[i:], x^x>>31)
	}
	return p[:n:n]
}

func openDomain(t testing.TB, config fabric.Config) *fabric.Domain {
	t.Helper()
	d, err := fabric.Open(config)
	check(t, err)
	t.Cleanup(func() { check(t, d.Close()) })
	return d
}

// end is one side of a test connection, on a domain of its own.
type end struct {
	*fabric.Endpoint
	domain *fabric.Domain
	cq     *fabric.CQ
	eq     *fabric.EQ
	config fabric.EndpointConfig
}

// newEnd prepares a side. Its config may be changed before it connects.
func newEnd(t testing.TB, config fabric.Config) *end {
	t.Helper()
	e := &end{domain: openDomain(t, config)}
	e.cq, e.eq = must(e.domain.NewCQ(fabric.CQConfig{})), must(e.domain.NewEQ())
	e.config.CQ, e.config.EQ = e.cq, e.eq
	return e
}

func connectEnds(t testing.TB, client, server *end) {
	t.Helper()
	ctx := bounded(t)
	ln := must(server.domain.Listen("127.0.0.1:0", fabric.ListenConfig{Conn: cm.Options{TLS: server.config.Conn.TLS}}))
	accepted := background(func() (err error) {
		server.Endpoint, err = ln.Accept(ctx, server.config)
		return err
	})
	client.Endpoint = must(client.domain.Dial(ctx, ln.Addr().String(), client.config))
	check(t, accepted())
	check(t, ln.Close())
}

// newPair returns connected ends. Each adjustment is made to both.
func newPair(t testing.TB, config fabric.Config, adjustments ...func(*fabric.EndpointConfig)) (client, server *end) {
	t.Helper()
	client, server = newEnd(t, config), newEnd(t, config)
	for _, adjust := range adjustments {
		adjust(&client.config)
		adjust(&server.config)
	}
	connectEnds(t, client, server)
	return client, server
}

func stock(c *fabric.EndpointConfig) { c.Conn.Withhold = cm.Extended }

func secured(c *fabric.EndpointConfig) { c.Conn.TLS = authority.Config("node") }

// eachEngineAndTLS is eachEngine, once with an adjustment that does nothing, and once with secured.
func eachEngineAndTLS(t *testing.T, test func(t *testing.T, config fabric.Config, secure func(*fabric.EndpointConfig))) {
	t.Helper()
	eachEngine(t, func(t *testing.T, config fabric.Config) {
		t.Run("plain", func(t *testing.T) { test(t, config, func(*fabric.EndpointConfig) {}) })
		t.Run("tls", func(t *testing.T) { test(t, config, secured) })
	})
}

// eachDialect runs a test between ringfab ends, with TLS too, and between ends that speak as libfabric.
func eachDialect(t *testing.T, test func(t *testing.T, client, server *end)) {
	t.Helper()
	for _, dialect := range []struct {
		name   string
		adjust func(*fabric.EndpointConfig)
	}{{"extended", func(*fabric.EndpointConfig) {}}, {"stock", stock}, {"tls", secured}} {
		t.Run(dialect.name, func(t *testing.T) {
			eachEngine(t, func(t *testing.T, config fabric.Config) {
				client, server := newPair(t, config, dialect.adjust)
				test(t, client, server)
			})
		})
	}
}

func nextCompletion(t testing.TB, cq *fabric.CQ) op.Completion {
	t.Helper()
	var out [1]op.Completion
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	_, err := cq.Wait(ctx, out[:])
	check(t, err)
	return out[0]
}

// expect reads the next completion, which must be a success of that kind and id.
func expect(t testing.TB, cq *fabric.CQ, kind op.Kind, id uint64) op.Completion {
	t.Helper()
	c := nextCompletion(t, cq)
	if c.Kind != kind || c.ID != id || c.Err != nil {
		t.Fatalf("got %v %d with error %v, want a good %v %d", c.Kind, c.ID, c.Err, kind, id)
	}
	return c
}

func expectNone(t testing.TB, cq *fabric.CQ) {
	t.Helper()
	var out [1]op.Completion
	if n, _ := cq.Poll(out[:]); n != 0 {
		t.Fatalf("got %v %d with error %v, want no completion", out[0].Kind, out[0].ID, out[0].Err)
	}
}

func expectEvent(t testing.TB, eq *fabric.EQ, kind fabric.EventKind) fabric.Event {
	t.Helper()
	var out [1]fabric.Event
	_, err := eq.Wait(bounded(t), out[:])
	check(t, err)
	if out[0].Kind != kind {
		t.Fatalf("got the event %v with error %v, want %v", out[0].Kind, out[0].Err, kind)
	}
	return out[0]
}

func expectNoEvent(t testing.TB, eq *fabric.EQ) {
	t.Helper()
	var out [1]fabric.Event
	if n, _ := eq.Poll(out[:]); n != 0 {
		t.Fatalf("got the event %v with error %v, want none", out[0].Kind, out[0].Err)
	}
}
