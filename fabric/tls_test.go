package fabric_test

import (
	"bytes"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"os/exec"
	"runtime"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ringfab/ringfab/cm"
	"github.com/ringfab/ringfab/fabric"
	"github.com/ringfab/ringfab/internal/testenv"
	"github.com/ringfab/ringfab/internal/wire"
	"github.com/ringfab/ringfab/op"
)

func withTLS(config *tls.Config) fabric.EndpointConfig {
	return fabric.EndpointConfig{Conn: cm.Options{TLS: config}}
}

func listenTLS(t testing.TB, d *fabric.Domain, config *tls.Config) *fabric.Listener {
	t.Helper()
	return must(d.Listen("127.0.0.1:0", fabric.ListenConfig{Conn: cm.Options{TLS: config}}))
}

// acceptAll accepts until the test ends.
func acceptAll(t testing.TB, ln *fabric.Listener) {
	done := background(func() (err error) {
		for err == nil {
			_, err = ln.Accept(context.Background(), fabric.EndpointConfig{})
		}
		return err
	})
	t.Cleanup(func() {
		check(t, ln.Close())
		wantErr(t, done(), op.ErrClosed)
	})
}

func wantName(t testing.TB, state *tls.ConnectionState, want string) {
	t.Helper()
	if state == nil || state.Version != tls.VersionTLS13 || len(state.VerifiedChains) == 0 {
		t.Fatalf("the state is %+v, want one of %s", state, want)
	}
	if got := state.PeerCertificates[0].Subject.CommonName; got != want {
		t.Fatalf("the peer is %s, want %s", got, want)
	}
}

func wantText(t testing.TB, err error, text string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), text) {
		t.Fatalf("got error %v, want one that says %q", err, text)
	}
}

func TestTLSShowsWhoIsThereBeforeAndAfterAccept(t *testing.T) {
	eachEngine(t, func(t *testing.T, config fabric.Config) {
		ctx, client, elsewhere := bounded(t), openDomain(t, config), openDomain(t, config)
		ln := listenTLS(t, openDomain(t, config), authority.Config("server"))
		dial := withTLS(authority.Config("client"))
		dial.Data = pattern(cm.MaxData, 1)
		var near *fabric.Endpoint
		dialed := func() error {
			var err error
			near, err = client.Dial(ctx, ln.Addr().String(), dial)
			return err
		}

		rejected := background(dialed)
		check(t, must(ln.NextRequest(ctx)).Reject([]byte("no")))
		if nack, _ := errors.AsType[*cm.RejectedError](rejected()); nack == nil || string(nack.Data) != "no" {
			t.Fatalf("the rejection is %v", nack)
		}

		accepted := background(dialed)
		r := must(ln.NextRequest(ctx))
		wantName(t, r.TLS(), "client")
		far := must(r.Accept(ctx, elsewhere, fabric.EndpointConfig{Conn: cm.Options{AwaitConfirm: true}, Data: []byte("yes")}))
		if check(t, accepted()); !bytes.Equal(far.PeerData(), dial.Data) || string(near.PeerData()) != "yes" {
			t.Error("the private data has changed")
		}
		mustCarry(t, near, far)
		mustCarry(t, far, near)
		check(t, near.Shutdown(ctx))
		check(t, far.Shutdown(ctx))
		wantName(t, near.TLS(), "server")
		wantName(t, far.TLS(), "client")
		if plain, _ := loopedPair(t, client, fabric.EndpointConfig{}); plain.TLS() != nil {
			t.Error("a plain endpoint has a TLS state")
		}
	})
}

func TestTLSFailuresSayWhy(t *testing.T) {
	expired := func(c *x509.Certificate) { c.NotAfter = time.Now().Add(-time.Minute) }
	misnamed := func(c *x509.Certificate) { c.DNSNames, c.IPAddresses = []string{"elsewhere"}, nil }
	change := func(change func(*tls.Config)) *tls.Config {
		config := authority.Config("node")
		change(config)
		return config
	}
	stranger := func(c *tls.Config) { c.Certificates = testenv.NewAuthority().Config("node").Certificates }
	good, vetoes := authority.Config("node"), change(func(c *tls.Config) { c.VerifyConnection = func(tls.ConnectionState) error { return io.EOF } })
	for name, tc := range map[string]struct {
		client, server   *tls.Config
		dialSays, logged string
	}{
		"plain client":     {nil, good, "the peer speaks TLS", "the client does not use TLS"},
		"plain server":     {good, nil, "the server does not use TLS", "the peer speaks TLS"},
		"unknown server":   {good, change(stranger), "unknown authority", "bad certificate"},
		"unknown client":   {change(stranger), good, "unknown certificate authority", "unknown authority"},
		"expired server":   {good, authority.Config("node", expired), "has expired", "bad certificate"},
		"expired client":   {authority.Config("node", expired), good, "expired certificate", "has expired"},
		"wrong name":       {good, authority.Config("node", misnamed), "validate certificate for 127.0.0.1", "bad certificate"},
		"no certificate":   {change(func(c *tls.Config) { c.Certificates = nil }), good, "certificate required", "didn't provide a certificate"},
		"vetoed by client": {vetoes, good, "TLS failure: EOF", "bad certificate"},
		"vetoed by server": {good, vetoes, "bad certificate", "TLS failure: EOF"},
		"callback panics": {good, change(func(c *tls.Config) { c.VerifyConnection = func(tls.ConnectionState) error { panic("oops") } }),
			"", "panicked or exited: oops"},
		"callback exits": {good, change(func(c *tls.Config) {
			c.VerifyConnection = func(tls.ConnectionState) error { runtime.Goexit(); return nil }
		}),
			"", "panicked or exited"},
	} {
		t.Run(name, func(t *testing.T) {
			eachEngine(t, func(t *testing.T, config fabric.Config) {
				var log bytes.Buffer
				client := newEnd(t, config)
				config.Logger = slog.New(slog.NewTextHandler(&log, nil))
				server := openDomain(t, config)
				_, err := client.domain.Dial(bounded(t), listenTLS(t, server, tc.server).Addr().String(), withTLS(tc.client))
				if wantText(t, err, tc.dialSays); tc.dialSays != "" {
					wantErr(t, err, op.ErrTLS)
					if failed := client.domain.Stats().Failed; failed.TLS+failed.Protocol != 1 {
						t.Errorf("it counts as %+v", failed)
					}
				}
				eventually(t, "the client is counted", func() bool { return server.Stats().Refused == 1 })
				if check(t, server.Close()); !strings.Contains(log.String(), tc.logged) {
					t.Errorf("the log lacks %q:\n%s", tc.logged, &log)
				}
			})
		})
	}
}

func TestTLSErrorsCanBeUnwrapped(t *testing.T) {
	testenv.CheckLeaks(t)
	d := openDomain(t, fabric.Config{})
	ln := listenTLS(t, d, authority.Config("server"))
	_, err := d.Dial(bounded(t), ln.Addr().String(), withTLS(&tls.Config{RootCAs: x509.NewCertPool()}))
	if _, is := errors.AsType[x509.UnknownAuthorityError](err); !is {
		t.Errorf("got %v", err)
	}
}

// libfabric and release 9e01acb hang up on a ClientHello.
func TestTLSDialSuspectsAServerThatHangsUp(t *testing.T) {
	testenv.CheckLeaks(t)
	ln, addr := rawListen(t)
	served := background(func() error { return must(ln.Accept()).Close() })
	_, err := openDomain(t, fabric.Config{}).Dial(bounded(t), addr.String(), withTLS(authority.Config("client")))
	check(t, served())
	wantText(t, err, "does not use TLS")

	secured := listenTLS(t, openDomain(t, fabric.Config{}), authority.Config("server"))
	closed := background(func() error { must(secured.NextRequest(bounded(t))); return secured.Close() })
	_, err = openDomain(t, fabric.Config{}).Dial(bounded(t), secured.Addr().String(), withTLS(authority.Config("client")))
	check(t, closed())
	wantText(t, err, "the peer has gone")
}

func TestBadTLSConfigurationsAreRefused(t *testing.T) {
	testenv.CheckLeaks(t)
	ctx, d, good := bounded(t), openDomain(t, fabric.Config{}), authority.Config("node")
	old, incurious := good.Clone(), good.Clone()
	old.MaxVersion, incurious.ClientAuth = tls.VersionTLS12, tls.NoClientCert
	errOf := func(_ any, err error) error { return err }
	accept := func(listener, own *tls.Config) error {
		ln := listenTLS(t, d, listener)
		config := withTLS(listener)
		config.EQ = must(d.NewEQ())
		must(d.PostDial(ln.Addr(), config))
		return errOf(ln.Accept(ctx, withTLS(own)))
	}
	for _, tc := range []struct {
		says string
		err  error
	}{
		{"TLS 1.3 is needed", errOf(d.Dial(ctx, "127.0.0.1:1", withTLS(old)))},
		{"needs Certificates", errOf(d.Listen("127.0.0.1:0", fabric.ListenConfig{Conn: cm.Options{TLS: &tls.Config{}}}))},
		{"needs a ClientAuth", errOf(d.OpenRDM("127.0.0.1:0", fabric.RDMConfig{Conn: cm.Options{TLS: incurious}}))},
		{"cannot withhold", errOf(d.OpenRDM("127.0.0.1:0", fabric.RDMConfig{Conn: cm.Options{TLS: good, Withhold: cm.Extended}}))},
		{"belongs in the ListenConfig", accept(nil, good)},
		{"belongs in the ListenConfig", accept(incurious, good)},
	} {
		wantErr(t, tc.err, op.ErrInvalid)
		wantText(t, tc.err, tc.says)
	}
}

func TestTheServerNameDefaultsToTheDialledHost(t *testing.T) {
	testenv.CheckLeaks(t)
	d, config := openDomain(t, fabric.Config{}), authority.Config("client")
	ln := listenTLS(t, d, authority.Config("server", func(c *x509.Certificate) { c.IPAddresses = nil }))
	acceptAll(t, ln)
	e := must(d.Dial(bounded(t), fmt.Sprint("localhost:", ln.Addr().Port()), withTLS(config)))
	if name := e.TLS().ServerName; name != "localhost" || config.ServerName != "" || config.MinVersion != 0 {
		t.Errorf("the server is %q, and the program's configuration is %+v", name, config)
	}
	_, err := d.Dial(bounded(t), ln.Addr().String(), withTLS(config))
	wantErr(t, err, op.ErrTLS)
	config.ServerName = "localhost"
	must(d.Dial(bounded(t), ln.Addr().String(), withTLS(config)))
}

// rotating returns a configuration whose certificate can be replaced.
func rotating(name string) (config *tls.Config, rotate func(tls.Certificate)) {
	var present atomic.Pointer[tls.Certificate]
	config = authority.Config(name)
	present.Store(&config.Certificates[0])
	config.Certificates = nil
	config.GetCertificate = func(*tls.ClientHelloInfo) (*tls.Certificate, error) { return present.Load(), nil }
	config.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return present.Load(), nil }
	return config, func(c tls.Certificate) { present.Store(&c) }
}

func TestRotationServesNewConnectionsAndSparesOldOnes(t *testing.T) {
	testenv.CheckLeaks(t)
	config, rotate := rotating("before")
	client, server := newEnd(t, fabric.Config{}), newEnd(t, fabric.Config{})
	ln := listenTLS(t, server.domain, config)
	connect := func() (near, far *fabric.Endpoint) {
		accepted := background(func() (err error) {
			far, err = ln.Accept(bounded(t), fabric.EndpointConfig{})
			return err
		})
		near = must(client.domain.Dial(bounded(t), ln.Addr().String(), withTLS(authority.Config("client"))))
		check(t, accepted())
		return near, far
	}
	old, oldFar := connect()
	rotate(authority.Issue("after"))
	fresh, _ := connect()
	wantName(t, old.TLS(), "before")
	wantName(t, fresh.TLS(), "after")
	mustCarry(t, old, oldFar)
}

// nosyCache calls the library, which would hang under the domain's lock.
type nosyCache struct {
	tls.ClientSessionCache
	domain *fabric.Domain
	puts   atomic.Int32
}

func (c *nosyCache) Put(key string, state *tls.ClientSessionState) {
	c.domain.Stats()
	c.ClientSessionCache.Put(key, state)
	c.puts.Add(1)
}

func TestTLSCallbacksRunWithoutTheLock(t *testing.T) {
	eachEngine(t, func(t *testing.T, config fabric.Config) {
		d, server, client := openDomain(t, config), authority.Config("server"), authority.Config("client")
		cache := &nosyCache{ClientSessionCache: tls.NewLRUClientSessionCache(1), domain: d}
		client.ClientSessionCache = cache
		for _, c := range []*tls.Config{server, client} {
			c.Time = func() time.Time { d.Stats(); return time.Now() }
			c.VerifyConnection = func(tls.ConnectionState) error { d.Stats(); return nil }
		}
		var seen net.Addr
		ln := listenTLS(t, d, &tls.Config{GetConfigForClient: func(hello *tls.ClientHelloInfo) (*tls.Config, error) {
			seen = hello.Conn.RemoteAddr()
			d.Stats()
			return server, nil
		}})
		acceptAll(t, ln)
		first := must(d.Dial(bounded(t), ln.Addr().String(), withTLS(client)))
		if seen.String() != first.LocalAddr().String() {
			t.Errorf("the callback has seen %v, want %v", seen, first.LocalAddr())
		}
		eventually(t, "the ticket is stored", func() bool { return cache.puts.Load() > 0 })
		second := must(d.Dial(bounded(t), ln.Addr().String(), withTLS(client)))
		if wantName(t, second.TLS(), "server"); !second.TLS().DidResume {
			t.Error("the session was not resumed")
		}
	})
}

func TestOrdinaryTLSClientsGetThrough(t *testing.T) {
	testenv.CheckLeaks(t)
	d, server, client := openDomain(t, fabric.Config{}), authority.Config("server"), authority.Config("client")
	chosen := &tls.Config{GetConfigForClient: func(*tls.ClientHelloInfo) (*tls.Config, error) { return server, nil }}
	for _, config := range []*tls.Config{server, chosen} {
		ln := listenTLS(t, d, config)
		c := must(tls.Dial("tcp", ln.Addr().String(), client))
		defer c.Close()
		must(c.Write(rawRequest(rawStock)))
		e, answer := must(ln.Accept(bounded(t), fabric.EndpointConfig{})), make([]byte, wire.ControlSize)
		must(io.ReadFull(c, answer))
		must(c.Write(rawFrame(wire.Header{Op: wire.Msg, Payload: 2}, []byte("hi"))))
		check(t, c.CloseWrite())
		if n := must(e.Recv(bounded(t), answer)); string(answer[:n]) != "hi" {
			t.Errorf("received %q", answer[:n])
		}
		_, err := e.Recv(bounded(t), answer)
		wantErr(t, err, op.ErrShutdown)

		old := client.Clone()
		old.MaxVersion = tls.VersionTLS12
		_, err = tls.Dial("tcp", ln.Addr().String(), old)
		wantText(t, err, "protocol version")
	}
}

// OpenSSL also asks for new keys, which crypto/tls never does by itself.
func TestOpenSSLGetsThroughAndUpdatesKeys(t *testing.T) {
	testenv.CheckLeaks(t)
	ctx, d := bounded(t), openDomain(t, fabric.Config{})
	ln := listenTLS(t, d, authority.Config("server"))
	cert, key, ca := authority.WriteFiles(t, "client")
	tool := exec.CommandContext(ctx, testenv.Tool(t, "openssl"), "s_client", "-connect", ln.Addr().String(),
		"-cert", cert, "-key", key, "-CAfile", ca, "-verify_return_error", "-verify_ip", "127.0.0.1")
	in, out := must(tool.StdinPipe()), must(tool.StdoutPipe())
	tool.Stderr = tool.Stdout
	check(t, tool.Start())
	defer func() { in.Close(); _ = tool.Wait() }()
	var said []byte
	await := func(text string) {
		t.Helper()
		for chunk := make([]byte, 4096); !bytes.Contains(said, []byte(text)); {
			n, err := out.Read(chunk)
			if said = append(said, chunk[:n]...); err != nil {
				t.Fatalf("%v before %q in:\n%s", err, text, said)
			}
		}
	}
	await("Verify return code: 0")
	must(in.Write(rawRequest(rawStock)))
	e := must(ln.Accept(ctx, fabric.EndpointConfig{}))
	wantName(t, e.TLS(), "client")
	must(in.Write([]byte("K\n")))
	await("KEYUPDATE")
	must(in.Write(rawFrame(wire.Header{Op: wire.Msg, Payload: 2}, []byte("hi"))))
	must(e.Recv(ctx, make([]byte, 2)))
	check(t, e.Send(ctx, []byte("under the new keys")))
	await("under the new keys")
}

func TestAShutdownThatHasAllItNeedsOutlastsThePeersClose(t *testing.T) {
	testenv.CheckLeaks(t)
	client, server := newEnd(t, fabric.Config{ManualProgress: true}), newEnd(t, fabric.Config{})
	secured(&client.config)
	secured(&server.config)
	connectEnds(t, client, server)
	check(t, client.PostShutdown())
	eventually(t, "the server shuts down", func() bool { return errors.Is(server.PostSend(nil, 1), op.ErrShutdown) })
	check(t, server.Close())
	check(t, client.Shutdown(bounded(t)))
}
