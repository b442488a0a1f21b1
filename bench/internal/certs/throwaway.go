package certs

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"fmt"
	"time"
)

const throwawayName = "ringbench"

// Throwaway is a self-signed certificate with its key. Both sides of a local run show it, and trust nothing else.
type Throwaway struct {
	Certificate []byte // DER
	Key         ed25519.PrivateKey
}

// NewThrowaway returns one with a new key.
func NewThrowaway() (*Throwaway, error) {
	public, private, err := ed25519.GenerateKey(nil)
	if err != nil {
		return nil, fmt.Errorf("make a key: %w", err)
	}
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: throwawayName}, DNSNames: []string{throwawayName},
		NotBefore: time.Now().AddDate(-1, 0, 0), NotAfter: time.Now().AddDate(1, 0, 0), // the clock may be set during a run
	}
	der, err := x509.CreateCertificate(rand.Reader, template, template, public, private)
	if err != nil {
		return nil, fmt.Errorf("make a certificate: %w", err)
	}
	return &Throwaway{Certificate: der, Key: private}, nil
}

// Config returns the configuration of either side.
func (t *Throwaway) Config() (*tls.Config, error) {
	leaf, err := x509.ParseCertificate(t.Certificate)
	if err != nil {
		return nil, err
	}
	itself := x509.NewCertPool()
	itself.AddCert(leaf)
	config := mutual(tls.Certificate{Certificate: [][]byte{t.Certificate}, PrivateKey: t.Key, Leaf: leaf}, itself)
	config.ServerName = throwawayName
	return config, nil
}
