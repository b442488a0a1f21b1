package main

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/netip"
	"time"

	"github.com/ringfab/ringfab/mr"
	"github.com/ringfab/ringfab/op"
	"github.com/ringfab/ringfab/rpc"
)

// mostWait is how long a call that is to be given up may run.
const mostWait = 10 * time.Millisecond

// startCalls keeps its clients for life, so each must find the successors of a killed server.
func (w *worker) startCalls() error {
	clients := map[netip.AddrPort]*rpc.Client{}
	for _, p := range w.Peers {
		for m, at := range p {
			client, err := rpc.NewClient(w.domain, at.Calls.String(), rpc.ClientConfig{Conn: w.options[m], DialWait: -1})
			if err != nil {
				return err
			}
			clients[at.Calls] = client
		}
	}
	for range clientsPerWorker {
		c := &caller{worker: w, buf: make([]byte, maxPayload)}
		w.repeat(func() error {
			return w.visit(func(ctx context.Context, p peer) (err error) {
				m := rand.N(modes)
				c.client, c.tally = clients[p[m].Calls], w.tallyOf(called, m)
				for i := 1 + rand.IntN(mostSteps); i > 0 && err == nil; i-- {
					err = pick(c.echo, c.lendToPull, c.lendToPush, c.miss, c.cancel)(ctx)
				}
				return err
			})
		})
	}
	return w.serveCalls()
}

// caller is one goroutine that makes calls.
type caller struct {
	*worker
	tally
	client *rpc.Client
	buf    []byte
}

// echo has a reply buffer that may be too short.
func (c *caller) echo(ctx context.Context) error {
	payload, _ := randomPayload()
	reply, err := c.client.Call(ctx, "echo", payload, c.buf[:rand.IntN(maxPayload>>rand.IntN(20))])
	if err != nil {
		return err
	}
	return c.verify("a reply", reply, payload)
}

func (c *caller) lendToPull(ctx context.Context) error {
	payload, offset := randomPayload()
	loan := pick(rpc.Lend(payload, mr.RemoteRead), rpc.LendFile(c.corpusRange(offset, len(payload)), mr.RemoteRead))
	reply, err := c.client.Call(ctx, "pull", nil, c.buf, loan)
	if err != nil {
		return err
	}
	return c.verify("a pull", reply, payload, lent)
}

func (c *caller) lendToPush(ctx context.Context) error {
	got, want, err := c.askForPush(ctx, "push")
	if err != nil {
		return err
	}
	return c.verify("a push", got, want, lent)
}

func (c *caller) askForPush(ctx context.Context, method string) (got, want []byte, err error) {
	want, offset := randomPayload()
	got = c.buf[:len(want)]
	_, err = c.client.Call(ctx, method, binary.BigEndian.AppendUint32(nil, uint32(offset)), nil, rpc.Lend(got, mr.RemoteWrite))
	return got, want, err
}

func (c *caller) miss(ctx context.Context) error {
	brief, cancel := context.WithTimeout(ctx, rand.N(mostWait))
	defer cancel()
	return c.giveUp(brief, context.DeadlineExceeded, expired)
}

func (c *caller) cancel(ctx context.Context) error {
	brief, cancel := context.WithCancel(ctx)
	defer cancel()
	defer time.AfterFunc(rand.N(mostWait), cancel).Stop()
	return c.giveUp(brief, context.Canceled, canceled)
}

// giveUp leaves a handler pushing. If that still reached the buffer, it would spoil the next step.
func (c *caller) giveUp(ctx context.Context, cause error, k kind) error {
	switch _, _, err := c.askForPush(ctx, "linger"); {
	case err == nil:
		return fmt.Errorf("%w: a reply to a call that has none", errCorrupt)
	case !errors.Is(err, cause):
		return err
	case errors.Is(err, op.ErrOutcomeUnknown):
		c.done[k].Add(1)
	case !errors.Is(err, op.ErrNotSent):
		return fmt.Errorf("a call has failed with no outcome: %w", err)
	}
	return nil
}
