package testenv

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"math/big"
	"net"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/ringfab/ringfab/internal/life"
)

// Authority issues certificates. Their keys are Ed25519, so a handshake's length never varies.
type Authority struct {
	Pool *x509.CertPool // has just its own certificate
	own  tls.Certificate
}

// NewAuthority returns one with a new key.
func NewAuthority() *Authority {
	a := &Authority{Pool: x509.NewCertPool()}
	a.own = a.Issue("authority", func(c *x509.Certificate) {
		c.IsCA, c.BasicConstraintsValid, c.KeyUsage = true, true, x509.KeyUsageCertSign
	})
	a.Pool.AddCert(a.own.Leaf)
	return a
}

// Issue returns a certificate with a new key, for a server and a client on loopback.
func (a *Authority) Issue(name string, adjustments ...func(*x509.Certificate)) tls.Certificate {
	template := &x509.Certificate{
		SerialNumber: big.NewInt(1), Subject: pkix.Name{CommonName: name},
		NotBefore: time.Now().Add(-time.Hour), NotAfter: time.Now().Add(24 * time.Hour),
		DNSNames: []string{"localhost"}, IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1), net.IPv6loopback},
		KeyUsage: x509.KeyUsageDigitalSignature, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth},
	}
	for _, adjust := range adjustments {
		adjust(template)
	}
	public, private, _ := ed25519.GenerateKey(nil) // it never fails
	issuer := a.own
	if issuer.Leaf == nil {
		issuer = tls.Certificate{Leaf: template, PrivateKey: private}
	}
	der, err := x509.CreateCertificate(rand.Reader, template, issuer.Leaf, public, issuer.PrivateKey)
	if err != nil {
		panic(err)
	}
	leaf, err := x509.ParseCertificate(der)
	if err != nil {
		panic(err)
	}
	return tls.Certificate{Certificate: [][]byte{der}, PrivateKey: private, Leaf: leaf}
}

// Config returns a configuration for mutual TLS, with a new certificate.
func (a *Authority) Config(name string, adjustments ...func(*x509.Certificate)) *tls.Config {
	return &tls.Config{
		Certificates: []tls.Certificate{a.Issue(name, adjustments...)},
		RootCAs:      a.Pool, ClientCAs: a.Pool, ClientAuth: tls.RequireAndVerifyClientCert,
	}
}

// WriteFiles issues a certificate, and returns the paths of its PEM file, its key's and the authority's.
func (a *Authority) WriteFiles(t testing.TB, name string, adjustments ...func(*x509.Certificate)) (cert, key, authority string) {
	t.Helper()
	write := func(kind string, der []byte) string {
		path := filepath.Join(t.TempDir(), "file.pem")
		if err := os.WriteFile(path, pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der}), 0o600); err != nil {
			t.Fatal(err)
		}
		return path
	}
	issued := a.Issue(name, adjustments...)
	private, err := x509.MarshalPKCS8PrivateKey(issued.PrivateKey)
	if err != nil {
		t.Fatal(err)
	}
	return write("CERTIFICATE", issued.Leaf.Raw), write("PRIVATE KEY", private), write("CERTIFICATE", a.own.Leaf.Raw)
}

// Credential issues a certificate, and returns it as a handshake that has verified it would.
func (a *Authority) Credential(name string, adjustments ...func(*x509.Certificate)) *life.Credential {
	chain := []*x509.Certificate{a.Issue(name, adjustments...).Leaf, a.own.Leaf}
	return life.NewCredential(tls.ConnectionState{PeerCertificates: chain[:1], VerifiedChains: [][]*x509.Certificate{chain}})
}
