package fabric

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"reflect"

	"github.com/ringfab/ringfab/cm"
	"github.com/ringfab/ringfab/internal/conn"
	"github.com/ringfab/ringfab/internal/engine"
	"github.com/ringfab/ringfab/internal/life"
	"github.com/ringfab/ringfab/internal/progress"
	"github.com/ringfab/ringfab/internal/stream"
	"github.com/ringfab/ringfab/internal/wire"
	"github.com/ringfab/ringfab/op"
)

var errStockClient = errors.New("the client is libfabric")

// Request is a client that waits to be accepted or rejected. If it has gone or
// expired meanwhile, either answer fails and nothing is left to clean up. An
// answer that fails with [op.ErrInvalid] for its configuration may be given again.
type Request struct {
	listener *Listener
	pending  *conn.Request
}

// PeerAddr returns the client's address.
func (r *Request) PeerAddr() netip.AddrPort { return r.pending.Remote }

// Route returns the interface and the address that the client reached.
func (r *Request) Route() (Route, error) { return routeOf(r.pending.Local) }

// Data returns a copy of the client's private data.
func (r *Request) Data() []byte { return bytes.Clone(r.pending.Control.Data) }

// Caps returns the capabilities that both the client and the listener offer.
func (r *Request) Caps() cm.Caps {
	return cm.Caps(r.listener.acceptor.Policy.Agree(&r.pending.Control) & life.CapFeatures)
}

// MaxData returns how much private data an answer to this client can carry.
func (r *Request) MaxData() int {
	if r.Caps() == 0 {
		return cm.MaxStockData
	}
	return cm.MaxData
}

// Reject turns the client down. It gets a copy of data in a [cm.RejectedError].
func (r *Request) Reject(data []byte) error {
	d, policy := r.listener.domain, r.listener.acceptor.Policy
	return d.locked(func() error {
		if err := cmp.Or(r.pending.Err, policy.CheckData(&r.pending.Control, data)); err != nil {
			return fmt.Errorf("reject %v: %w", r.PeerAddr(), err)
		}
		r.pending.Reject(policy.Nack(&r.pending.Control, wire.Rejected, data))
		d.env.Mux.Flush()
		return nil
	})
}

// Accept makes the connection, on any domain; nil stands for the listener's. It
// waits only if the client must confirm.
func (r *Request) Accept(ctx context.Context, on *Domain, config EndpointConfig) (*Endpoint, error) {
	wait := progress.NewContext(ctx)
	return r.accept(on, config, func(e *Endpoint) error { return e.awaitHandshake(wait) })
}

// PostAccept is Accept that never waits. The configuration's EQ gets an
// [EventConnected] or an [EventFailed]; either way, Close the endpoint in the end.
func (r *Request) PostAccept(on *Domain, config EndpointConfig) (*Endpoint, error) {
	return r.accept(on, config, nil)
}

// accept never holds both domains' locks, so two domains can accept for each other.
func (r *Request) accept(on *Domain, config EndpointConfig, wait func(*Endpoint) error) (*Endpoint, error) {
	on = cmp.Or(on, r.listener.domain)
	hook := config.Conn.Control // the listener's has had its turn, with the listening socket
	if reflect.ValueOf(config.Conn).IsZero() {
		config.Conn = r.listener.options
	}
	config.Conn.Withhold |= r.listener.options.Withhold
	var e *Endpoint
	var taken stream.Detached
	data, err := config.privateData(r.Route)
	if len(config.Rails) > 0 {
		err = invalid("Rails are for the end that dials, and serve both")
	}
	if own := config.Conn.TLS; own != nil && own != r.listener.options.TLS {
		err = invalid("TLS comes before the request, so it belongs in the ListenConfig")
	}
	config.Conn.TLS = nil // an accepted endpoint dials nothing
	if err == nil {
		err = on.locked(func() (err error) {
			e, err = on.newEndpoint(&config, wait == nil)
			return err
		})
	}
	if err == nil && hook != nil {
		err = r.control(hook)
	}
	if err == nil {
		taken, err = r.take(e.core.Policy, data)
	}
	if err == nil {
		err = e.adopt(r.pending, taken, data, wait)
	}
	if err != nil {
		return nil, fmt.Errorf("accept %v: %w", r.PeerAddr(), err)
	}
	return e, nil
}

// control runs the program's hook, while the request can still get another answer.
func (r *Request) control(hook engine.Hook) error {
	var socket *os.File
	err := r.listener.domain.locked(func() (err error) {
		if err = r.pending.Err; err == nil {
			socket, err = r.pending.File()
		}
		return err
	})
	if err != nil {
		return err
	}
	return hook.Run(socket, r.PeerAddr())
}

// take returns the client's connection, if policy can serve it.
func (r *Request) take(policy life.Policy, data []byte) (taken stream.Detached, err error) {
	d, control := r.listener.domain, &r.pending.Control
	err = d.locked(func() error {
		r.pending.Recheck()
		if err := cmp.Or(r.pending.Err, policy.CheckData(nil, data)); err != nil {
			return err
		}
		if err := policy.CheckData(control, data); err != nil {
			return fmt.Errorf("%w: %w", errStockClient, err)
		}
		if nack := policy.Screen(control); nack != nil {
			r.pending.Reject(nack)
			d.env.Mux.Flush()
			return fmt.Errorf("%w: the client has %v", op.ErrNotOffered, r.Caps())
		}
		taken = r.pending.Take()
		return nil
	})
	return taken, err
}

func (e *Endpoint) adopt(pending *conn.Request, taken stream.Detached, data []byte, wait func(*Endpoint) error) error {
	d := e.domain
	d.driver.Lock()
	defer d.driver.Unlock()
	if err := cmp.Or(e.core.Rx.Err(), d.ended()); err != nil {
		d.env.Mux.Discard(taken)
		return err
	}
	if err := e.core.Conn.Accept(pending, taken, data); err != nil {
		return err
	}
	e.enlist(e)
	if d.manual || !d.driver.Attended() { // or else the next pass sends many answers at once
		d.env.Mux.Flush()
	}
	if wait == nil {
		return nil
	}
	return wait(e)
}
