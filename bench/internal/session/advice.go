package session

import (
	"crypto/x509"
	"errors"
	"fmt"
	"net"

	"github.com/ringfab/ringfab/op"
)

// adviseOnTLS adds the remedy, in ringbench's flags, to a failure to reach the server.
func (c *client) adviseOnTLS(err error) error {
	var advice string
	switch {
	case c.tls == nil && errors.Is(err, op.ErrTLS):
		advice = "give --cert, --key and --ca"
	case errors.As(err, new(x509.HostnameError)):
		advice = "--server-name says which name to expect"
	case errors.As(err, new(x509.UnknownAuthorityError)):
		advice = "--ca must hold the authority of the server's certificate"
	case errors.Is(err, op.ErrTLS) && isAlert(err):
		advice = "the server does not accept this --cert, and its log says why"
	default:
		return err
	}
	return fmt.Errorf("%w; %s", err, advice)
}

// isAlert reports whether the peer has sent a TLS alert, for which crypto/tls exports no type.
func isAlert(err error) bool {
	alert, ok := errors.AsType[*net.OpError](err)
	return ok && alert.Op == "remote error"
}
