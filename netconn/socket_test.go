package netconn_test

import (
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/ringfab/ringfab/cm"
	"github.com/ringfab/ringfab/fabric"
	"github.com/ringfab/ringfab/internal/testenv"
	"github.com/ringfab/ringfab/netconn"
	"github.com/ringfab/ringfab/op"
)

// These tests are about where a stream could differ from a socket.

// writerVariable gives a child process the address to write to before it exits.
const writerVariable = "RINGFAB_TEST_WRITE_TO"

// silentServer accepts a client on a domain that then does nothing until it is read.
// Its socket holds little, so that most of what is written stays with the client.
func silentServer(t *testing.T, backlog int, secured *tls.Config) (addr string, accept func() net.Conn) {
	domain := must(fabric.Open(fabric.Config{ManualProgress: true}))
	t.Cleanup(func() { domain.Close() })
	inner := must(domain.Listen("127.0.0.1:0", fabric.ListenConfig{Conn: cm.Options{RecvBuffer: 8 << 10, TLS: secured}}))
	listener := netconn.NewListener(inner, fabric.EndpointConfig{Queues: fabric.Queues{Backlog: backlog}})
	return listener.Addr().String(), func() net.Conn { return must(listener.Accept()) }
}

func dialSilentServer(t *testing.T, from *fabric.Domain) (client, server net.Conn) {
	addr, accept := silentServer(t, 0, nil)
	var accepting sync.WaitGroup
	accepting.Go(func() { server = accept() })
	client = must((&netconn.Dialer{Domain: from}).DialContext(t.Context(), "tcp", addr))
	accepting.Wait()
	return client, server
}

func TestWrittenBytesSurviveExit(t *testing.T) {
	for _, tc := range []struct {
		name               string
		writes, size       int
		reader, close, tls bool
	}{
		{name: "a burst", writes: 50, size: 100},
		{name: "a burst beside a reader", writes: 50, size: 100, reader: true},
		{name: "enough to earn credit", writes: 1, size: 200 << 10},
		{name: "many that earn credit", writes: 200, size: 1 << 10, reader: true},
		{name: "then Close", writes: 3, size: 10 << 10, close: true},
		{name: "under TLS", writes: 40, size: 5 << 10, tls: true},
		{name: "under TLS then Close", writes: 3, size: 10 << 10, close: true, tls: true},
	} {
		t.Run(tc.name, func(t *testing.T) {
			want := noise(tc.writes * tc.size)
			var secured *tls.Config
			if tc.tls { // the two processes have different authorities
				secured = &tls.Config{Certificates: []tls.Certificate{testenv.NewAuthority().Issue("node")}, InsecureSkipVerify: true}
			}
			if addr := os.Getenv(writerVariable); addr != "" {
				// A reader that spins is always about to make a pass, so writes could gather.
				dialer := netconn.Dialer{Domain: must(fabric.Open(fabric.Config{Spin: time.Hour}))}
				dialer.Config.Conn.TLS = secured
				c := must(dialer.DialContext(t.Context(), "tcp", addr))
				if tc.reader {
					go func() { _, _ = c.Read(make([]byte, 1)) }()
					time.Sleep(time.Millisecond)
				}
				for i := range tc.writes {
					must(c.Write(want[i*tc.size:][:tc.size]))
				}
				if tc.close {
					wantErr(t, "Close", c.Close(), nil)
				}
				syscall.Exit(0)
			}
			addr, accept := silentServer(t, 256<<10, secured)
			child := exec.CommandContext(t.Context(), must(os.Executable()), "-test.run=^"+t.Name()+"$")
			child.Env, child.Stderr = append(os.Environ(), writerVariable+"="+addr), os.Stderr
			wantErr(t, "Start", child.Start(), nil)
			exited := make(chan struct{})
			go func() { _ = child.Wait(); close(exited) }()
			server := accept()
			select {
			case <-exited:
			case <-time.After(200 * time.Millisecond): // it may need the server to read
			}
			got, err := io.ReadAll(server)
			if <-exited; !bytes.Equal(got, want) || (err == nil) != tc.close {
				t.Fatalf("%d of %d bytes arrived, then %v", len(got), len(want), err)
			}
		})
	}
}

// The peer makes progress only inside its Read, so a Write must not wait for its library.
func TestWriteNeedsOnlyThePeersKernel(t *testing.T) {
	client, server := dialSilentServer(t, openDomain(t))
	p := make([]byte, 4<<10)
	for range 300 { // over a quarter of the backlog
		must(client.Write(p))
		must(io.ReadFull(server, p))
	}
	wantErr(t, "Close", client.Close(), nil)
}

// closeWithBytesUndelivered writes more than a silent server's socket holds, and closes the stream.
func closeWithBytesUndelivered(t *testing.T) (clientDomain *fabric.Domain, server net.Conn, written []byte) {
	clientDomain, written = openDomain(t), noise(100<<10)
	client, server := dialSilentServer(t, clientDomain)
	must(client.Write(written))
	wantErr(t, "Close", client.Close(), nil)
	return clientDomain, server, written
}

func TestCloseDoesNotWaitForASilentPeer(t *testing.T) {
	domain, server, want := closeWithBytesUndelivered(t)
	wantErr(t, "closing the domain", domain.Close(), nil)
	if got := must(io.ReadAll(server)); !bytes.Equal(got, want) {
		t.Fatalf("%d of %d bytes arrived", len(got), len(want))
	}
	wantErr(t, "the peer's Close", server.Close(), nil)
}

// A byte that reached the closed socket would draw a reset, and drop what it had not sent.
func TestClosingDomainDeliversToAPeerThatStillWrites(t *testing.T) {
	domain, server, want := closeWithBytesUndelivered(t)
	var closing sync.WaitGroup
	defer closing.Wait()
	closing.Go(func() { domain.Close() })
	time.Sleep(5 * time.Millisecond) // long enough for a Close that does not linger
	_, _ = server.Write([]byte("too late"))
	if got, err := io.ReadAll(server); !bytes.Equal(got, want) || err != nil {
		t.Fatalf("%d of %d bytes arrived, then %v", len(got), len(want), err)
	}
}

func wantOpError(t *testing.T, action string, err error, wanted ...error) net.OpError {
	t.Helper()
	failure, ok := err.(*net.OpError) //nolint:errorlint // callers assert this too
	if !ok || failure.Op != action {
		t.Fatalf("%s: got %#v, want a *net.OpError", action, err)
	}
	for _, want := range wanted {
		wantErr(t, action, err, want)
	}
	return *failure
}

func TestErrorsMatchASocketsAndOurOwn(t *testing.T) {
	client, server := newPair(t, 0)
	client.domain.Close()
	_, err := server.Read(make([]byte, 1))
	if _, ok := errors.AsType[*os.SyscallError](wantOpError(t, "read", err, syscall.ECONNRESET, op.ErrReset).Err); !ok {
		t.Errorf("%#v has no *os.SyscallError", err)
	}
	_, err = server.Write([]byte{1})
	wantOpError(t, "write", err, syscall.EPIPE, op.ErrReset)

	client, server = newPair(t, 0)
	wantErr(t, "CloseWrite", server.Conn.(interface{ CloseWrite() error }).CloseWrite(), nil)
	_, err = server.Write([]byte{1})
	wantOpError(t, "write", err, syscall.EPIPE, op.ErrShutdown)
	wantErr(t, "Close", server.Close(), nil)
	<-client.endpoint.Context().Done()
	_, err = client.Write([]byte{1})
	wantOpError(t, "write", err, syscall.EPIPE, op.ErrShutdown)
	wantErr(t, "CloseWrite after the peer's Close", client.Conn.(interface{ CloseWrite() error }).CloseWrite(), nil)
}

func TestFaultingBufferGivesEFAULT(t *testing.T) {
	bad := must(syscall.Mmap(-1, 0, 64<<10, syscall.PROT_NONE, syscall.MAP_PRIVATE|syscall.MAP_ANON))
	defer syscall.Munmap(bad) //nolint:errcheck // it was mapped
	for _, size := range []int{100, len(bad)} {
		client, server := newPair(t, 0)
		must(client.Write([]byte("data")))
		_, err := server.Read(bad[:size])
		wantOpError(t, "read", err, syscall.EFAULT)
		_, err = server.Write(bad[:size])
		wantOpError(t, "write", err, syscall.EFAULT)
	}
}

func TestReadEndedByItsDeadlineIsNotCounted(t *testing.T) {
	_, server := newPair(t, 0)
	go func() {
		for server.endpoint.Stats().RecvsPosted == 0 {
			time.Sleep(time.Millisecond)
		}
		_ = server.SetReadDeadline(time.Unix(1, 0)) // as net/http ends its background read
	}()
	_, err := server.Read(make([]byte, 1))
	if failure := wantOpError(t, "read", err, os.ErrDeadlineExceeded); !failure.Timeout() || server.domain.Stats().Errors != 0 {
		t.Errorf("after %v, the domain counts %d errors", err, server.domain.Stats().Errors)
	}
}

func TestDialerFailsAsNetDoes(t *testing.T) {
	dialer, ctx := netconn.Dialer{Domain: openDomain(t)}, t.Context()
	listener := listen(t)
	addr := listener.Addr().(*net.TCPAddr)
	fail := func(ctx context.Context, network, address string, wanted ...error) net.OpError {
		t.Helper()
		_, err := dialer.DialContext(ctx, network, address)
		return wantOpError(t, "dial", err, wanted...)
	}

	brief, cancel := context.WithTimeout(ctx, time.Millisecond) // nobody accepts
	defer cancel()
	if err := fail(brief, "tcp4", fmt.Sprint("localhost:", addr.Port), context.DeadlineExceeded); !err.Timeout() {
		t.Errorf("%v is no timeout", &err)
	}
	fail(ctx, "tcp6", addr.String())
	fail(ctx, "udp", addr.String(), net.UnknownNetworkError("udp"))
	fail(ctx, "tcp", "no port", op.ErrInvalid)
	listener.Close()
	if err := fail(ctx, "tcp", addr.String(), syscall.ECONNREFUSED, op.ErrNoListener); err.Addr.String() != addr.String() {
		t.Errorf("%v does not name %v", &err, addr)
	}
	dialer.Domain.Close()
	fail(ctx, "tcp", addr.String(), net.ErrClosed)
	dialer.Domain = nil
	fail(ctx, "tcp", addr.String(), op.ErrInvalid)
}
