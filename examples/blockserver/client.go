package main

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/ringfab/ringfab/fabric"
	"github.com/ringfab/ringfab/mr"
)

// client is one connection, on which any number of goroutines make requests.
type client struct {
	endpoint *fabric.Endpoint
	lastID   atomic.Uint64
	waiting  sync.Map // a request's id to its chan error

	ended chan struct{}
	cause error // why it ended
}

func dial(ctx context.Context, domain *fabric.Domain, addr string) (*client, error) {
	endpoint, err := domain.Dial(ctx, addr, fabric.EndpointConfig{})
	if err != nil {
		return nil, err
	}
	c := &client{endpoint: endpoint, ended: make(chan struct{})}
	go func() {
		c.cause = c.routeReplies()
		close(c.ended)
	}()
	return c, nil
}

func (c *client) routeReplies() error {
	message := make([]byte, maxReply)
	for {
		n, err := c.endpoint.Recv(context.Background(), message)
		if err != nil {
			return err
		}
		if n < idSize {
			return fmt.Errorf("a reply of only %d bytes", n)
		}
		id, outcome := decodeReply(message[:n])
		if waiter, ok := c.waiting.LoadAndDelete(id); ok { // else it has timed out
			waiter.(chan error) <- outcome
		}
	}
}

// read fills p with a block. The caller owns p again when it returns.
func (c *client) read(ctx context.Context, block uint64, p []byte) error {
	return c.call(ctx, readBlock, block, p, mr.RemoteWrite)
}

// write stores p as a block. The caller owns p again when it returns. After a
// timeout, the block is either as it was or as p had it.
func (c *client) write(ctx context.Context, block uint64, p []byte) error {
	return c.call(ctx, writeBlock, block, p, mr.RemoteRead)
}

func (c *client) call(ctx context.Context, v verb, block uint64, p []byte, access mr.Access) error {
	region, err := c.endpoint.Register(p, access)
	if err != nil {
		return err
	}
	// This makes a timeout safe: once the region is closed, a late server's
	// access fails, and the connection's other requests go on.
	defer region.Close()

	id, outcome := c.lastID.Add(1), make(chan error, 1)
	c.waiting.Store(id, outcome)
	defer c.waiting.Delete(id)
	message, err := request{ID: id, Verb: v, Block: block, Buffer: region.Remote()}.encode()
	if err != nil {
		return err
	}
	if err := c.endpoint.Send(ctx, message); err != nil {
		return err
	}
	select {
	case err := <-outcome:
		return err
	case <-c.ended:
		return c.cause
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

func (c *client) close(ctx context.Context) error {
	err := c.endpoint.Shutdown(ctx)
	c.endpoint.Close()
	<-c.ended
	return err
}
