package netconn

import (
	"bytes"
	"context"
	"net"

	"github.com/ringfab/ringfab/fabric"
)

type listener struct {
	inner  *fabric.Listener
	config fabric.EndpointConfig
}

// NewListener returns a listener that accepts l's clients with config, and makes
// a stream of each with [New]. Closing it closes l, which must have no EQ.
func NewListener(l *fabric.Listener, config fabric.EndpointConfig) net.Listener {
	config.Data = bytes.Clone(config.Data)
	return &listener{inner: l, config: config}
}

func (l *listener) Accept() (net.Conn, error) {
	e, err := l.inner.Accept(context.Background(), l.config)
	if err != nil {
		return nil, &net.OpError{Op: "accept", Net: l.Addr().Network(), Addr: l.Addr(), Err: socketError("accept", err)}
	}
	return New(e), nil
}

func (l *listener) Close() error   { return l.inner.Close() }
func (l *listener) Addr() net.Addr { return net.TCPAddrFromAddrPort(l.inner.Addr()) }
