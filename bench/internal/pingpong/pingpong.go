// Package pingpong plays either role of libfabric's fi_pingpong -p tcp -e msg.
package pingpong

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"time"

	"github.com/ringfab/ringfab/fabric"
	"github.com/ringfab/ringfab/msg"
	"github.com/ringfab/ringfab/op"
)

const (
	// DefaultPort is fi_pingpong's control port.
	DefaultPort = 47592

	patience = 30 * time.Second
	farewell = "fin\x00"
)

// Options must equal the peer's, for the protocol does not exchange them.
type Options struct {
	Sizes  []int64
	Iters  int
	Check  bool
	Report func(size int64, elapsed time.Duration) error // of all round trips at one size
}

type player struct {
	Options
	isClient bool
	control  control
	cq       *fabric.CQ
	endpoint *fabric.Endpoint
	watchdog *time.Timer

	payloads payloads
	inbox    []byte
	played   int // round trips, across sizes
}

// Play runs one side over an open control connection, and closes it.
func Play(ctx context.Context, domain *fabric.Domain, conn net.Conn, isClient bool, options Options) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	context.AfterFunc(ctx, func() { _ = conn.Close() }) // ends a blocked read

	largest := int(slices.Max(options.Sizes))
	p := &player{
		Options: options, isClient: isClient, control: control{conn},
		payloads: newPayloads(largest), inbox: make([]byte, max(largest, len(farewell))),
		watchdog: time.AfterFunc(patience, func() { cancel(fmt.Errorf("the peer has been silent for %v", patience)) }),
	}
	defer p.watchdog.Stop()
	if err := p.connect(ctx, domain); err != nil {
		return causeOf(ctx, err)
	}
	for _, size := range p.Sizes {
		if err := p.playSize(ctx, int(size)); err != nil {
			return fmt.Errorf("at %d bytes: %w (both sides need the same -S, -I and -c)", size, causeOf(ctx, err))
		}
	}
	return causeOf(ctx, p.finish(ctx))
}

func causeOf(ctx context.Context, err error) error {
	if err != nil && ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return err
}

func (p *player) connect(ctx context.Context, domain *fabric.Domain) (err error) {
	if p.cq, err = domain.NewCQ(fabric.CQConfig{}); err != nil {
		return err
	}
	config := fabric.EndpointConfig{Queues: fabric.Queues{CQ: p.cq}}
	if p.isClient {
		address, err := p.control.hearAddress()
		if err != nil {
			return err
		}
		p.endpoint, err = domain.Dial(ctx, address.String(), config)
		return err
	}
	listener, err := domain.Listen(netip.AddrPortFrom(ipOf(p.control.LocalAddr()), 0).String(), fabric.ListenConfig{})
	if err != nil {
		return err
	}
	if err = p.control.sayAddress(listener.Addr()); err == nil {
		p.endpoint, err = listener.Accept(ctx, config)
	}
	return errors.Join(err, listener.Close())
}

func (p *player) playSize(ctx context.Context, size int) error {
	if err := p.control.synchronize(p.isClient); err != nil {
		return err
	}
	start := time.Now()
	for range p.Iters {
		p.watchdog.Reset(patience)
		if err := p.roundTrip(ctx, size); err != nil {
			return err
		}
	}
	elapsed := time.Since(start)
	if err := p.control.compareCounts(p.isClient, p.Iters); err != nil {
		return err
	}
	return p.Report(int64(size), elapsed)
}

func (p *player) roundTrip(ctx context.Context, size int) error {
	if err := p.endpoint.PostRecv(p.inbox, 0); err != nil {
		return err
	}
	pending := 2
	if !p.isClient {
		if err := p.await(ctx, 1, size); err != nil {
			return err
		}
		pending--
	}
	if err := p.endpoint.PostSend(p.payloads.nth(p.played, size), 0); err != nil {
		return err
	}
	if err := p.await(ctx, pending, size); err != nil {
		return err
	}
	p.played++
	if p.Check {
		return p.payloads.check(p.played-1, p.inbox[:size])
	}
	return nil
}

// await reads n completions, each of size bytes.
func (p *player) await(ctx context.Context, n, size int) error {
	var got [1]op.Completion
	for range n {
		if _, err := p.cq.Wait(ctx, got[:]); err != nil {
			return err
		}
		if got[0].Err != nil {
			return fmt.Errorf("%v: %w", got[0].Kind, got[0].Err)
		}
		if got[0].Kind == op.Recv && got[0].Len != size {
			return fmt.Errorf("length mismatch: got %d bytes, want %d", got[0].Len, size)
		}
	}
	return nil
}

func (p *player) finish(ctx context.Context) error {
	err := p.endpoint.PostRecv(p.inbox, 0)
	if err == nil {
		err = p.endpoint.PostSendMsg(msg.Send{Bufs: [][]byte{[]byte(farewell)}, Level: op.Delivered})
	}
	if err == nil {
		err = p.await(ctx, 2, len(farewell))
	}
	if err != nil {
		return fmt.Errorf("final exchange: %w", err)
	}
	// This flushes the ack that the peer waits for. It may fail, as the peer
	// closes abruptly once it has that ack.
	_ = p.endpoint.Shutdown(ctx)
	return nil
}
