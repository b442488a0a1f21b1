package fabric

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"slices"
	"syscall"
	"time"

	"github.com/ringfab/ringfab/cm"
	"github.com/ringfab/ringfab/internal/conn"
	"github.com/ringfab/ringfab/internal/engine"
	"github.com/ringfab/ringfab/internal/netif"
	"github.com/ringfab/ringfab/internal/progress"
	"github.com/ringfab/ringfab/op"
)

var (
	defaultListenLimits = conn.Limits{Handshakes: 1024, Requests: 1024, RequestTimeout: 30 * time.Second}
	errListenerClosed   = fmt.Errorf("listener %w", op.ErrClosed)
)

// ListenConfig configures a [Listener]. The zero value works.
type ListenConfig struct {
	_ [0]func()

	// EQ, if set, gets each request as an event, in place of Accept and NextRequest.
	EQ *EQ
	// Conn screens clients by their capabilities and bounds their handshakes. It
	// is also the default for the endpoints that are accepted.
	Conn cm.Options

	// LastPort makes the address's port the first of a range. The first free one is taken.
	LastPort uint16

	// MaxHandshakes is how many connections may not have sent their request yet:
	// 1,024 by default. Further clients wait in the kernel's queue, and take the
	// places of those that were refused or have been silent for 2 s, or under TLS for 10 s.
	MaxHandshakes int
	// MaxRequests is how many unanswered requests make the listener leave further
	// clients in the kernel's queue: 1,024 by default.
	MaxRequests int
	// RequestTimeout is how long a request may go unanswered: 30 s by default,
	// for ever if negative.
	RequestTimeout time.Duration
}

// Listener takes clients' requests for connections. What is not a request, such
// as a health check, is dropped in silence.
type Listener struct {
	domain   *Domain
	acceptor *conn.Acceptor
	options  cm.Options
	eq       *EQ

	requests []*Request // for NextRequest
	arrival  progress.Signal
	closed   bool
}

// Listen listens on "host:port". Port 0 picks a free one. An empty host stands
// for every address, IPv4 and IPv6.
func (d *Domain) Listen(addr string, config ListenConfig) (*Listener, error) {
	addrs, err := listenAddrs(addr)
	if err != nil {
		return nil, fmt.Errorf("listen: %w", err)
	}
	l, err := d.listen(config, func(t engine.Tuning) (*engine.Socket, error) { return d.bind(addrs, config.LastPort, t) })
	if err != nil {
		return nil, fmt.Errorf("listen on %s: %w", addr, err)
	}
	return l, nil
}

// ListenFile listens on a copy of f's socket, such as one that [Listener.File]
// gave to an earlier process. The caller still closes f.
func (d *Domain) ListenFile(f *os.File, config ListenConfig) (*Listener, error) {
	l, err := d.listen(config, func(engine.Tuning) (*engine.Socket, error) { return d.env.Engine.ListenFile(f) })
	if err != nil {
		return nil, fmt.Errorf("listen on a file: %w", err)
	}
	return l, nil
}

func listenAddrs(addr string) ([]netip.AddrPort, error) {
	addrs, err := netif.Resolve(context.Background(), addr)
	if len(addrs) > 1 && addrs[0].Addr().IsUnspecified() {
		slices.Reverse(addrs) // the IPv6 wildcard takes IPv4 too
	}
	return addrs, err
}

// bind listens on the first address that this host has, at its first free port. It needs
// the lock, and lets go of it meanwhile if there is a hook of the program's to run.
func (d *Domain) bind(addrs []netip.AddrPort, lastPort uint16, t engine.Tuning) (*engine.Socket, error) {
	if t.Control == nil {
		return d.bindFirst(addrs, lastPort, t)
	}
	socket, err := func() (*engine.Socket, error) {
		d.driver.Unlock()
		defer d.driver.Lock()
		return d.bindFirst(addrs, lastPort, t)
	}()
	if err == nil && d.ended() != nil {
		d.env.Engine.Discard(socket.FD)
		return nil, d.ended()
	}
	return socket, err
}

func (d *Domain) bindFirst(addrs []netip.AddrPort, lastPort uint16, t engine.Tuning) (socket *engine.Socket, err error) {
	for _, addr := range addrs {
		if lastPort != 0 && (addr.Port() == 0 || lastPort < addr.Port()) {
			return nil, invalid("ports from %d to %d", addr.Port(), lastPort)
		}
		for port := addr.Port(); ; port++ {
			socket, err = d.env.Engine.Listen(netip.AddrPortFrom(addr.Addr(), port), t)
			if _, final := errors.AsType[*engine.HookError](err); final {
				return nil, err
			}
			if !errors.Is(err, syscall.EADDRINUSE) {
				break
			}
			if port >= lastPort {
				return nil, err
			}
		}
		if err == nil {
			break
		}
	}
	return socket, err
}

func (d *Domain) listen(config ListenConfig, open func(engine.Tuning) (*engine.Socket, error)) (*Listener, error) {
	setup, err := d.newSetup(config.Conn)
	switch {
	case err != nil:
		return nil, err
	case config.EQ.foreignTo(d):
		return nil, invalid("an EQ of another domain")
	case config.MaxHandshakes < 0 || config.MaxRequests < 0:
		return nil, invalid("limits of %d handshakes and %d requests", config.MaxHandshakes, config.MaxRequests)
	}
	limits := conn.Limits{
		Handshakes:     cmp.Or(config.MaxHandshakes, defaultListenLimits.Handshakes),
		Requests:       cmp.Or(config.MaxRequests, defaultListenLimits.Requests),
		RequestTimeout: cmp.Or(config.RequestTimeout, defaultListenLimits.RequestTimeout),
	}
	if setup.TLS != nil {
		if err := setup.TLS.Listen(limits.Handshakes); err != nil {
			return nil, err
		}
	}
	l := &Listener{domain: d, options: config.Conn, eq: config.EQ}
	return l, d.locked(func() error {
		socket, err := open(setup.Tuning)
		if err == nil {
			l.acceptor = conn.NewAcceptor(&setup, socket, limits, (*acceptHandler)(l))
			d.members[l] = struct{}{}
			l.acceptor.Start()
		}
		return err
	})
}

// Addr returns the address that the listener is bound to.
func (l *Listener) Addr() netip.AddrPort { return l.acceptor.Addr }

// File returns a copy of the listening socket, to hand to another process. The
// port stays open until both the file and the listener are closed.
func (l *Listener) File() (*os.File, error) {
	l.domain.driver.Lock()
	defer l.domain.driver.Unlock()
	if l.closed {
		return nil, errListenerClosed
	}
	return l.domain.env.Engine.File(l.acceptor.Socket)
}

// NextRequest waits for a client's request, which the caller must accept or reject.
func (l *Listener) NextRequest(ctx context.Context) (*Request, error) {
	if l.eq != nil {
		return nil, invalid("this listener's requests go to its EQ")
	}
	wait := progress.NewContext(ctx)
	l.domain.driver.Lock()
	defer l.domain.driver.Unlock()
	if err := l.domain.awaitPatiently(wait, &l.arrival, func() bool { return len(l.requests) > 0 || l.closed }); err != nil {
		return nil, err
	}
	if l.closed {
		return nil, cmp.Or(l.domain.failure, errListenerClosed)
	}
	r := l.requests[0]
	l.requests[0], l.requests = nil, l.requests[1:]
	return r, nil
}

// Accept waits for a client and accepts it, on the listener's domain. It passes
// over clients that go away, or that config cannot serve.
func (l *Listener) Accept(ctx context.Context, config EndpointConfig) (*Endpoint, error) {
	for {
		r, err := l.NextRequest(ctx)
		if err != nil {
			return nil, err
		}
		e, err := r.Accept(ctx, l.domain, config)
		if err == nil {
			return e, nil
		}
		_ = r.Reject(nil) // it fails if the request got as far as an answer
		if !slices.ContainsFunc(clientFaults, func(fault error) bool { return errors.Is(err, fault) }) {
			return nil, err
		}
	}
}

var clientFaults = []error{op.ErrReset, op.ErrTimedOut, op.ErrNotOffered, op.ErrProtocol, op.ErrShutdown, op.ErrUnreachable, op.ErrTLS, errStockClient}

// Close frees the port, drops the requests that are unanswered, and removes the
// listener's unread events. Accepted endpoints go on, but can open no more lanes or rails
// through it. A second Close does nothing.
func (l *Listener) Close() error {
	l.domain.closeMember(l)
	return nil
}

func (l *Listener) close() {
	if l.closed {
		return
	}
	delete(l.domain.members, l)
	l.closed, l.requests = true, nil
	l.eq.retract(bySource, l)
	l.acceptor.Close()
	l.arrival.Raise()
}

func (l *Listener) fail(error) { l.close() }

// acceptHandler is a Listener as its acceptor sees it.
type acceptHandler Listener

func (l *acceptHandler) Requested(pending *conn.Request) {
	r := &Request{listener: (*Listener)(l), pending: pending}
	if l.eq != nil {
		l.eq.add(Event{Kind: EventRequest, Listener: r.listener, Request: r, Data: r.Data()})
		return
	}
	l.requests = append(l.requests, r)
	l.arrival.Raise()
}

func (l *acceptHandler) Lapsed(pending *conn.Request) {
	l.requests = slices.DeleteFunc(l.requests, func(r *Request) bool { return r.pending == pending })
	l.eq.retract(bySubject, pending)
}

func (l *acceptHandler) AcceptFailed(err error) {
	l.domain.log.AcceptFailed(err)
	l.eq.retract(bySubject, (*Listener)(l))
	l.eq.add(Event{Kind: EventListenError, Listener: (*Listener)(l), Err: err})
}
