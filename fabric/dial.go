package fabric

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"

	"github.com/ringfab/ringfab/internal/netif"
	"github.com/ringfab/ringfab/internal/progress"
	"github.com/ringfab/ringfab/op"
)

// Dial connects to "host:port", and returns once the server has accepted. If a
// name has several addresses, it tries each that may reach a listener in turn.
func (d *Domain) Dial(ctx context.Context, addr string, config EndpointConfig) (*Endpoint, error) {
	peers, err := netif.Resolve(ctx, addr)
	if err != nil {
		return nil, fmt.Errorf("dial: %w", err)
	}
	var first error
	wait := progress.NewContext(ctx)
	for _, peer := range peers {
		if source := config.Source; source.IsValid() && len(peers) > 1 && source.Addr().Unmap().Is4() != peer.Addr().Is4() {
			continue
		}
		e, err := d.dial(peer, config, func(e *Endpoint) error { return e.awaitHandshake(wait) })
		if err == nil {
			return e, nil
		}
		if e != nil && !errors.Is(err, op.ErrNoListener) && !errors.Is(err, op.ErrUnreachable) {
			first = err // the host was reached, or the caller has given up
			break
		}
		first = cmp.Or(first, err)
	}
	return nil, fmt.Errorf("dial %s: %w", addr, cmp.Or(first, invalid("no address of the source's IP version")))
}

// PostDial begins to connect, and returns at once. The configuration's EQ gets
// an [EventConnected] or an [EventFailed]; either way, Close the endpoint in the
// end. Operations may be posted meanwhile.
func (d *Domain) PostDial(peer netip.AddrPort, config EndpointConfig) (*Endpoint, error) {
	e, err := d.dial(peer, config, nil)
	if err != nil {
		return nil, fmt.Errorf("dial %v: %w", peer, err)
	}
	return e, nil
}

// dial reports to the EQ, unless it has a way to wait. It returns the endpoint
// with an error from that wait too.
func (d *Domain) dial(peer netip.AddrPort, config EndpointConfig, wait func(*Endpoint) error) (e *Endpoint, err error) {
	peer = netip.AddrPortFrom(peer.Addr().Unmap(), peer.Port())
	if !peer.IsValid() || peer.Port() == 0 {
		return nil, invalid("an address and a port are needed")
	}
	data, err := config.privateData(func() (Route, error) { return routeTo(peer, config.Source) })
	if err != nil {
		return nil, err
	}
	err = d.locked(func() error {
		fresh, err := d.newEndpoint(&config, wait == nil)
		if err == nil {
			err = fresh.core.Policy.CheckData(nil, data)
		}
		if err == nil {
			err = fresh.core.Conn.Dial(peer, config.Source, data)
		}
		if err != nil {
			return err
		}
		e = fresh
		e.enlist(e)
		if wait != nil {
			return wait(e)
		}
		d.driver.HandOver()
		return nil
	})
	return e, err
}

// privateData may call the program, so it must not have the lock.
func (c *EndpointConfig) privateData(route func() (Route, error)) ([]byte, error) {
	if c.DataFor == nil {
		return c.Data, nil
	}
	if c.Data != nil {
		return nil, invalid("both Data and DataFor are set")
	}
	r, err := route()
	if err != nil {
		return nil, err
	}
	return c.DataFor(r)
}
