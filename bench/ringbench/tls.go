package main

import (
	"cmp"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/ringfab/ringfab/bench/internal/certs"
)

// tlsFlags secure a server or a run.
type tlsFlags struct {
	on                        bool
	cert, key, ca, serverName string
}

func (f *tlsFlags) add(cmd *cobra.Command, usage string) {
	flags := cmd.Flags()
	flags.BoolVar(&f.on, "tls", false, usage)
	flags.StringVar(&f.cert, "cert", "", "this side's certificate, as a PEM `FILE`; implies --tls")
	flags.StringVar(&f.key, "key", "", "the certificate's private key, as an unencrypted PEM `FILE`")
	flags.StringVar(&f.ca, "ca", "", "the authorities that the other side's certificate may come from, as a PEM `FILE`")
}

// implyingFlag names a flag that implies --tls, if one was given. An empty value
// counts, or a shell variable that is not set would make a run plain.
func implyingFlag(cmd *cobra.Command) (name string, given bool) {
	names := []string{"cert", "key", "ca", "server-name"}
	if i := slices.IndexFunc(names, cmd.Flags().Changed); i >= 0 {
		return names[i], true
	}
	return "", false
}

// load returns the configuration that the files make, or nil if no flag asks for TLS.
func (f *tlsFlags) load(cmd *cobra.Command) (*tls.Config, error) {
	switch name, implied := implyingFlag(cmd); {
	case !f.on && !implied:
		return nil, nil
	case !f.on && cmd.Flags().Changed("tls"):
		return nil, fmt.Errorf("give --tls=false or --%s, not both", name)
	}
	var missing []string
	for _, file := range []struct{ flag, path string }{{"--cert", f.cert}, {"--key", f.key}, {"--ca", f.ca}} {
		if file.path == "" {
			missing = append(missing, file.flag)
		}
	}
	if len(missing) > 0 {
		return nil, errors.New("TLS needs three PEM files, except in a local run; missing: " + strings.Join(missing, ", "))
	}
	return certs.Load(f.cert, f.key, f.ca)
}

// forClient returns the configuration for a run against "host:port". A local run has
// no address yet, and gets its configuration from its server.
func (f *tlsFlags) forClient(cmd *cobra.Command, address string) (*tls.Config, error) {
	if address == "" {
		if name, given := implyingFlag(cmd); given {
			return nil, fmt.Errorf("--%s needs the address of a server; a local run takes --tls alone", name)
		}
		return nil, nil
	}
	config, err := f.load(cmd)
	if config == nil {
		return nil, err
	}
	// The connections after the first go to an IP address, which the certificate need not name.
	host, _, err := net.SplitHostPort(address)
	host, _, _ = strings.Cut(host, "%")
	config.ServerName = cmp.Or(f.serverName, host, "localhost")
	return config, err
}
