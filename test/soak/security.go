package main

import (
	"crypto/ed25519"
	"crypto/tls"
	"crypto/x509"
	"time"

	"github.com/ringfab/ringfab/cm"
	"github.com/ringfab/ringfab/internal/testenv"
)

// mode says whether a connection has TLS. Every worker offers each service in both.
type mode int

const (
	plain mode = iota
	secure
	modes
)

// identity is shared by all workers, since an RDM refuses a successor that has another.
type identity struct {
	Certificate []byte
	Key         ed25519.PrivateKey
}

func newIdentity(duration time.Duration) identity {
	issued := testenv.NewAuthority().Issue("soak", func(c *x509.Certificate) { c.NotAfter = c.NotAfter.Add(duration) })
	return identity{issued.Leaf.Raw, issued.PrivateKey.(ed25519.PrivateKey)}
}

// options returns those for mutual TLS, in which the certificate is its own root.
func (i identity) options() (cm.Options, error) {
	leaf, err := x509.ParseCertificate(i.Certificate)
	if err != nil {
		return cm.Options{}, err
	}
	roots := x509.NewCertPool()
	roots.AddCert(leaf)
	own := tls.Certificate{Certificate: [][]byte{i.Certificate}, PrivateKey: i.Key}
	return cm.Options{TLS: &tls.Config{
		Certificates: []tls.Certificate{own},
		RootCAs:      roots, ClientCAs: roots, ClientAuth: tls.RequireAndVerifyClientCert,
		// By default a client shows only a certificate whose issuer the server names.
		GetClientCertificate: func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return &own, nil },
	}}, nil
}
