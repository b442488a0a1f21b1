package fabric_test

import (
	"context"
	"crypto/tls"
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

// gate is a callback that blocks, whatever its context says, until the test opens it.
type gate struct {
	waiting atomic.Int32
	open    func()
}

func gated(t *testing.T, config *tls.Config) (*gate, *tls.Config) {
	opened := make(chan struct{})
	g := &gate{open: sync.OnceFunc(func() { close(opened) })}
	t.Cleanup(g.open)
	config.GetConfigForClient = func(*tls.ClientHelloInfo) (*tls.Config, error) {
		g.waiting.Add(1)
		<-opened
		return nil, nil
	}
	return g, config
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

// The second client has spoken at once, so its time in the kernel's queue does not count against it.
func TestAFullListenerGivesEachTLSClientTenSeconds(t *testing.T) {
	w := newSimWorld(t, simSetup{Weather: simWeather{SocketBuffer: 64 << 10}, CQSize: 1, TLS: true})
	defer w.close()
	server, clients := w.addNode("server"), w.addNode("clients")
	must(server.domain.Listen(simAddr.String(), fabric.ListenConfig{EQ: server.eq, Conn: w.options(server), MaxHandshakes: 1}))
	for range 3 {
		must(clients.domain.PostDial(simAddr, w.endpointConfig(clients)))
		clients.domain.Progress()
		w.compute()
	}
	began := w.clock.Now()
	w.network.sinceData = func() time.Duration { return w.clock.Now().Sub(began) }
	for dropped := range uint64(2) {
		for server.domain.Stats().Refused == dropped {
			server.domain.Progress()
			w.clock.Advance(10 * time.Millisecond)
		}
		if waited := w.clock.Now().Sub(began).Round(time.Second); waited != time.Duration(1+dropped)*10*time.Second {
			t.Errorf("client %d was dropped after %v", dropped, waited)
		}
	}
}

func newSecuredSim(t *testing.T, setup simSetup) (w *simWorld, client, server *simEnd) {
	setup.TLS, setup.Clients, setup.CQSize, setup.Backlog = true, 1, 8, 4<<20
	w = newSimWorld(t, setup)
	t.Cleanup(w.close)
	w.build()
	return w, w.ends[0], w.ends[1]
}

// What has completed would arrive even if the process exited, as without TLS.
func TestALargeSendCompletesOnlyOnceTheKernelHasItsRecords(t *testing.T) {
	for rails, size := range []int{20 << 10, 64 << 10} {
		_, client, server := newSecuredSim(t, simSetup{Weather: simWeather{SocketBuffer: size/2 - 1<<10}, Lanes: simLanesOpen, Rails: rails})
		check(t, client.PostSend(make([]byte, size), 1))
		for range 100 {
			expectNone(t, client.node.sendCQ)
		}
		for range 100 {
			server.node.domain.Progress()
			client.node.domain.Progress()
		}
		if n := must(client.node.sendCQ.Poll(make([]op.Completion, 1))); n != 1 {
			t.Errorf("the send over %d rails has not completed", rails)
		}
	}
}

func TestARecordThatArrivesSlowlyCountsAsAHeartbeat(t *testing.T) {
	w, client, server := newSecuredSim(t, simSetup{Weather: simWeather{SocketBuffer: 200}, Heartbeat: simHeartbeat})
	check(t, server.PostSend(make([]byte, 16<<10), 1))
	for client.Stats().HeldBytes == 0 || server.Stats().Sends == 0 {
		client.node.domain.Progress()
		server.node.domain.Progress()
		w.clock.Advance(simHeartbeat / 8)
		check(t, context.Cause(client.Context()))
	}
}

func TestDialsThatAreStuckInACallbackAreBounded(t *testing.T) {
	if !inOwnProcess(t) {
		return
	}
	const limit = 1024
	e, config := newEnd(t, fabric.Config{}), simTLS("client").Clone()
	g, _ := gated(t, config)
	config.Time = func() time.Time { _, _ = config.GetConfigForClient(nil); return time.Now() }
	e.config.Conn.TLS = config
	ln := listenTLS(t, e.domain, simTLS("server"))
	acceptAll(t, ln)
	for range limit + 50 {
		must(e.domain.PostDial(ln.Addr(), e.config))
	}
	eventually(t, "the places are taken", func() bool { return g.waiting.Load() >= limit })
	time.Sleep(100 * time.Millisecond) // it only gives one more its chance
	if n := g.waiting.Load(); n != limit {
		t.Errorf("%d callbacks are running", n)
	}
}
