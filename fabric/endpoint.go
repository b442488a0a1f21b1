package fabric

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"net/netip"

	"github.com/ringfab/ringfab/cm"
	"github.com/ringfab/ringfab/internal/conn"
	"github.com/ringfab/ringfab/internal/endpoint"
	"github.com/ringfab/ringfab/internal/life"
	"github.com/ringfab/ringfab/internal/progress"
	"github.com/ringfab/ringfab/op"
)

// EndpointConfig configures an [Endpoint]. The zero value serves blocking calls.
type EndpointConfig struct {
	_ struct{}

	Queues
	// EQ takes the endpoint's events.
	EQ *EQ
	// Conn governs the connection. When accepting, the zero value stands for the
	// listener's.
	Conn cm.Options

	// Data is private data for the peer, at most [cm.MaxData] bytes, or
	// [cm.MaxStockData] if that is libfabric. It is copied.
	Data []byte
	// DataFor, if set, makes Data once this host's end of the path is known. It
	// runs on the goroutine that dials or accepts, and its result is copied.
	DataFor func(Route) ([]byte, error)
	// Source is the address to dial from. Its port may be 0.
	Source netip.AddrPort
	// Rails, at most [MaxRails], are the paths across which a dialled connection stripes
	// its large transfers, in both directions. The slice is copied.
	Rails []Rail
}

// Endpoint is one end of a connection.
type Endpoint struct {
	receiver
	core endpoint.Connected
	eq   *EQ

	posted    bool // its handshake reports to the EQ
	lingering bool // its byte stream has closed, and it is shutting down

	lifetime *lifetime // made on demand
}

// lifetime is a context that ends with a connection.
type lifetime struct {
	ctx context.Context
	end context.CancelCauseFunc
}

// newEndpoint needs the domain's lock.
func (d *Domain) newEndpoint(config *EndpointConfig, posted bool) (*Endpoint, error) {
	switch {
	case posted && config.EQ == nil:
		return nil, invalid("PostDial and PostAccept need an EQ in the configuration")
	case config.EQ.foreignTo(d):
		return nil, invalid("an EQ of another domain")
	}
	rails, err := checkRails(config.Rails)
	if err != nil {
		return nil, err
	}
	checked, err := d.configure(config.Queues, config.Conn)
	if err != nil {
		return nil, err
	}
	e := &Endpoint{eq: config.EQ, posted: posted}
	if e.core.Init(checked, (*endpointObserver)(e)); len(rails) > 0 {
		e.core.Conn.SetRails(rails, netip.AddrPort{})
	}
	e.receiver = receiver{d, &e.core.Base}
	return e, nil
}

// endpointObserver tells the program of the turns in an Endpoint's life.
type endpointObserver Endpoint

func (o *endpointObserver) Established() {
	e, c := (*Endpoint)(o), o.core.Conn
	if e.posted {
		e.eq.add(Event{Kind: EventConnected, Endpoint: e, Data: bytes.Clone(c.PeerData)})
	}
}

func (o *endpointObserver) Ended() {
	e, c, cause := (*Endpoint)(o), o.core.Conn, o.core.Cause()
	e.resign(e)
	if e.lifetime != nil {
		e.lifetime.end(cause)
	}
	if e.core.State() == endpoint.Ended {
		e.eq.add(Event{Kind: EventShutdown, Endpoint: e, Err: cause})
	} else if e.posted {
		e.eq.add(Event{Kind: EventFailed, Endpoint: e, Err: cause, Data: bytes.Clone(c.PeerData)})
	}
}

// awaitHandshake ends a blocking Dial or Accept. It needs the lock.
func (e *Endpoint) awaitHandshake(ctx progress.Context) error {
	connected := func() bool {
		state := e.core.State()
		return state == endpoint.Open || state == endpoint.ShuttingDown || state == endpoint.Ended
	}
	err := e.domain.await(ctx, &e.core.Changed, func() bool { return connected() || e.core.Cause() != nil })
	if connected() {
		return nil
	}
	err = cmp.Or(err, e.core.Cause())
	e.close()
	return err
}

// inspect reads the connection under the lock.
func inspect[T any](e *Endpoint, read func(c *conn.Conn) T) T {
	e.domain.driver.Lock()
	defer e.domain.driver.Unlock()
	return read(e.core.Conn)
}

// LocalAddr returns this end's address, which is zero until TCP has connected.
func (e *Endpoint) LocalAddr() netip.AddrPort {
	return inspect(e, func(c *conn.Conn) netip.AddrPort { return c.Local })
}

// PeerAddr returns the other end's address.
func (e *Endpoint) PeerAddr() netip.AddrPort { return e.core.Conn.Remote }

// PeerData returns a copy of the private data that the peer sent.
func (e *Endpoint) PeerData() []byte {
	return inspect(e, func(c *conn.Conn) []byte { return bytes.Clone(c.PeerData) })
}

// Caps returns the capabilities that both ends have, once they are connected.
func (e *Endpoint) Caps() cm.Caps {
	return inspect(e, func(c *conn.Conn) cm.Caps { return cm.Caps(c.Link.Features & life.CapFeatures) })
}

// Peer returns the value by which completions name this endpoint's peer.
func (e *Endpoint) Peer() op.Peer { return e.core.Peer() }

// Context returns a context that ends with the connection. [context.Cause] says why.
func (e *Endpoint) Context() context.Context {
	e.domain.driver.Lock()
	defer e.domain.driver.Unlock()
	if e.lifetime == nil {
		e.lifetime = new(lifetime)
		e.lifetime.ctx, e.lifetime.end = context.WithCancelCause(context.Background())
		if cause := e.core.Cause(); cause != nil {
			e.lifetime.end(cause)
		}
	}
	return e.lifetime.ctx
}

func (e *Endpoint) contextOf(op.Peer) context.Context { return e.Context() }

func (e *Endpoint) checkPeer(op.Peer) error { return nil }

// Confirm tells a server with [cm.Options.AwaitConfirm] that this client, which
// has [cm.Options.ManualConfirm], is ready. Otherwise it does nothing.
func (e *Endpoint) Confirm() error {
	return e.domain.locked(func() error {
		defer e.domain.env.Mux.Flush()
		return e.core.Conn.Machine.Confirm()
	})
}

// Drain tells the peer to send no more, and waits until its last message has come. Keep
// receiving meanwhile. Receives then take the messages that are held, and end with
// [op.ErrDraining]. So a server's loop stops by itself, with every request in hand: answer
// them, and then call Shutdown.
//
// The peer's later sends fail at once with [op.ErrDraining], and are safe to repeat elsewhere.
// Our own sends, and RMA in both directions, go on. If ctx ends first, the drain goes on
// too. libfabric and release 9e01acb cannot be told, which gives [op.ErrUnsupported].
func (e *Endpoint) Drain(ctx context.Context) error {
	d, wait := e.domain, progress.NewContext(ctx)
	return d.locked(func() error {
		err := d.await(wait, &e.core.Changed, func() bool { return e.core.State() != endpoint.Connecting })
		if err == nil {
			err = e.core.Drain()
		}
		if err == nil {
			err = d.await(wait, &e.core.Changed, e.core.IsDrained)
		}
		if cause := e.core.Cause(); err == nil && !life.Orderly(cause) {
			return cause
		}
		return err
	})
}

// PostShutdown begins an orderly end, which an [EventShutdown] reports. From now
// on sends are refused. Both sides finish the operations that they have accepted,
// and then the receives that are left complete with [op.ErrShutdown]. It may be
// repeated, and both sides may call it. Before the handshake is over it abandons
// the connection.
func (e *Endpoint) PostShutdown() error {
	return e.domain.locked(e.beginShutdown)
}

func (e *Endpoint) beginShutdown() error {
	if e.core.State() == endpoint.Closed {
		return endpoint.ErrClosed
	}
	e.core.Conn.Machine.Shutdown()
	e.domain.env.Mux.Flush()
	return nil
}

// Shutdown is PostShutdown that waits for the end. It returns nil if that was orderly,
// and every send has arrived. If ctx ends first, it aborts. Like Flush, it reports a
// refused Local write that had no CQ to go to. Messages that arrived before the end can
// be received until Close. Keep receiving meanwhile if the peer may have more to send
// than the backlog holds.
//
// libfabric does not say at its end what it has got. A send that had not reached its
// host by then gives [op.ErrOutcomeUnknown]; to know more, Flush first.
func (e *Endpoint) Shutdown(ctx context.Context) error {
	wait := progress.NewContext(ctx)
	return e.domain.locked(func() error {
		if err := e.beginShutdown(); err != nil {
			return err
		}
		if err := e.domain.driver.Await(wait, &e.core.Changed, true, func() bool { return e.core.Cause() != nil }); err != nil {
			e.core.Conn.Abort(fmt.Errorf("shutdown cut short: %w", err))
		}
		e.domain.awaitStranded(e.core.Owns)
		return e.core.Outcome()
	})
}

// Close aborts the connection. Pending operations complete with
// [op.ErrCanceled], and the endpoint's unread events are removed. Bytes still on
// their way may be lost: Shutdown first to have them arrive. Its messages that a shared
// [RecvQueue] holds can still be received, until another peer needs their room. A second
// Close does nothing.
//
// If the kernel holds a buffer for a zero-copy send, Close waits until its packets
// have left this host's queues. Nothing else in the domain waits with it.
func (e *Endpoint) Close() error {
	e.domain.closeMember(e)
	return nil
}

func (e *Endpoint) close() {
	e.core.Close()
	e.eq.retract(bySubject, e)
}

func (e *Endpoint) fail(cause error) { e.core.Conn.Abort(cause) }
