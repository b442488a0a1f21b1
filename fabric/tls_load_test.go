package fabric_test

import (
	"context"
	"crypto/tls"
	"io"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/ringfab/ringfab/cm"
	"github.com/ringfab/ringfab/fabric"
	"github.com/ringfab/ringfab/internal/testenv"
	"github.com/ringfab/ringfab/op"
)

// gate is for callbacks that block, whatever their context says, until the test opens it.
type gate struct {
	waiting atomic.Int32
	opened  chan struct{}
	open    func()
}

func newGate(t *testing.T) *gate {
	g := &gate{opened: make(chan struct{})}
	g.open = sync.OnceFunc(func() { close(g.opened) })
	t.Cleanup(g.open)
	return g
}

func (g *gate) wait() {
	g.waiting.Add(1)
	<-g.opened
}

func gated(t *testing.T, server *tls.Config) (*gate, *tls.Config) {
	g := newGate(t)
	server.GetConfigForClient = func(*tls.ClientHelloInfo) (*tls.Config, error) { g.wait(); return nil, nil }
	return g, server
}

func TestAThousandHandshakesLeaveTrafficAloneAndNoGoroutineBehind(t *testing.T) {
	if !inOwnProcess(t) {
		return
	}
	testenv.CheckLeaks(t)
	count := shortOr(100, 1000)
	client, server := newEnd(t, fabric.Config{}), openDomain(t, fabric.Config{})
	g, config := gated(t, simTLS("server").Clone())
	ln := must(server.Listen("127.0.0.1:0", fabric.ListenConfig{Conn: cm.Options{TLS: config, ConnectTimeout: patience}}))
	acceptAll(t, ln)
	near, far := loopedPair(t, server, withTLS(authority.Config("bystander")))
	idle := goleak.IgnoreCurrent()

	client.config.Conn = cm.Options{TLS: simTLS("client"), ConnectTimeout: patience}
	for range count {
		must(client.domain.PostDial(ln.Addr(), client.config))
	}
	eventually(t, "all are in the callback", func() bool { return int(g.waiting.Load()) == count })
	mustCarry(t, near, far)
	loopedPair(t, server, withTLS(authority.Config("newcomer")))
	g.open()
	for range count {
		expectEvent(t, client.eq, fabric.EventConnected)
	}
	goleak.VerifyNone(t, idle)
}

func TestCallbacksThatNeverReturnAreBounded(t *testing.T) {
	testenv.CheckLeaks(t)
	const limit = 3
	d := openDomain(t, fabric.Config{})
	g, config := gated(t, authority.Config("server"))
	ln := must(d.Listen("127.0.0.1:0", fabric.ListenConfig{Conn: cm.Options{TLS: config, ConnectTimeout: 30 * time.Millisecond}, MaxHandshakes: limit}))
	before := runtime.NumGoroutine()
	for extra := 0; extra < 4*limit; {
		if g.waiting.Load() >= limit {
			extra++
		}
		_, err := d.Dial(bounded(t), ln.Addr().String(), withTLS(authority.Config("client")))
		wantErr(t, err, op.ErrReset)
	}
	eventually(t, "the others' goroutines have gone", func() bool { return runtime.NumGoroutine() <= before+2*limit })
	if check(t, d.Close()); g.waiting.Load() != limit {
		t.Errorf("%d callbacks are running, want %d", g.waiting.Load(), limit)
	}
}

func TestADialThatEndsCancelsItsCallback(t *testing.T) {
	eachEngine(t, func(t *testing.T, config fabric.Config) {
		d, client := openDomain(t, config), authority.Config("client")
		ctx, cancel := context.WithCancel(bounded(t))
		client.GetClientCertificate = func(request *tls.CertificateRequestInfo) (*tls.Certificate, error) {
			cancel()
			<-request.Context().Done()
			return nil, request.Context().Err()
		}
		_, err := d.Dial(ctx, listenTLS(t, d, authority.Config("server")).Addr().String(), withTLS(client))
		wantErr(t, err, context.Canceled)
	})
}

type readerFunc func([]byte) (int, error)

func (f readerFunc) Read(p []byte) (int, error) { return f(p) }

func TestDialsThatAreStuckInACallbackAreBounded(t *testing.T) {
	if !inOwnProcess(t) {
		return
	}
	const limit = 1024
	e, g := newEnd(t, fabric.Config{}), newGate(t)
	e.config.Conn.TLS = &tls.Config{Rand: readerFunc(func([]byte) (int, error) { g.wait(); return 0, io.EOF })}
	_, addr := rawListen(t)
	for range limit + 50 {
		must(e.domain.PostDial(addr, e.config))
	}
	eventually(t, "the places are taken", func() bool { return g.waiting.Load() >= limit })
	time.Sleep(100 * time.Millisecond) // it only gives one more its chance
	if n := g.waiting.Load(); n != limit {
		t.Errorf("%d callbacks are running", n)
	}
}
