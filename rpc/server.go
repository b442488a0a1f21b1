package rpc

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/ringfab/ringfab/fabric"
)

// Server runs handlers for the clients of any number of listeners.
type Server struct {
	config       ServerConfig
	methods      map[string]*method
	calls, bytes quota
	overloads    atomic.Uint64

	draining context.Context // ends with Shutdown or Close
	drain    context.CancelFunc
	closed   context.Context // ends with Close
	abort    context.CancelFunc

	mu       sync.Mutex
	shards   []*shard // whose domains work
	clients  int
	members  int                    // the Serve calls and the connections
	open     map[io.Closer]struct{} // their listeners and endpoints; nil after Close
	finished chan struct{}          // closed once it is draining, and has no members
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
	s.closed, s.abort = context.WithCancel(context.Background())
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
	s.abort()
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
	stats.Clients = s.clients
	return stats
}
