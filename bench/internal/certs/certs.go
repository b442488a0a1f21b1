// Package certs makes ringbench's TLS configurations, from a user's files or from a throwaway certificate.
package certs

import (
	"bytes"
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"os"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// Load returns the configuration for the PEM files of --cert, --key and --ca.
func Load(certPath, keyPath, caPath string) (*tls.Config, error) {
	cert, certErr := readPEM(certPath)
	key, keyErr := readPEM(keyPath)
	ca, caErr := readPEM(caPath)
	if err := cmp.Or(certErr, keyErr, caErr); err != nil {
		return nil, err
	}
	own, err := tls.X509KeyPair(cert, key)
	if err != nil {
		return nil, fmt.Errorf("--cert %q, --key %q: %w (want PEM in UTF-8, and an unencrypted key)", certPath, keyPath, err)
	}
	authorities := x509.NewCertPool()
	if !authorities.AppendCertsFromPEM(ca) {
		return nil, fmt.Errorf("--ca %q holds no certificate in PEM (want UTF-8 text)", caPath)
	}
	return mutual(own, authorities), nil
}

// readPEM drops byte order marks. The block after one would be skipped in silence, also in a bundle.
func readPEM(path string) ([]byte, error) {
	raw, err := os.ReadFile(path)
	if err != nil {
		return nil, fmt.Errorf("cannot read %q: %w", path, errors.Unwrap(err))
	}
	text, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), raw)
	if err != nil {
		return nil, fmt.Errorf("cannot read %q: %w", path, err)
	}
	return bytes.ReplaceAll(text, []byte("\ufeff"), nil), nil
}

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
