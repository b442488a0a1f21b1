package rpc

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"slices"
	"sync"
	"time"

	"github.com/ringfab/ringfab/cm"
	"github.com/ringfab/ringfab/fabric"
)

const (
	defaultMaxSize  = 16 << 20
	defaultDialWait = 10 * time.Second
)

// ClientConfig configures a [Client]. The zero value works.
type ClientConfig struct {
	_ [0]func()

	// Conn governs each connection. TLS is set here.
	Conn cm.Options
	// Rails are as in a [fabric.EndpointConfig].
	Rails []fabric.Rail

	// MaxReply is the largest reply, in bytes: 16 MiB by default.
	MaxReply int
	// DialWait is how long a call waits for a connection, if its context lasts: 10 s by
	// default. If it is negative, a call fails as soon as one dial has.
	DialWait time.Duration

	// Middleware wraps every call. The first is the outermost.
	Middleware []func(next Caller) Caller
}

// Call is what was given to [Client.Call], as middleware sees it. Its slices are the caller's:
// middleware may put others in their place, but must not change their bytes or keep them after it returns.
type Call struct {
	_ [0]func()

	Method         string
	Request, Reply []byte
	Loans          []Loan
	// Meta, at most 4 KiB, reaches [Request.Meta]. It is for middleware, to carry a trace's id or the like.
	Meta []byte
}

// Caller makes a call, and returns what [Client.Call] does.
type Caller func(ctx context.Context, call Call) ([]byte, error)

// Client calls the server at one address. It connects when a call needs that, and anew whenever
// the connection has ended. Any number of goroutines may use it.
type Client struct {
	domain   *fabric.Domain
	addr     string
	endpoint fabric.EndpointConfig
	maxReply int
	dialWait time.Duration
	wrapped  Caller // nil without middleware

	life       context.Context // ends with Close
	end        context.CancelCauseFunc
	background sync.WaitGroup // dials, closes, and calls that were abandoned

	mu      sync.Mutex
	current *clientConn              // takes new calls; or nil
	conns   map[*clientConn]struct{} // that and those which still have calls
	redial  redial
}

// NewClient returns a client of the server at "host:port". It does not connect yet. Close it before the domain.
func NewClient(domain *fabric.Domain, addr string, config ClientConfig) (*Client, error) {
	switch _, _, err := net.SplitHostPort(addr); {
	case err != nil:
		return nil, invalid("%v", err)
	case domain == nil:
		return nil, invalid("a client needs a domain")
	case config.MaxReply < 0 || config.MaxReply > maxSize:
		return nil, invalid("a MaxReply of %d bytes", config.MaxReply)
	}
	c := &Client{
		domain: domain, addr: addr, conns: map[*clientConn]struct{}{},
		maxReply: cmp.Or(config.MaxReply, defaultMaxSize), dialWait: cmp.Or(config.DialWait, defaultDialWait),
	}
	c.endpoint = fabric.EndpointConfig{
		Queues: fabric.Queues{RecvDepth: maxWindow}, Conn: config.Conn, Rails: slices.Clone(config.Rails),
		Data: terms{version: version, limit: c.maxReply}.encode(),
	}
	c.endpoint.Conn.Require |= neededCaps
	if len(config.Middleware) > 0 {
		var err error
		innermost := func(ctx context.Context, call Call) ([]byte, error) { return c.call(ctx, &call) }
		if c.wrapped, err = wrap[Caller](innermost, config.Middleware); err != nil {
			return nil, err
		}
	}
	c.life, c.end = context.WithCancelCause(context.Background())
	return c, nil
}

func wrap[F Caller | Handler](f F, middleware []func(F) F) (F, error) {
	for i, layer := range slices.Backward(middleware) {
		if layer != nil {
			f = layer(f)
		}
		if layer == nil || f == nil {
			return nil, invalid("middleware %d is nil, or has returned nil", i)
		}
	}
	return f, nil
}

// Call has the server run a method, and returns its reply. That is the start of the reply buffer if it
// fits into the buffer's length, and otherwise new memory. After an error the buffer may hold anything.
//
// The handler can use the loans, at most 16, until Call returns. Then they and the two buffers are the
// caller's again, however the call has ended. The end of ctx reaches the handler's context.
//
// Call waits for a connection, and for its turn if the client has reached the server's MaxCallsPerClient. It never runs
// a handler twice: it repeats only what was not sent, or what a draining server has turned away.
func (c *Client) Call(ctx context.Context, method string, request, reply []byte, loans ...Loan) ([]byte, error) {
	call := Call{Method: method, Request: request, Reply: reply, Loans: loans}
	if c.wrapped != nil {
		return c.wrapped(ctx, call)
	}
	return c.call(ctx, &call)
}

// call tries one connection after another, until one has taken the call.
func (c *Client) call(ctx context.Context, call *Call) (reply []byte, err error) {
	if err = call.check(); err == nil && ctx.Err() != nil {
		err = contextError(ctx)
	}
	for patience := c.dialWait; err == nil; {
		var x exchange
		if x.conn, x.id, err = c.enter(ctx, &patience); x.id == 0 {
			continue
		}
		if reply, err = x.run(ctx, call); err == nil {
			return reply, nil
		} else if !x.repeatable {
			return nil, c.failed(call, err)
		}
		err = nil
	}
	return nil, c.failed(call, notSent(err))
}

// enter returns the id 0 if it has only waited.
func (c *Client) enter(ctx context.Context, patience *time.Duration) (conn *clientConn, id uint64, err error) {
	c.mu.Lock()
	if conn = c.current; conn == nil {
		return nil, 0, c.awaitDial(ctx, patience)
	}
	id, err = conn.enter(ctx)
	return conn, id, err
}

func (c *Client) failed(call *Call, err error) error {
	return fmt.Errorf("call %q at %s: %w", call.Method, c.addr, err)
}

func (call *Call) check() error {
	switch {
	case len(call.Meta) > maxMeta:
		return invalid("metadata of %d bytes, at most %d allowed", len(call.Meta), maxMeta)
	case len(call.Loans) > maxLoans:
		return invalid("%d loans, at most %d allowed", len(call.Loans), maxLoans)
	}
	return checkMethod(call.Method)
}

func checkMethod(name string) error {
	if name == "" || len(name) > maxMethod {
		return invalid("a method's name of %d bytes, want 1 to %d", len(name), maxMethod)
	}
	return nil
}

// Close fails the calls that are pending and all later ones, with [op.ErrClosed]. It waits
// for the server for at most 250 ms. A second Close does nothing.
func (c *Client) Close() error {
	c.mu.Lock()
	c.end(errClientClosed)
	for conn := range c.conns {
		conn.retire(errClientClosed)
		conn.close()
	}
	c.mu.Unlock()
	c.background.Wait()
	return nil
}
