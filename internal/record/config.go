// Package record puts TLS between a stream and its socket. A Session drives crypto/tls from
// memory, and a Layer is an engine whose sockets can have one. All cryptography is crypto/tls's.
package record

import (
	"cmp"
	"crypto/tls"
	"fmt"
	"net/netip"

	"github.com/ringfab/ringfab/internal/life"
	"github.com/ringfab/ringfab/op"
)

// Config is a program's TLS configuration, checked.
type Config struct {
	tls *tls.Config
	// serving has a place for each client whose handshake is at work. A callback that never
	// returns keeps its place, although its connection has long ended.
	serving chan struct{}
}

// NewConfig returns nil for nil.
func NewConfig(config *tls.Config) (*Config, error) {
	if config == nil {
		return nil, nil
	}
	if config.MaxVersion != 0 && config.MaxVersion < tls.VersionTLS13 {
		return nil, fmt.Errorf("%w: TLS.MaxVersion is %s, but TLS 1.3 is needed", op.ErrInvalid, tls.VersionName(config.MaxVersion))
	}
	c := &Config{tls: adapt(config)}
	if choose := config.GetConfigForClient; choose != nil {
		c.tls.GetConfigForClient = func(hello *tls.ClientHelloInfo) (*tls.Config, error) {
			chosen, err := choose(hello)
			return adapt(chosen), err
		}
	}
	return c, nil
}

// adapt returns a copy that allows only TLS 1.3, and fills its records.
func adapt(config *tls.Config) *tls.Config {
	if config = config.Clone(); config != nil {
		config.MinVersion, config.DynamicRecordSizingDisabled = max(config.MinVersion, tls.VersionTLS13), true
	}
	return config
}

// Listen prepares c for so many clients at once.
func (c *Config) Listen(handshakes int) error {
	if len(c.tls.Certificates) == 0 && c.tls.GetCertificate == nil && c.tls.GetConfigForClient == nil {
		return fmt.Errorf("%w: to listen, TLS needs Certificates, GetCertificate or GetConfigForClient", op.ErrInvalid)
	}
	c.serving = make(chan struct{}, handshakes)
	return nil
}

// RequireClientCerts makes them a must where they are optional. It reports false if none is asked for.
func (c *Config) RequireClientCerts() bool {
	switch c.tls.ClientAuth {
	case tls.NoClientCert:
		return c.tls.GetConfigForClient != nil
	case tls.RequestClientCert:
		c.tls.ClientAuth = tls.RequireAnyClientCert
	case tls.VerifyClientCertIfGiven:
		c.tls.ClientAuth = tls.RequireAndVerifyClientCert
	}
	return true
}

func (c *Config) nameOf(server netip.Addr) string {
	return cmp.Or(c.tls.ServerName, server.WithZone("").String())
}

// Vouches reports whether a client's certificate has the name that a dial to an address would ask for.
func (c *Config) Vouches(client *life.Credential, addr netip.Addr) bool {
	chains := client.State.VerifiedChains
	return c.tls.InsecureSkipVerify || (len(chains) > 0 && chains[0][0].VerifyHostname(c.nameOf(addr)) == nil)
}

// Server returns a session for a client that has connected.
func (c *Config) Server(local, remote netip.AddrPort) *Session {
	s := newSession(local, remote)
	s.conn, s.handshake.places = tls.Server(&s.pipe, c.tls), c.serving
	return s
}

// Client returns a session for a connection to a server, which is the one that is named after an
// address. If that is known already, it must show the same identity.
func (c *Config) Client(local, remote netip.AddrPort, namedAfter netip.Addr, known *life.Credential) *Session {
	s, config := newSession(local, remote), c.tls.Clone()
	config.ServerName = c.nameOf(namedAfter)
	s.conn, s.handshake.client, s.handshake.known = tls.Client(&s.pipe, config), config, known
	return s
}
