package rpc

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/ringfab/ringfab/fabric"
	"github.com/ringfab/ringfab/op"
)

const (
	defaultMaxCalls          = 16 << 10
	defaultMaxCallsPerClient = 1 << 10
	defaultMaxBytes          = 1 << 30
	defaultMaxBytesPerClient = 64 << 20
)

// ServerConfig configures a [Server]. Only Handlers must be set. A client, for the limits, is one connection.
type ServerConfig struct {
	_ [0]func()

	// Handlers has the methods by name. The map is copied.
	Handlers map[string]Handler
	// Middleware wraps every handler. The first is the outermost.
	Middleware []func(next Handler) Handler
	// Domains share the clients: each new one goes to the domain that has the fewest. By
	// default a client stays on its listener's.
	Domains []*fabric.Domain

	// MaxRequest is the largest request, in bytes: 16 MiB by default, or MaxBytesPerClient if that is less. Loans do not count.
	MaxRequest int
	// MaxCalls is how many calls may be in flight: 16,384 by default. Further ones fail with [ErrOverloaded].
	MaxCalls int
	// MaxCallsPerClient is how many of them one client may have, at most 65,536. Further ones wait
	// at the client. It is 1,024 by default, or a quarter of MaxCalls if that is less.
	MaxCallsPerClient int
	// MaxBytes bounds the requests and replies of over 16 KiB that the server holds. Beyond it, such calls
	// fail with [ErrOverloaded]. It is 1 GiB by default, or 8 times MaxRequest or MaxBytesPerClient if that is more.
	MaxBytes int
	// MaxBytesPerClient bounds one client's such requests, and likewise its replies that have yet to leave. Beyond it, the
	// client's calls wait. It is 64 MiB by default, or an eighth of MaxBytes if that is less; but never less than MaxRequest.
	MaxBytesPerClient int

	// Logger hears of handlers that panic, and of clients that break the protocol. It is [slog.Default] by default.
	Logger *slog.Logger
}

// withLimits fills in the limits that are zero, and checks them.
func (c ServerConfig) withLimits() (ServerConfig, error) {
	sizes := []int{c.MaxRequest, c.MaxCalls, c.MaxCallsPerClient, c.MaxBytes, c.MaxBytesPerClient}
	if slices.Min(sizes) < 0 || slices.Max(sizes) > maxSize {
		return c, invalid("limits from %d to %d, want 0 to %d", slices.Min(sizes), slices.Max(sizes), maxSize)
	}
	c.MaxCalls = cmp.Or(c.MaxCalls, max(defaultMaxCalls, 4*c.MaxCallsPerClient))
	c.MaxCallsPerClient = cmp.Or(c.MaxCallsPerClient, min(defaultMaxCallsPerClient, max(c.MaxCalls/4, 1)))
	c.MaxBytes = cmp.Or(c.MaxBytes, max(defaultMaxBytes, 8*c.MaxRequest, 8*c.MaxBytesPerClient))
	c.MaxBytesPerClient = cmp.Or(c.MaxBytesPerClient, max(min(defaultMaxBytesPerClient, c.MaxBytes/8), c.MaxRequest, 1))
	c.MaxRequest = cmp.Or(c.MaxRequest, min(defaultMaxSize, c.MaxBytesPerClient))
	switch {
	case c.MaxCallsPerClient > min(c.MaxCalls, maxWindow):
		return c, invalid("MaxCallsPerClient is %d, at most %d allowed", c.MaxCallsPerClient, min(c.MaxCalls, maxWindow))
	case c.MaxRequest > c.MaxBytesPerClient || c.MaxBytesPerClient > c.MaxBytes:
		return c, invalid("MaxRequest (%d) must fit into MaxBytesPerClient (%d), and that into MaxBytes (%d)", c.MaxRequest, c.MaxBytesPerClient, c.MaxBytes)
	}
	return c, nil
}

// Server runs handlers for the clients of any number of listeners.
type Server struct {
	config       ServerConfig
	methods      map[string]*method
	calls, bytes quota
	overloads    atomic.Uint64

	draining context.Context // ends with Shutdown or Close
	drain    context.CancelFunc

	mu       sync.Mutex
	shards   []*shard
	members  int                    // the Serve calls and the connections
	open     map[io.Closer]struct{} // their listeners and endpoints; nil after Close
	finished chan struct{}          // closed once it is draining, and has no members
}

// shard is a server's part on one domain.
type shard struct {
	domain  *fabric.Domain // nil for the listener's
	clients int            // under the server's lock
	workers workers
}

// method is a handler inside its middleware.
type method struct {
	name    string
	handler Handler
}

// NewServer returns a server, which does nothing until [Server.Serve]. Shut it down before its domains close.
func NewServer(config ServerConfig) (*Server, error) {
	config, err := config.withLimits()
	if err != nil {
		return nil, err
	}
	if slices.Contains(config.Domains, nil) {
		return nil, invalid("one of the Domains is nil")
	}
	if len(config.Domains) == 0 {
		config.Domains = []*fabric.Domain{nil}
	}
	config.Logger = cmp.Or(config.Logger, slog.Default())
	s := &Server{
		config: config, methods: map[string]*method{},
		calls: quota{limit: int64(config.MaxCalls)}, bytes: quota{limit: int64(config.MaxBytes)},
		open: map[io.Closer]struct{}{}, finished: make(chan struct{}),
	}
	for _, domain := range config.Domains {
		s.shards = append(s.shards, &shard{domain: domain})
	}
	for name, handler := range config.Handlers {
		if err = checkMethod(name); err == nil && handler == nil {
			err = invalid("its handler is nil")
		}
		if err == nil {
			handler, err = wrap(handler, config.Middleware)
		}
		if err != nil {
			return nil, fmt.Errorf("method %q: %w", name, err)
		}
		s.methods[name] = &method{name, handler}
	}
	s.draining, s.drain = context.WithCancel(context.Background())
	return s, nil
}

// Serve takes the clients of a listener that has no EQ, and closes it in the end. It returns nil as soon as ctx has ended, or
// Shutdown or Close has begun. The clients that it has taken stay, so call Shutdown afterwards.
func (s *Server) Serve(ctx context.Context, listener *fabric.Listener) error {
	if listener == nil {
		return invalid("a nil listener")
	}
	if !s.join() {
		return listener.Close()
	}
	defer s.part()
	defer s.own(listener)()
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	defer context.AfterFunc(s.draining, stop)()
	for {
		request, err := listener.NextRequest(ctx)
		if ctx.Err() != nil || s.draining.Err() != nil {
			return nil
		} else if err != nil {
			return fmt.Errorf("serve %v: %w", listener.Addr(), err)
		}
		client, err := decodeTerms(request.Data())
		if err != nil || request.Caps()&neededCaps != neededCaps {
			_ = request.Reject([]byte("this server takes only the clients of ringfab's package rpc")) // it may have gone
		} else if s.join() {
			go s.serveClient(request, client) // since a client may be slow to confirm
		}
	}
}

// join reports false once the server drains. Otherwise part must follow.
func (s *Server) join() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.draining.Err() != nil {
		return false
	}
	s.members++
	return true
}

func (s *Server) part() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.members--; s.members == 0 && s.draining.Err() != nil {
		close(s.finished)
	}
}

// own has c closed by Close, or else by the function that it returns.
func (s *Server) own(c io.Closer) (closeNow func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.open == nil {
		c.Close()
	} else {
		s.open[c] = struct{}{}
	}
	return func() {
		s.mu.Lock()
		delete(s.open, c)
		s.mu.Unlock()
		c.Close()
	}
}

func (s *Server) serveClient(request *fabric.Request, client terms) {
	defer s.part()
	s.mu.Lock()
	shard := slices.MinFunc(s.shards, func(a, b *shard) int { return a.clients - b.clients })
	shard.clients++
	s.mu.Unlock()
	defer func() {
		s.mu.Lock()
		shard.clients--
		s.mu.Unlock()
	}()
	ours := terms{version: version, maxSize: s.config.MaxRequest, window: s.config.MaxCallsPerClient}
	endpoint, err := request.Accept(s.draining, shard.domain, fabric.EndpointConfig{Data: ours.encode()})
	if err != nil {
		_ = request.Reject([]byte(err.Error())) // this fails unless the fault was ours
		return
	}
	defer s.own(endpoint)()
	if err := newServerConn(s, &shard.workers, endpoint, client).serve(); errors.Is(err, op.ErrProtocol) {
		s.config.Logger.Warn("rpc: dropped a client", "client", endpoint.PeerAddr(), "cause", err)
	}
}

// Shutdown closes the listeners, lets the handlers finish, sends their replies and ends the connections.
// Clients take their further calls to a new connection, so none fails if another server has the listening socket.
//
// If ctx ends first, Shutdown acts as Close, and returns the context's cause.
func (s *Server) Shutdown(ctx context.Context) error {
	s.beginDrain()
	select {
	case <-s.finished:
		return nil
	case <-ctx.Done():
		s.Close()
		return context.Cause(ctx)
	}
}

func (s *Server) beginDrain() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.draining.Err() == nil && s.members == 0 {
		close(s.finished)
	}
	s.drain()
}

// Close closes the listeners, aborts the connections, and ends the handlers' contexts. It does not
// wait for the handlers: a Shutdown after it does. A second Close does nothing.
func (s *Server) Close() error {
	s.beginDrain()
	s.mu.Lock()
	open := s.open
	s.open = nil
	s.mu.Unlock()
	for c := range open {
		c.Close()
	}
	return nil
}

// Stats is a snapshot of a server.
type Stats struct {
	_ [0]func()

	Clients int // connections
	// Calls and Bytes are what counts against MaxCalls and MaxBytes now.
	Calls, Bytes int
	// Overloads counts the calls that have failed with [ErrOverloaded].
	Overloads uint64
}

// Stats returns the server's figures.
func (s *Server) Stats() Stats {
	stats := Stats{Calls: int(s.calls.used.Load()), Bytes: int(s.bytes.used.Load()), Overloads: s.overloads.Load()}
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, shard := range s.shards {
		stats.Clients += shard.clients
	}
	return stats
}
