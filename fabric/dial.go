package fabric

import (
	"context"
	"fmt"
	"net/netip"
	"slices"

	"github.com/ringfab/ringfab/internal/netif"
	"github.com/ringfab/ringfab/internal/progress"
)

var errNoPeerAddr = invalid("an address and a port are needed")

// Dial connects to "host:port", and returns once the server has accepted. If a name
// has several addresses, it goes on to the next when one fails or has been silent for
// 300 ms, and sends its request to the first that TCP reaches. If it reaches none,
// [op.ErrNoListener] from any of them is the error.
func (d *Domain) Dial(ctx context.Context, addr string, config EndpointConfig) (*Endpoint, error) {
	peers, err := netif.Resolve(ctx, addr)
	if err != nil {
		return nil, fmt.Errorf("dial: %w", err)
	}
	if source := config.Source; source.IsValid() && len(peers) > 1 {
		peers = slices.DeleteFunc(peers, func(peer netip.AddrPort) bool { return peer.Addr().Is4() != source.Addr().Unmap().Is4() })
	}
	config.Conn.TLS = nameServer(config.Conn.TLS, addr)
	var e *Endpoint
	switch wait := progress.NewContext(ctx); {
	case len(peers) == 0:
		err = invalid("no address of the source's IP version")
	case peers[0].Port() == 0:
		err = errNoPeerAddr
	case len(peers) == 1:
		e, err = d.dial(peers[0], config, func(e *Endpoint) error { return e.awaitHandshake(wait) })
	default:
		e, err = d.dialAny(wait, netif.Interleave(peers), config)
	}
	if err != nil {
		return nil, fmt.Errorf("dial %s: %w", addr, err)
	}
	return e, nil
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

// dial reports to the EQ, unless it has a way to wait.
func (d *Domain) dial(peer netip.AddrPort, config EndpointConfig, wait func(*Endpoint) error) (e *Endpoint, err error) {
	peer = netip.AddrPortFrom(peer.Addr().Unmap(), peer.Port())
	if !peer.IsValid() || peer.Port() == 0 {
		return nil, errNoPeerAddr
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
		if wait != nil || !d.manual {
			d.dialed()
		}
		if wait != nil {
			return wait(e)
		}
		d.driver.HandOver()
		return nil
	})
	return e, err
}

func (d *Domain) dialed() {
	if d.env.Mux.Dialed() {
		d.driver.NotePass()
	}
}

func (c *EndpointConfig) checkData() error {
	if c.Data != nil && c.DataFor != nil {
		return invalid("both Data and DataFor are set")
	}
	return nil
}

// privateData may call the program, so it must not have the lock.
func (c *EndpointConfig) privateData(route func() (Route, error)) ([]byte, error) {
	if err := c.checkData(); err != nil || c.DataFor == nil {
		return c.Data, err
	}
	r, err := route()
	if err != nil {
		return nil, err
	}
	return c.DataFor(r)
}
