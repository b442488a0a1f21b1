// Blockserver serves the blocks of a file through package rpc, with mutual TLS, durable writes and metrics.
// A request names a block, and lends the memory or the file that the server pulls from or pushes to.
//
//	blockserver serve -file disk.img -listen 127.0.0.1:7000 -metrics 127.0.0.1:7001
//	blockserver load -server 127.0.0.1:7000 -clients 20
//	blockserver dump -server 127.0.0.1:7000 -to copy.img
//
// Each command also takes -cert, -key and -ca; docs/security.md shows how to make those files, which must name the server's address.
// Load overwrites blocks, gives some calls too little time on purpose, and checks that every acknowledged write reads back.
package main

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"github.com/ringfab/ringfab/cm"
	"github.com/ringfab/ringfab/fabric"
)

// The methods are "read" and "write". Their request is a block's number, as 8 big-endian bytes.
const blockSize = 32 << 10

func main() {
	if err := run(os.Args[1:]); err != nil {
		fmt.Fprintln(os.Stderr, "blockserver:", err)
		os.Exit(1)
	}
}

func run(args []string) error {
	commands := map[string]func(context.Context, *fabric.Domain, []string) error{"serve": serve, "load": load, "dump": dump}
	if len(args) == 0 || commands[args[0]] == nil {
		return errors.New("want the command serve, load or dump; add -h for its flags")
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	domain, err := fabric.Open(fabric.Config{})
	if err != nil {
		return err
	}
	defer domain.Close()
	return commands[args[0]](ctx, domain, args[1:])
}

// parse adds the flags for TLS, and returns a configuration that suits both ends.
func parse(flags *flag.FlagSet, args []string) (cm.Options, error) {
	cert := flags.String("cert", "node1.pem", "this side's certificate")
	key := flags.String("key", "node1.key", "its private key")
	ca := flags.String("ca", "ca.pem", "the authority of the other side's certificate")
	_ = flags.Parse(args) // it exits on an error
	own, ownErr := tls.LoadX509KeyPair(*cert, *key)
	authority, err := os.ReadFile(*ca)
	pool := x509.NewCertPool()
	if err == nil && !pool.AppendCertsFromPEM(authority) {
		err = fmt.Errorf("%s has no certificate in PEM", *ca)
	}
	config := &tls.Config{Certificates: []tls.Certificate{own}, RootCAs: pool, ClientCAs: pool, ClientAuth: tls.RequireAndVerifyClientCert}
	return cm.Options{TLS: config}, errors.Join(ownErr, err)
}
