// Package certs makes ringbench's TLS configurations, from a user's files or from a throwaway certificate.
package certs

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"os"
)

// Load returns the configuration for the PEM files of --cert, --key and --ca.
func Load(certPath, keyPath, caPath string) (*tls.Config, error) {
	own, err := tls.LoadX509KeyPair(certPath, keyPath)
	if unread, ok := errors.AsType[*os.PathError](err); ok {
		return nil, cannotRead(unread)
	} else if err != nil {
		return nil, fmt.Errorf("--cert %q, --key %q: %w (want PEM without a byte order mark, and an unencrypted key)", certPath, keyPath, err)
	}
	text, err := os.ReadFile(caPath)
	if unread, ok := errors.AsType[*os.PathError](err); ok {
		return nil, cannotRead(unread)
	}
	// In a bundle, the certificate after a byte order mark would be skipped in silence.
	text = bytes.ReplaceAll(text, []byte("\ufeff"), nil)
	authorities := x509.NewCertPool()
	if !authorities.AppendCertsFromPEM(text) {
		return nil, fmt.Errorf("--ca %q holds no certificate in PEM", caPath)
	}
	return mutual(own, authorities), nil
}

func cannotRead(err *os.PathError) error { return fmt.Errorf("cannot read %q: %w", err.Path, err.Err) }

// mutual returns a configuration that suits either side, over the fabric and over net alike.
func mutual(own tls.Certificate, authorities *x509.CertPool) *tls.Config {
	return &tls.Config{
		MinVersion:   tls.VersionTLS13,
		Certificates: []tls.Certificate{own},
		// A client would withhold a certificate from another authority, and be told only that it has none.
		GetClientCertificate: func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return &own, nil },
		RootCAs:              authorities,
		ClientCAs:            authorities,
		ClientAuth:           tls.RequireAndVerifyClientCert,

		DynamicRecordSizingDisabled: true,
		SessionTicketsDisabled:      true, // no client resumes
	}
}
