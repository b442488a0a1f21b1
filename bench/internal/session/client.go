package session

import (
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"net/netip"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/ringfab/ringfab/bench/internal/load"
	"github.com/ringfab/ringfab/bench/internal/meter"
	"github.com/ringfab/ringfab/bench/internal/netload"
	"github.com/ringfab/ringfab/bench/internal/plan"
	"github.com/ringfab/ringfab/cm"
	"github.com/ringfab/ringfab/fabric"
	"github.com/ringfab/ringfab/msg"
	"github.com/ringfab/ringfab/op"
)

// parallelDials keeps a crowd of connections within the server's listen queue.
const parallelDials = 64

// client is one domain of the client, with its connections.
type client struct {
	plan    plan.Plan
	rails   []fabric.Rail
	tls     *tls.Config
	index   int  // among the domains
	cpu     *int // to drive from
	domain  *fabric.Domain
	control *control
	welcome message
	links   []fabric.Link // the measured ones; none for the net baseline

	drive   func(context.Context, *meter.Phase) error
	tcp     tcpReader
	release func() // runs after the domain has closed

	bytesPerIdleConn float64
}

func (c *client) close() {
	if c.control != nil {
		ctx, cancel := context.WithTimeout(context.Background(), grace)
		defer cancel()
		_ = c.control.Shutdown(ctx) // only tells the server that nothing went wrong
	}
	_ = c.domain.Close() // the results are already in
	if c.release != nil {
		c.release()
	}
}

func (c *client) connect(ctx context.Context, address string, serverCPU *int) (err error) {
	greeting := hello{Version: protocolVersion, Plan: &c.plan, ServerCPU: serverCPU, Domain: c.index}
	if c.plan.File {
		greeting.Version = fileProtocol
	}
	if c.plan.Engine == plan.Net || c.plan.Test.UsesRPC() { // these have no memory to offer
		if err := c.greet(ctx, address, greeting); err != nil {
			return err
		}
		if c.plan.Engine == plan.Net {
			return c.connectNet(ctx)
		}
		return c.connectRPC(ctx)
	}
	side, err := load.New(c.domain, c.plan, load.Client)
	c.drive, c.release = side.Drive, side.Free
	if err != nil {
		return err
	}
	greeting.Memory = side.Remote()
	if err := c.greet(ctx, address, greeting); err != nil {
		return err
	}
	if err := side.AimBulk(c.welcome.Bulk); err != nil {
		return err
	}
	if c.plan.File {
		side.AimAtFile(c.welcome.File)
	}
	c.links = make([]fabric.Link, c.plan.Conns)
	err = inParallel(ctx, len(c.links), func(ctx context.Context, i int) (err error) {
		if c.plan.Endpoint == plan.Connectionless {
			c.links[i], err = c.joinConnectionless(ctx, side.Queues(), i)
		} else {
			c.links[i], err = linkOf(c.join(ctx, fabric.EndpointConfig{Queues: side.Queues(), Rails: c.railsToServer()}, i))
		}
		return err
	})
	if err == nil && c.plan.Idle > 0 {
		err = c.joinIdle(ctx, side.Queues())
	}
	if err != nil {
		return err
	}
	c.tcp = tcpOfLinks(c.links)
	return side.Attach(c.links, c.welcome.Memory)
}

// explain prefers the server's reason for a failure to its symptom here.
func (c *client) explain(err error) error {
	if c.control == nil || errors.Is(err, errServer) {
		return err
	}
	const briefly = 200 * time.Millisecond // a reason is sent before the connections close
	ctx, cancel := context.WithTimeout(context.Background(), briefly)
	defer cancel()
	if _, reason := c.control.expect(ctx, kindFailure); errors.Is(reason, errServer) {
		return reason
	}
	return err
}

func (c *client) greet(ctx context.Context, address string, greeting hello) (err error) {
	c.control, err = openControl(c.domain, func(config fabric.EndpointConfig) (*fabric.Endpoint, error) {
		return c.dial(ctx, address, config, greeting)
	})
	if err != nil {
		return fmt.Errorf("server %q: %w", address, c.adviseOnTLS(err))
	}
	if c.welcome, err = c.control.expect(ctx, kindWelcome); err != nil {
		return err
	}
	return c.checkFileOffer()
}

func (c *client) dial(ctx context.Context, address string, config fabric.EndpointConfig, greeting hello) (_ *fabric.Endpoint, err error) {
	if config.Data, err = json.Marshal(greeting); err != nil {
		return nil, err
	}
	config.Conn.TLS = c.tls
	endpoint, err := c.domain.Dial(ctx, address, config)
	if rejected, ok := errors.AsType[*cm.RejectedError](err); ok {
		if string(rejected.Data) == otherProtocol(protocolVersion, fileProtocol) {
			return nil, errors.New("refused the run: its ringbench is too old to serve a file")
		}
		return nil, fmt.Errorf("refused the run: %s", rejected.Data)
	}
	if errors.Is(err, op.ErrNoListener) {
		return nil, fmt.Errorf("%w (connection refused); start ringbench serve there", op.ErrNoListener)
	}
	return endpoint, err
}

func (c *client) join(ctx context.Context, config fabric.EndpointConfig, index int) (*fabric.Endpoint, error) {
	greeting := hello{Version: protocolVersion, Token: c.welcome.Token, Index: index}
	return c.dial(ctx, c.control.PeerAddr().String(), config, greeting)
}

func (c *client) joinIdle(ctx context.Context, queues fabric.Queues) error {
	before := meter.LiveMemory()
	err := inParallel(ctx, c.plan.Idle, func(ctx context.Context, i int) error {
		_, err := c.join(ctx, fabric.EndpointConfig{Queues: queues}, c.plan.Conns+i)
		return err
	})
	c.bytesPerIdleConn = float64(meter.LiveMemory()-before) / float64(c.plan.Idle)
	return err
}

// joinConnectionless sends the token, by which the server learns its peer.
func (c *client) joinConnectionless(ctx context.Context, queues fabric.Queues, index int) (link fabric.Link, err error) {
	server, err := c.serverPort(index)
	if err != nil {
		return link, err
	}
	rdm, err := openRDM(c.domain, c.control, queues, c.tls)
	if err != nil {
		return link, err
	}
	peer, err := rdm.Insert(server)
	if err == nil && len(c.rails) > 0 {
		err = rdm.SetRails(peer, c.railsToServer())
	}
	if err != nil {
		return link, err
	}
	link = rdm.Link(peer)
	return link, link.SendMsg(ctx, msg.Send{Tag: c.welcome.Token, Tagged: true, Level: op.Delivered})
}

func linkOf(endpoint *fabric.Endpoint, err error) (fabric.Link, error) {
	if err != nil {
		return fabric.Link{}, err
	}
	return endpoint.Link(), nil
}

func (c *client) connectNet(ctx context.Context) error {
	server, err := c.serverPort(0)
	if err != nil {
		return err
	}
	baseline, err := netload.Dial(ctx, server.String(), c.tls, c.plan, c.welcome.Token, c.fileSize())
	if err != nil {
		return err
	}
	c.drive, c.release, c.tcp = baseline.Drive, baseline.Close, baseline.TCP
	return nil
}

func (c *client) serverPort(index int) (netip.AddrPort, error) {
	if index >= len(c.welcome.Ports) {
		return netip.AddrPort{}, fmt.Errorf("the server opened only %d ports", len(c.welcome.Ports))
	}
	return netip.AddrPortFrom(c.control.PeerAddr().Addr(), c.welcome.Ports[index]), nil
}

// anyPortBeside returns a listening address that the control connection's peer can reach.
func anyPortBeside(c *control) string { return netip.AddrPortFrom(c.LocalAddr().Addr(), 0).String() }

func openRDM(domain *fabric.Domain, beside *control, queues fabric.Queues, config *tls.Config) (*fabric.RDM, error) {
	return domain.OpenRDM(anyPortBeside(beside), fabric.RDMConfig{Queues: queues, Conn: cm.Options{TLS: config}})
}

func inParallel(ctx context.Context, n int, connect func(context.Context, int) error) error {
	group, groupCtx := errgroup.WithContext(ctx)
	group.SetLimit(parallelDials)
	for i := 0; i < n && groupCtx.Err() == nil; i++ {
		group.Go(func() error {
			if err := connect(groupCtx, i); err != nil {
				return fmt.Errorf("connection %d of %d: %w", i+1, n, err)
			}
			return nil
		})
	}
	if err := group.Wait(); err != nil {
		return err
	}
	return ctx.Err()
}
