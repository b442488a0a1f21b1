package session

import (
	"context"

	"github.com/ringfab/ringfab/bench/internal/rpcload"
	"github.com/ringfab/ringfab/cm"
	"github.com/ringfab/ringfab/fabric"
)

// Package rpc makes its own connections, so a run that uses it has a listener of its own.

func (c *client) connectRPC(ctx context.Context) error {
	server, err := c.serverPort(0)
	if err != nil {
		return err
	}
	caller, err := rpcload.NewClient(c.domain, server.String(), c.tls, c.plan, c.welcome.Token)
	c.tcp = tcpOfDomain(c.domain, c.control)
	if c.drive, c.release = caller.Drive, caller.Close; err != nil {
		return err
	}
	return inParallel(ctx, c.plan.Conns, caller.Connect)
}

func (r *served) connectRPC(ctx context.Context, welcome message) error {
	listener, err := r.domain.Listen(anyPortBeside(r.control), fabric.ListenConfig{Conn: cm.Options{TLS: r.tls}})
	if err != nil {
		return err
	}
	server, err := rpcload.Serve(listener, r.plan, welcome.Token)
	if err != nil {
		return err
	}
	r.respond, r.release, r.tcp = server.Respond, server.Close, tcpOfDomain(r.domain, r.control)
	welcome.Ports = []uint16{listener.Addr().Port()}
	return r.control.send(ctx, welcome)
}
