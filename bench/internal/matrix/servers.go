package matrix

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"net/netip"

	"github.com/ringfab/ringfab/bench/internal/certs"
	"github.com/ringfab/ringfab/bench/internal/host"
	"github.com/ringfab/ringfab/bench/internal/session"
)

// server says where a rank serves.
type server struct {
	Host    string
	Address netip.AddrPort
}

// Agree returns the first rank's error to all, so that they can end in order and
// rank 0 can report it. A rank that exits by itself may be killed before it has said why.
func (m *Matrix) Agree(ctx context.Context, own error) error {
	complaints, err := exchange(ctx, m.Job, brief(own))
	for rank, complaint := range complaints {
		if complaint != "" {
			return fmt.Errorf("rank %d: %s", rank, complaint)
		}
	}
	return err
}

// Serve starts this rank's server on the job's network, and returns once all ranks know
// all servers. With throwawayTLS, each makes a certificate and trusts those of the others.
func (m *Matrix) Serve(ctx context.Context, config session.ServerConfig, throwawayTLS bool) (stop func() error, err error) {
	own := server{Host: host.Name()}
	if throwawayTLS {
		if config.TLS, err = m.shareThrowaways(ctx); err != nil {
			return nil, err
		}
	}
	config.Address, m.tls = netip.AddrPortFrom(m.Job.RDM().Addr().Addr(), 0).String(), config.TLS
	listening, err := session.Listen(config)
	stop = func() error { return nil }
	if err == nil {
		// It outlasts an interruption, to confirm the partial result.
		own.Address, stop = listening.Addr(), listening.Start(context.WithoutCancel(ctx))
	}
	if err = m.Agree(ctx, err); err == nil {
		m.servers, err = exchange(ctx, m.Job, own)
	}
	if err != nil {
		return nil, cmp.Or(err, stop())
	}
	return stop, nil
}

func (m *Matrix) shareThrowaways(ctx context.Context) (*tls.Config, error) {
	own, err := certs.NewThrowaway()
	if err != nil {
		return nil, err
	}
	config, err := own.Config()
	if err != nil {
		return nil, err
	}
	all, err := m.Job.Exchange(ctx, own.Certificate)
	if err != nil {
		return nil, err
	}
	trusted := x509.NewCertPool()
	for rank, der := range all {
		certificate, err := x509.ParseCertificate(der)
		if err != nil {
			return nil, fmt.Errorf("the certificate of rank %d: %w", rank, err)
		}
		trusted.AddCert(certificate)
	}
	config.RootCAs, config.ClientCAs = trusted, trusted
	return config, nil
}

// tlsFor expects a rank's address in its certificate, unless the configuration has a name.
func (m *Matrix) tlsFor(rank int) *tls.Config {
	config := m.tls.Clone()
	if config != nil {
		config.ServerName = cmp.Or(config.ServerName, m.servers[rank].Address.Addr().String())
	}
	return config
}
