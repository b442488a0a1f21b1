package netconn_test

import (
	"bytes"
	"errors"
	"io"
	"math/rand/v2"
	"net"
	"os"
	"testing"
	"time"

	"go.uber.org/goleak"
	"golang.org/x/net/nettest"

	"github.com/ringfab/ringfab/cm"
	"github.com/ringfab/ringfab/fabric"
	"github.com/ringfab/ringfab/internal/testenv"
	"github.com/ringfab/ringfab/netconn"
	"github.com/ringfab/ringfab/op"
)

func TestMain(m *testing.M) {
	if what := os.Getenv(serverVariable); what != "" {
		serveBenchmark(what)
		return
	}
	goleak.VerifyTestMain(m)
}

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func wantErr(t *testing.T, what string, got, want error) {
	t.Helper()
	if !errors.Is(got, want) {
		t.Fatalf("%s: got error %v, want %v", what, got, want)
	}
}

func noise(n int) []byte {
	p := make([]byte, n)
	_, _ = rand.NewChaCha8([32]byte{}).Read(p)
	return p
}

func openDomain(t testing.TB) *fabric.Domain {
	d := must(fabric.Open(fabric.Config{}))
	t.Cleanup(func() { d.Close() })
	return d
}

// side is one end of a stream, on a domain of its own.
type side struct {
	net.Conn
	endpoint *fabric.Endpoint
	domain   *fabric.Domain
}

func newPair(t *testing.T, backlog int) (client, server side) {
	return newPairWith(t, fabric.EndpointConfig{Queues: fabric.Queues{Backlog: backlog}})
}

func newPairWith(t *testing.T, config fabric.EndpointConfig) (client, server side) {
	client.domain, server.domain = openDomain(t), openDomain(t)
	listener := must(server.domain.Listen("127.0.0.1:0", fabric.ListenConfig{Conn: config.Conn}))
	defer listener.Close()
	accepted := make(chan *fabric.Endpoint)
	go func() { accepted <- must(listener.Accept(t.Context(), config)) }()
	client.endpoint = must(client.domain.Dial(t.Context(), listener.Addr().String(), config))
	server.endpoint = <-accepted
	client.Conn, server.Conn = netconn.New(client.endpoint), netconn.New(server.endpoint)
	return client, server
}

// fill begins a Write that the peer has no room for, and returns once it has stalled.
func fill(s side, p []byte) (wait func() (int, error)) {
	var n int
	done := make(chan error)
	go func() {
		var err error
		n, err = s.Write(p)
		done <- err
	}()
	for s.endpoint.Stats().CreditStalls == 0 {
		time.Sleep(time.Millisecond)
	}
	return func() (int, error) {
		err := <-done
		return n, err
	}
}

func TestConformance(t *testing.T) {
	// With the least backlog, a full chunk waits for the Read that takes it.
	for name, config := range map[string]fabric.EndpointConfig{
		"default backlog": {},
		"least backlog":   {Queues: fabric.Queues{Backlog: 16 << 10}},
		"TLS":             {Conn: cm.Options{TLS: testenv.NewAuthority().Config("node")}},
	} {
		t.Run(name, func(t *testing.T) {
			nettest.TestConn(t, func() (c1, c2 net.Conn, stop func(), err error) {
				client, server := newPairWith(t, config)
				return client.Conn, server.Conn, func() {
					client.Close()
					server.Close()
				}, nil
			})
		})
	}
}

func TestAnySizesOfWriteAndRead(t *testing.T) {
	client, server := newPair(t, 16<<10)
	want := noise(1 << 20)
	sizes := []int{0, 1, 100, 32<<10 - 1, 32 << 10, 32<<10 + 1, 100 << 10}
	go func() {
		for i, rest := 0, want; len(rest) > 0; i++ {
			rest = rest[must(client.Write(rest[:min(sizes[i%len(sizes)], len(rest))])):]
		}
		client.Close()
	}()
	var got []byte
	for i := 0; ; i += 3 {
		p := make([]byte, sizes[i%len(sizes)])
		n, err := server.Read(p)
		if got = append(got, p[:n]...); err != nil {
			wantErr(t, "Read", err, io.EOF)
			break
		}
	}
	if !bytes.Equal(got, want) {
		t.Fatalf("read %d bytes, which are not the %d written", len(got), len(want))
	}
}

func TestCloseDeliversToAPeerThatHasNotRead(t *testing.T) {
	client, server := newPair(t, 0)
	want := noise(3 << 20)
	must(client.Write(want))
	must(server.Write([]byte("never read, which would make a socket reset")))
	wantErr(t, "Close", client.Close(), nil)
	client.domain.Close()
	if got := must(io.ReadAll(server)); !bytes.Equal(got, want) {
		t.Fatalf("read %d bytes, which are not the %d written", len(got), len(want))
	}
	wantErr(t, "the peer's Close", server.Close(), nil)
}

func TestStalledWriteCountsWhatArrives(t *testing.T) {
	for _, tc := range []struct {
		name      string
		interrupt func(net.Conn) error
		want      error
	}{
		{"deadline", func(c net.Conn) error { return c.SetWriteDeadline(time.Unix(1, 0)) }, os.ErrDeadlineExceeded},
		{"close", net.Conn.Close, net.ErrClosed},
	} {
		t.Run(tc.name, func(t *testing.T) {
			client, server := newPair(t, 256<<10)
			data := noise(1 << 20)
			wait := fill(client, data)
			wantErr(t, "interrupting", tc.interrupt(client), nil)
			n, err := wait()
			wantErr(t, "Write", err, tc.want)
			client.Close()
			if got := must(io.ReadAll(server)); n == 0 || !bytes.Equal(got, data[:n]) {
				t.Fatalf("Write counted %d bytes, and %d arrived", n, len(got))
			}
		})
	}
}

func TestCloseEndsThePeersStalledWrite(t *testing.T) {
	client, server := newPair(t, 256<<10)
	wait := fill(client, noise(1<<20))
	wantErr(t, "Close", server.Close(), nil)
	if _, err := wait(); err != nil { // it may have been quick enough to be discarded whole
		wantErr(t, "the stalled Write", err, op.ErrShutdown)
	}
	_, err := client.Write([]byte{1})
	wantErr(t, "a later Write", err, op.ErrShutdown)
}

func TestCloseWriteLeavesTheOtherWayOpen(t *testing.T) {
	client, server := newPair(t, 0)
	must(client.Write([]byte("question")))
	wantErr(t, "CloseWrite", client.Conn.(interface{ CloseWrite() error }).CloseWrite(), nil)
	_, err := client.Write([]byte("more"))
	wantErr(t, "Write", err, op.ErrShutdown)
	must(server.Write(append(must(io.ReadAll(server)), " answered"...)))
	wantErr(t, "Close", server.Close(), nil)
	if got := string(must(io.ReadAll(client))); got != "question answered" {
		t.Fatalf("got %q", got)
	}
}

func TestAnAbortIsNotTheEndOfTheStream(t *testing.T) {
	client, server := newPair(t, 0)
	client.domain.Close()
	_, err := server.Read(make([]byte, 1))
	wantErr(t, "Read", err, op.ErrReset)
	wantErr(t, "Close", server.Close(), op.ErrReset)
	_, err = client.Read(make([]byte, 1))
	wantErr(t, "Read on a closed domain", err, net.ErrClosed)
}

func TestAnOversizeMessageBreaksTheStreamForGood(t *testing.T) {
	client, server := newPair(t, 0)
	wantErr(t, "Send", client.endpoint.Send(t.Context(), noise(32<<10+1)), nil)
	must(client.Write([]byte("after the gap")))
	for range 2 {
		_, err := server.Read(make([]byte, 64<<10))
		wantErr(t, "Read", err, op.ErrProtocol)
	}
}

func TestUseAfterClose(t *testing.T) {
	client, server := newPair(t, 0)
	must(server.Write([]byte("ab")))
	must(client.Read(make([]byte, 1)))
	wantErr(t, "Close", client.Close(), nil)
	_, err := client.Read(make([]byte, 1))
	wantErr(t, "Read", err, net.ErrClosed)
	_, err = client.Write([]byte{1})
	wantErr(t, "Write", err, net.ErrClosed)
	wantErr(t, "SetDeadline", client.SetDeadline(time.Time{}), net.ErrClosed)
	wantErr(t, "a second Close", client.Close(), net.ErrClosed)
}
