package fabric

import (
	"crypto/tls"
	"net"
	"strings"

	"github.com/ringfab/ringfab/cm"
	"github.com/ringfab/ringfab/internal/conn"
	"github.com/ringfab/ringfab/internal/record"
	"github.com/ringfab/ringfab/op"
)

// TLS returns the state of the client's TLS handshake, with its certificates, or nil if the
// listener has no TLS. As in net/http, what it refers to must not be changed.
func (r *Request) TLS() *tls.ConnectionState { return r.pending.Credential.ConnectionState() }

// TLS is [Request.TLS] for the peer. It is nil until the server has answered, and outlasts the connection.
func (e *Endpoint) TLS() *tls.ConnectionState {
	return inspect(e, (*conn.Conn).Credential).ConnectionState()
}

func (e *Endpoint) tlsOf(op.Peer) *tls.ConnectionState { return e.TLS() }

func (r *RDM) tlsOf(peer op.Peer) *tls.ConnectionState {
	r.domain.driver.Lock()
	defer r.domain.driver.Unlock()
	if e := r.core.Roster.Lookup(peer); e != nil {
		return e.Credential().ConnectionState()
	}
	return nil
}

// nameServer returns a configuration that expects the host of "host:port", unless it names a server.
func nameServer(config *tls.Config, addr string) *tls.Config {
	if host, _, _ := net.SplitHostPort(addr); config != nil && config.ServerName == "" {
		config = config.Clone()
		config.ServerName, _, _ = strings.Cut(host, "%")
	}
	return config
}

// prepareRDMTLS prepares an RDM's configuration, which may be nil, for clients.
func prepareRDMTLS(config *record.Config, options *cm.Options) error {
	switch {
	case config == nil:
		return nil
	case !config.RequireClientCerts():
		return invalid("an RDM knows its peers by their certificates, so its TLS needs a ClientAuth, such as tls.RequireAndVerifyClientCert")
	case options.Withhold&cm.Extended != 0:
		return invalid("an RDM with TLS cannot withhold the extensions")
	}
	return config.Listen(defaultListenLimits.Handshakes)
}
