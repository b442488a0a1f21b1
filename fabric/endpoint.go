package fabric

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"

	"github.com/ringfab/ringfab/cm"
	"github.com/ringfab/ringfab/internal/conn"
	"github.com/ringfab/ringfab/internal/life"
	"github.com/ringfab/ringfab/internal/progress"
	"github.com/ringfab/ringfab/internal/xfer"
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
}

// Endpoint is one end of a connection.
type Endpoint struct {
	port
	out outbox
	eq  *EQ

	posted    bool // its handshake reports to the EQ
	connected bool
	lingering bool  // its byte stream has closed, and it is shutting down
	cause     error // why it ended
	changed   progress.Signal

	ctx       context.Context // made on demand
	cancelCtx context.CancelCauseFunc
}

// newEndpoint needs the domain's lock.
func (d *Domain) newEndpoint(config *EndpointConfig, posted bool) (*Endpoint, error) {
	switch {
	case posted && config.EQ == nil:
		return nil, invalid("PostDial and PostAccept need an EQ in the configuration")
	case config.EQ != nil && config.EQ.domain != d:
		return nil, invalid("an EQ of another domain")
	}
	e := &Endpoint{eq: config.EQ, posted: posted}
	if err := e.init(d, config.Queues, config.Conn); err != nil {
		return nil, err
	}
	e.out, e.outboxFor = e.newOutbox(life.NewPeer(0)), e.onlyOutbox
	e.out.conn = conn.New(&e.setup, e.out.peer, (*endpointOwner)(e))
	if e.shared != nil {
		e.only = e.out.peer
	}
	e.direct = e.checkSource
	return e, nil
}

func (e *Endpoint) onlyOutbox(op.Peer) (*outbox, error) {
	if e.closed {
		return nil, errEndpointClosed
	}
	if e.out.conn.Draining || e.cause != nil {
		return nil, e.out.conn.Machine.Refusal()
	}
	return &e.out, nil
}

func (e *Endpoint) checkSource(o *xfer.Op) error {
	if o.Peer != op.AnyPeer && o.Peer != e.out.peer {
		return op.ErrUnknownPeer
	}
	o.Peer = e.only
	return nil
}

// endpointOwner is an Endpoint as its connection sees it.
type endpointOwner Endpoint

func (e *endpointOwner) Established(c *conn.Conn) {
	e.connected = true
	e.changed.Raise()
	e.domain.log.established(c)
	if e.posted {
		e.eq.add(Event{Kind: EventConnected, Endpoint: (*Endpoint)(e), Data: bytes.Clone(c.PeerData)})
	}
}

func (e *endpointOwner) Ended(c *conn.Conn, cause error) {
	e.cause, e.refusal = cause, cause
	e.inbox.queue.Fail(func(o *xfer.Op) bool { return e.owns(o) || o.Peer == e.out.peer }, cause)
	e.resign((*Endpoint)(e))
	e.wakeSenders()
	e.changed.Raise()
	e.domain.log.ended(c, cause)
	if e.cancelCtx != nil {
		e.cancelCtx(cause)
	}
	event := Event{Kind: EventShutdown, Endpoint: (*Endpoint)(e), Err: cause}
	if !e.connected {
		event.Kind, event.Data = EventFailed, bytes.Clone(c.PeerData)
	}
	if e.connected || e.posted {
		e.eq.add(event)
	}
}

// awaitHandshake ends a blocking Dial or Accept. It needs the lock.
func (e *Endpoint) awaitHandshake(ctx context.Context) error {
	err := e.domain.driver.Await(ctx, &e.changed, true, func() bool { return e.connected || e.cause != nil })
	if e.connected {
		return nil
	}
	err = cmp.Or(err, e.cause)
	e.close()
	return err
}

// inspect reads the connection under the lock.
func inspect[T any](e *Endpoint, read func(c *conn.Conn) T) T {
	e.domain.driver.Lock()
	defer e.domain.driver.Unlock()
	return read(e.out.conn)
}

// LocalAddr returns this end's address, which is zero until TCP has connected.
func (e *Endpoint) LocalAddr() netip.AddrPort {
	return inspect(e, func(c *conn.Conn) netip.AddrPort { return c.Local })
}

// PeerAddr returns the other end's address.
func (e *Endpoint) PeerAddr() netip.AddrPort { return e.out.conn.Remote }

// PeerData returns a copy of the private data that the peer sent.
func (e *Endpoint) PeerData() []byte {
	return inspect(e, func(c *conn.Conn) []byte { return bytes.Clone(c.PeerData) })
}

// Caps returns the capabilities that both ends have, once they are connected.
func (e *Endpoint) Caps() cm.Caps {
	return inspect(e, func(c *conn.Conn) cm.Caps { return cm.Caps(c.Link.Features) })
}

// Peer returns the value by which completions name this endpoint's peer.
func (e *Endpoint) Peer() op.Peer { return e.out.peer }

// Context returns a context that ends with the connection. [context.Cause] says why.
func (e *Endpoint) Context() context.Context {
	e.domain.driver.Lock()
	defer e.domain.driver.Unlock()
	if e.ctx == nil {
		e.ctx, e.cancelCtx = context.WithCancelCause(context.Background())
		if e.cause != nil {
			e.cancelCtx(e.cause)
		}
	}
	return e.ctx
}

// Confirm tells a server with [cm.Options.AwaitConfirm] that this client, which
// has [cm.Options.ManualConfirm], is ready. Otherwise it does nothing.
func (e *Endpoint) Confirm() error {
	return e.domain.locked(func() error {
		defer e.domain.env.Mux.Flush()
		return e.out.conn.Machine.Confirm()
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
	if e.closed {
		return errEndpointClosed
	}
	e.out.conn.Shutdown()
	e.domain.env.Mux.Flush()
	return nil
}

// Shutdown is PostShutdown that waits for the end, and returns nil if that was
// orderly. If ctx ends first, it aborts. Like Flush, it reports a refused Local
// write that had no CQ to go to. Messages that arrived before the end can be
// received until Close. Keep receiving meanwhile if the peer may have more to
// send than the backlog holds.
func (e *Endpoint) Shutdown(ctx context.Context) error {
	return e.domain.locked(func() error {
		if err := e.beginShutdown(); err != nil {
			return err
		}
		if err := e.domain.driver.Await(ctx, &e.changed, true, func() bool { return e.cause != nil }); err != nil {
			e.out.conn.Abort(fmt.Errorf("shutdown cut short: %w", err))
		}
		e.domain.awaitStranded(e.owns)
		if errors.Is(e.cause, op.ErrShutdown) {
			return e.out.conn.Link.Refused
		}
		return e.cause
	})
}

// Close aborts the connection. Pending operations complete with
// [op.ErrCanceled], and the endpoint's unread events are removed. Bytes still on
// their way may be lost: Shutdown first to have them arrive. A second Close does
// nothing.
//
// If the kernel holds a buffer for a zero-copy send, Close waits until its packets
// have left this host's queues. Nothing else in the domain waits with it.
func (e *Endpoint) Close() error {
	e.domain.closeMember(e)
	return nil
}

func (e *Endpoint) close() {
	if e.closed {
		return
	}
	e.out.conn.Abort(errEndpointClosed)
	e.closeInbox()
	e.eq.retract(func(event Event) bool { return event.Endpoint == e })
}

func (e *Endpoint) fail(cause error) { e.out.conn.Abort(cause) }

func (e *Endpoint) gauge(s *Stats) {
	e.gaugeInbox(s)
	s.SendsPending += e.out.account.Pending
	if e.connected && e.cause == nil {
		s.Connections++
	}
}
