// Package rpcload does the work of the test "call", through package rpc.
//
// The names of a run's methods have its token, so that no stranger can call them.
package rpcload

import (
	"context"
	"crypto/tls"
	"encoding/binary"
	"fmt"

	"golang.org/x/sync/errgroup"

	"github.com/ringfab/ringfab/bench/internal/meter"
	"github.com/ringfab/ringfab/bench/internal/pattern"
	"github.com/ringfab/ringfab/bench/internal/plan"
	"github.com/ringfab/ringfab/cm"
	"github.com/ringfab/ringfab/fabric"
	"github.com/ringfab/ringfab/rpc"
)

// A request starts with its caller's number in the run and its sequence number, each as 4 big-endian bytes.
const headerSize = 8

// methods are the one that is measured, the one that opens a connection, and the one that ends a phase.
type methods struct{ call, greet, fence string }

func methodsOf(token uint64) methods {
	name := func(verb string) string { return fmt.Sprintf("%s %x", verb, token) }
	return methods{name("call"), name("greet"), name("fence")}
}

// Client is the driving side of one run.
type Client struct {
	plan    plan.Plan
	methods methods
	conns   []*rpc.Client
	callers []caller
}

// caller is one goroutine's buffers.
type caller struct {
	request, reply []byte
	sequence       uint32
}

// NewClient prepares the run's connections, with TLS unless config is nil. The caller closes it, also after an error.
func NewClient(domain *fabric.Domain, address string, config *tls.Config, p plan.Plan, token uint64) (*Client, error) {
	c := &Client{plan: p, methods: methodsOf(token), callers: make([]caller, p.InFlight())}
	for i := range c.callers {
		c.callers[i] = caller{request: pattern.NewBuffer(plan.RequestSize), reply: pattern.NewBuffer(p.Size)}
	}
	for range p.Conns {
		conn, err := rpc.NewClient(domain, address, rpc.ClientConfig{Conn: cm.Options{TLS: config}, MaxReply: int(p.Size), DialWait: -1})
		if err != nil {
			return c, err
		}
		c.conns = append(c.conns, conn)
	}
	return c, nil
}

// Connect opens one of the connections.
func (c *Client) Connect(ctx context.Context, index int) error {
	_, err := c.conns[index].Call(ctx, c.methods.greet, nil, nil)
	return err
}

// Close closes every connection.
func (c *Client) Close() {
	for _, conn := range c.conns {
		conn.Close()
	}
}

// Drive runs one phase.
func (c *Client) Drive(ctx context.Context, phase *meter.Phase) error {
	group, callersCtx := errgroup.WithContext(ctx)
	for i := range c.callers {
		group.Go(func() error { return c.run(callersCtx, phase, i) })
	}
	if err := group.Wait(); err != nil {
		return err
	}
	_, err := c.conns[0].Call(ctx, c.methods.fence, nil, nil)
	return err
}

func (c *Client) run(ctx context.Context, phase *meter.Phase, index int) error {
	conn, me := c.conns[index/c.plan.Window], &c.callers[index]
	binary.BigEndian.PutUint32(me.request, uint32(index))
	for ; phase.Claim(); me.sequence++ {
		binary.BigEndian.PutUint32(me.request[4:], me.sequence)
		key := pattern.Key{Caller: index, Sequence: uint64(me.sequence)}
		start := phase.Now()
		if c.plan.Verify {
			key.Fill(me.request[headerSize:])
		}
		reply, err := c.call(ctx, conn, me)
		if err == nil && len(reply) != len(me.reply) {
			err = fmt.Errorf("length mismatch: got %d bytes, want %d", len(reply), len(me.reply))
		}
		if err == nil && c.plan.Verify {
			err = key.Check(reply)
		}
		if err != nil {
			return err
		}
		phase.Record(phase.Now() - start)
	}
	return nil
}

func (c *Client) call(ctx context.Context, conn *rpc.Client, me *caller) ([]byte, error) {
	ctx, cancel := context.WithTimeout(ctx, plan.CallTimeout)
	defer cancel()
	return conn.Call(ctx, c.methods.call, me.request, me.reply)
}
