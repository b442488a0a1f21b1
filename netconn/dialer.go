package netconn

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"

	"github.com/ringfab/ringfab/fabric"
	"github.com/ringfab/ringfab/op"
)

// Dialer makes streams to listeners from [NewListener].
type Dialer struct {
	_ struct{}

	// Domain carries the streams. It must be set.
	Domain *fabric.Domain
	// Config configures each stream's endpoint. The zero value works.
	Config fabric.EndpointConfig
}

// DialContext is [net.Dialer.DialContext], for the networks "tcp", "tcp4" and "tcp6".
// It fits [net/http.Transport.DialContext]. Once it has returned, ctx has no effect
// on the stream. A server that rejects the request counts as one that refuses.
func (d *Dialer) DialContext(ctx context.Context, network, address string) (net.Conn, error) {
	e, err := d.dial(ctx, network, address)
	if err == nil {
		return New(e), nil
	}
	failure := &net.OpError{Op: "dial", Net: network, Err: socketError("connect", err)}
	if peer, err := netip.ParseAddrPort(address); err == nil {
		failure.Addr = net.TCPAddrFromAddrPort(peer)
	}
	// OpError.Timeout does not look through wrapping.
	if dns, ok := errors.AsType[*net.DNSError](err); ok {
		failure.Err = dns
	} else if ctx.Err() != nil && errors.Is(err, context.Cause(ctx)) {
		failure.Err = ctx.Err()
	}
	return nil, failure
}

func (d *Dialer) dial(ctx context.Context, network, address string) (*fabric.Endpoint, error) {
	var anySource netip.Addr // Dial keeps to its source's IP version
	switch network {
	case "tcp":
	case "tcp4":
		anySource = netip.IPv4Unspecified()
	case "tcp6":
		anySource = netip.IPv6Unspecified()
	default:
		return nil, net.UnknownNetworkError(network)
	}
	if d.Domain == nil {
		return nil, fmt.Errorf("%w: the Dialer has no Domain", op.ErrInvalid)
	}
	config := d.Config
	if !config.Source.IsValid() {
		config.Source = netip.AddrPortFrom(anySource, 0)
	}
	return d.Domain.Dial(ctx, address, config)
}
