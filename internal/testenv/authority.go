package testenv

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"math/big"
	"net"
	"time"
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
