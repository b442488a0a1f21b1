package life

import (
	"crypto/sha256"
	"crypto/tls"
	"fmt"

	"github.com/ringfab/ringfab/op"
)

var (
	// ErrCut is how a TLS stream ends without the peer's word for it, which is never orderly.
	ErrCut = fmt.Errorf("%w: the peer has gone without a shutdown, or its TLS stream was cut", op.ErrReset)
	// ErrNoHello is how libfabric and release 9e01acb answer a ClientHello.
	ErrNoHello = fmt.Errorf("%w: the server hung up on the TLS handshake: it has closed, or does not use TLS", op.ErrReset)
)

// Digest stands for a key, or for some names.
type Digest [sha256.Size]byte

// Credential is what a peer has proved in a TLS handshake. It never changes. Nil stands for a plain connection.
type Credential struct {
	State tls.ConnectionState
	Key   Digest // zero without a certificate
	names Digest // with their authority's key; zero unless crypto/tls has verified them
}

// NewCredential takes the state of a handshake that has succeeded.
func NewCredential(state tls.ConnectionState) *Credential {
	c := &Credential{State: state}
	if len(state.PeerCertificates) == 0 {
		return c
	}
	leaf := state.PeerCertificates[0]
	c.Key = sha256.Sum256(leaf.RawSubjectPublicKeyInfo)
	named := len(leaf.Subject.Names)+len(leaf.DNSNames)+len(leaf.IPAddresses)+len(leaf.URIs)+len(leaf.EmailAddresses) > 0
	if named && len(state.VerifiedChains) > 0 {
		chain := state.VerifiedChains[0]
		c.names = sha256.Sum256(fmt.Appendf(nil, "%x %q %q %q %q %q", chain[len(chain)-1].RawSubjectPublicKeyInfo,
			leaf.Subject.String(), leaf.DNSNames, leaf.IPAddresses, leaf.URIs, leaf.EmailAddresses))
	}
	return c
}

// Anonymous reports whether the peer has shown no certificate.
func (c *Credential) Anonymous() bool { return c.Key == Digest{} }

// Same reports whether both are one identity: they have one key, or one authority has given them
// the same names, as it does when it renews a certificate.
func (c *Credential) Same(other *Credential) bool {
	if c == nil || other == nil {
		return c == other
	}
	return c.Key == other.Key || (c.names == other.names && c.names != Digest{})
}

// ConnectionState returns a copy for the program, or nil.
func (c *Credential) ConnectionState() *tls.ConnectionState {
	if c == nil {
		return nil
	}
	return new(c.State)
}
