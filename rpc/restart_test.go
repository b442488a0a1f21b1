package rpc_test

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ringfab/ringfab/cm"
	"github.com/ringfab/ringfab/fabric"
	"github.com/ringfab/ringfab/internal/testenv"
	"github.com/ringfab/ringfab/mr"
	"github.com/ringfab/ringfab/op"
	"github.com/ringfab/ringfab/rpc"
)

// ownHost is an address on which no other program picks a port while a test's server is away.
const ownHost = "127.6.6.16:0"

func TestOnlyWhatWasNotSentIsRepeated(t *testing.T) {
	testenv.CheckLeaks(t)
	g := newGate(t)
	old := serveAt(t, ownHost, nil, rpc.ServerConfig{MaxCallsPerClient: 1, Handlers: g.handlers()})
	c := dial(t, old.addr, rpc.ClientConfig{})
	sent := c.start(t.Context(), "gate", nil)
	inner := <-g.entered
	unsent := c.start(t.Context(), "echo", nil)
	check(t, old.Close())
	wantFailure(t, <-sent, op.ErrReset, op.ErrOutcomeUnknown)
	<-inner.Done()
	until(t, "dials have failed", func() bool { return c.domain.Stats().Failed.Unreachable >= 2 })

	serveAt(t, old.addr, nil, rpc.ServerConfig{Handlers: g.handlers()})
	if check(t, <-unsent); len(g.entered) > 0 {
		t.Error("a handler has run twice")
	}
}

func TestAnIdleClientOutlivesItsServer(t *testing.T) {
	config := rpc.ServerConfig{Handlers: handlers{"echo": echo}}
	s := serveAt(t, ownHost, nil, config)
	c := dial(t, s.addr, rpc.ClientConfig{})
	for _, end := range []func() error{func() error { return s.Close() }, func() error { return s.Shutdown(t.Context()) }} {
		c.mustEcho(t)
		check(t, end())
		until(t, "the client has noticed", func() bool { return c.domain.Stats().Connections == 0 })
		s = serveAt(t, s.addr, nil, config)
	}
	c.mustEcho(t)
}

func TestCallsWithoutAServerSayWhy(t *testing.T) {
	s := serveAt(t, ownHost, nil, rpc.ServerConfig{Handlers: handlers{"echo": echo}})
	impatient := dial(t, s.addr, rpc.ClientConfig{DialWait: -1})
	impatient.mustEcho(t)
	check(t, s.Shutdown(t.Context()))
	for range 2 {
		wantFailure(t, impatient.try(t.Context(), "echo", nil), op.ErrDraining, op.ErrNoListener, op.ErrNotSent)
	}

	brief := dial(t, s.addr, rpc.ClientConfig{DialWait: 30 * time.Millisecond})
	wantFailure(t, brief.try(t.Context(), "echo", nil), op.ErrTimedOut, op.ErrNotSent)

	patient := dial(t, s.addr, rpc.ClientConfig{})
	ctx, cancel := context.WithCancel(t.Context())
	canceled, closed := patient.start(ctx, "echo", nil), patient.start(t.Context(), "echo", nil)
	until(t, "dials have failed", func() bool { return patient.domain.Stats().Failed.Unreachable >= 2 })
	cancel()
	wantFailure(t, <-canceled, context.Canceled, op.ErrNoListener, op.ErrNotSent)
	check(t, patient.Close())
	wantFailure(t, <-closed, op.ErrClosed, op.ErrNotSent)
}

func TestAWrongCertificateFailsACallAtOnce(t *testing.T) {
	s := serveAt(t, "127.0.0.1:0", authority.Config("server"), rpc.ServerConfig{Handlers: handlers{"echo": echo}})
	stranger := authority.Config("client")
	stranger.Certificates = testenv.NewAuthority().Config("client").Certificates
	for _, config := range []*tls.Config{stranger, testenv.NewAuthority().Config("client")} {
		c := dial(t, s.addr, rpc.ClientConfig{Conn: cm.Options{TLS: config}})
		if wantFailure(t, c.try(t.Context(), "echo", nil), op.ErrTLS, op.ErrNotSent); c.domain.Stats().Failed.TLS != 1 {
			t.Errorf("its dials have failed as %+v", c.domain.Stats().Failed)
		}
	}
}

func TestAHandOverUnderLoadFailsNoCall(t *testing.T) {
	for _, secure := range []bool{false, true} {
		t.Run(fmt.Sprint("TLS ", secure), func(t *testing.T) {
			testenv.CheckLeaks(t)
			var options cm.Options
			if secure {
				options.TLS = authority.Config("node")
			}
			var ran, answered atomic.Int64
			config := rpc.ServerConfig{MaxCallsPerClient: 4, Handlers: handlers{"copy": func(ctx context.Context, r *rpc.Request) ([]byte, error) {
				ran.Add(1)
				return r.Body, r.Loan(0).Pull(ctx, must(r.Buffer(ctx, r.Loan(0).Len())))
			}}}
			s, own := serveAt(t, "127.0.0.1:0", options.TLS, config), openDomain(t)
			var callers sync.WaitGroup
			var stop atomic.Bool
			for range 3 {
				c := dialOn(t, own, s.addr, rpc.ClientConfig{Conn: options, DialWait: patience})
				for _, size := range []int{0, 1, 64, 64, 20 << 10, 200 << 10} {
					callers.Go(func() {
						for p := make([]byte, size); !stop.Load(); answered.Add(1) {
							if err := c.try(t.Context(), "copy", p, rpc.Lend(p, mr.RemoteRead)); err != nil {
								t.Error(err)
							}
						}
					})
				}
			}
			for _, calls := range []int64{50, 0, 1, 50, 0, 0, 50} { // some come in the middle of a handshake
				goal := answered.Load() + calls
				until(t, "calls flow", func() bool { return answered.Load() >= goal })
				socket, next := must(s.listener.File()), openDomain(t)
				old := s
				s = serveOn(t, next, must(next.ListenFile(socket, fabric.ListenConfig{Conn: options})), config)
				check(t, errors.Join(socket.Close(), old.Shutdown(t.Context()), old.domain.Close()))
			}
			stop.Store(true)
			if callers.Wait(); ran.Load() != answered.Load() {
				t.Errorf("%d handlers have run for %d calls", ran.Load(), answered.Load())
			}
		})
	}
}

func TestShutdownWaitsForHandlersWhichCanStillBeCancelled(t *testing.T) {
	g := newGate(t)
	s := serveAt(t, ownHost, nil, rpc.ServerConfig{Handlers: g.handlers()})
	c := dial(t, s.addr, rpc.ClientConfig{DialWait: -1})
	ctx, cancel := context.WithCancel(t.Context())
	abandoned := c.start(ctx, "gate", nil)
	inner := <-g.entered
	kept := c.start(t.Context(), "gate", make([]byte, 3<<20))
	keptInner := <-g.entered

	stopped := s.beginShutdown(t)
	wantFailure(t, c.try(t.Context(), "echo", nil), op.ErrDraining, op.ErrNotSent)
	cancel()
	wantFailure(t, <-abandoned, context.Canceled)
	if <-inner.Done(); len(stopped) > 0 || keptInner.Err() != nil {
		t.Error("Shutdown has not waited")
	}
	g.open()
	check(t, errors.Join(<-kept, <-stopped))
}

func TestShutdownThatRunsOutOfTimeAborts(t *testing.T) {
	g := newGate(t)
	s, c := pair(t, rpc.ServerConfig{Handlers: g.handlers()})
	result := c.start(t.Context(), "gate", nil)
	inner := <-g.entered
	ctx, cancel := context.WithTimeout(t.Context(), time.Millisecond)
	defer cancel()
	if err := s.Shutdown(ctx); !errors.Is(err, context.DeadlineExceeded) || inner.Err() == nil {
		t.Errorf("it gave %v, and the handler's context has %v", err, inner.Err())
	}
	wantFailure(t, <-result, op.ErrReset, op.ErrOutcomeUnknown)
	check(t, s.Serve(context.Background(), must(s.domain.Listen("127.0.0.1:0", fabric.ListenConfig{}))))
}

func TestASuccessorGetsTheCallsThatADrainingServerWouldRefuse(t *testing.T) {
	g := newGate(t)
	old, c := pair(t, rpc.ServerConfig{MaxRequest: 10, Handlers: g.handlers()})
	running := c.start(t.Context(), "gate", nil)
	<-g.entered
	socket, next := must(old.listener.File()), openDomain(t)
	serveOn(t, next, must(next.ListenFile(socket, fabric.ListenConfig{})), rpc.ServerConfig{Handlers: handlers{"new": echo}})
	check(t, socket.Close())
	stopped := old.beginShutdown(t)
	check(t, c.try(t.Context(), "new", make([]byte, 11)))
	g.open()
	check(t, errors.Join(<-running, <-stopped))
}

// beginShutdown returns once the server drains.
func (s *server) beginShutdown(t *testing.T) <-chan error {
	stopped := make(chan error, 1)
	go func() { stopped <- s.Shutdown(t.Context()) }()
	until(t, "the listener is closed", func() bool {
		socket, err := s.listener.File()
		socket.Close()
		return err != nil
	})
	return stopped
}

func TestAClientThatHasYetToConfirmIsDrainedToo(t *testing.T) {
	d := openDomain(t)
	s := serveOn(t, d, must(d.Listen("127.0.0.1:0", fabric.ListenConfig{Conn: cm.Options{AwaitConfirm: true}})), rpc.ServerConfig{})
	e := must(openDomain(t).Dial(t.Context(), s.addr, fabric.EndpointConfig{Data: rawTerms(1, 1), Conn: cm.Options{ManualConfirm: true}}))
	stopped := s.beginShutdown(t)
	check(t, errors.Join(e.Confirm(), <-stopped))
	if <-e.Context().Done(); !errors.Is(context.Cause(e.Context()), op.ErrShutdown) {
		t.Errorf("its connection has ended with %v", context.Cause(e.Context()))
	}
}
