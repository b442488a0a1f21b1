package fabric_test

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"sync/atomic"
	"testing"

	"github.com/ringfab/ringfab/fabric"
	"github.com/ringfab/ringfab/internal/testenv"
	"github.com/ringfab/ringfab/msg"
	"github.com/ringfab/ringfab/op"
)

func claimNext(t *testing.T, e *end, m msg.Recv) (op.Completion, msg.Claim) {
	t.Helper()
	c, claim, err := e.Probe(bounded(t), m)
	check(t, err)
	return c, claim
}

func smallBacklog(c *fabric.EndpointConfig) { c.Backlog = 64 << 10 }

func TestGoroutinesReceiveMessagesOfUnknownSize(t *testing.T) {
	for name, dialect := range map[string]func(*fabric.EndpointConfig){"extended": asIs, "stock": stock} {
		t.Run(name, func(t *testing.T) {
			testenv.CheckLeaks(t)
			const count = 620
			sizeOf := func(i uint64) int { return 8 + int(i*i*37%997)*[]int{1, 1, 1, 9, 100}[i%5] }
			ctx := bounded(t)
			client, server := newPair(t, fabric.Config{}, dialect, smallBacklog)
			var received atomic.Int64
			receive := func() error {
				for {
					c, claim, err := server.Probe(ctx, msg.Recv{})
					if errors.Is(err, op.ErrShutdown) {
						return nil
					}
					p := make([]byte, c.Len)
					if err == nil {
						_, err = server.RecvMsg(ctx, msg.Recv{Bufs: [][]byte{p}, Claim: claim})
					}
					if err != nil || len(p) != sizeOf(binary.BigEndian.Uint64(p)) {
						return fmt.Errorf("a message of %d bytes: %w", len(p), err)
					}
					received.Add(1)
				}
			}
			receivers := []func() error{background(receive), background(receive), background(receive), background(receive)}
			for i := range uint64(count) {
				p := make([]byte, sizeOf(i))
				binary.BigEndian.PutUint64(p, i)
				check(t, client.Send(ctx, p))
			}
			check(t, client.Flush(ctx))
			check(t, client.Shutdown(ctx))
			for _, wait := range receivers {
				check(t, wait())
			}
			if s := server.Stats(); received.Load() != count || s.Recvs != count {
				t.Errorf("%d messages were received, and %d counted", received.Load(), s.Recvs)
			}
		})
	}
}

func TestOnlyItsClaimTakesAClaimedMessage(t *testing.T) {
	testenv.CheckLeaks(t)
	ctx, got := bounded(t), make([]byte, 8)
	client, server := newPair(t, fabric.Config{})
	first := tagged(5, []byte("first"))
	first.Data, first.HasData = 9, true
	check(t, errors.Join(client.SendMsg(ctx, first), client.SendMsg(ctx, tagged(5, []byte("second")))))
	c, claim := claimNext(t, server, forTag(4, 1, 0, nil))
	if c.Len != 5 || c.Tag != 5 || c.Data != 9 || c.Peer != server.Peer() {
		t.Fatalf("the probe found %+v", c)
	}
	if c := must(server.RecvMsg(ctx, forTag(5, 0, 0, got))); string(got[:c.Len]) != "second" {
		t.Fatalf("a receive by tag took %q", got[:c.Len])
	}
	if _, found := server.Peek(forTag(5, 0, 0, nil)); found {
		t.Error("Peek sees a claimed message")
	}
	_, err := client.RecvMsg(ctx, msg.Recv{Claim: claim})
	wantErr(t, err, op.ErrCanceled)

	check(t, client.Shutdown(ctx)) // a whole message outlasts its connection
	check(t, server.PostRecvMsg(msg.Recv{Bufs: [][]byte{got}, Claim: claim, ID: 1}))
	if c := expect(t, server.cq, op.Recv, 1); string(got[:c.Len]) != "first" || c.Tag != 5 || c.Data != 9 {
		t.Fatalf("the claim gave %+v", c)
	}
	_, _, err = server.Probe(ctx, msg.Recv{})
	wantErr(t, err, op.ErrShutdown)
}

func TestAClaimEndsWithItsMessage(t *testing.T) {
	testenv.CheckLeaks(t)
	ctx := bounded(t)
	client, server := newPair(t, fabric.Config{}, smallBacklog)
	wantGone := func(claim msg.Claim) {
		t.Helper()
		_, err := server.RecvMsg(ctx, msg.Recv{Claim: claim})
		wantErr(t, err, op.ErrCanceled)
	}
	check(t, client.Send(ctx, []byte("dropped")))
	_, claim := claimNext(t, server, msg.Recv{})
	check(t, server.Discard(msg.Recv{Claim: claim}))
	wantGone(claim)

	check(t, client.PostSend(make([]byte, 1<<20), 1))
	_, claim = claimNext(t, server, msg.Recv{})
	client.Cancel(1)
	wantGone(claim)

	ended, cancel := context.WithCancel(ctx)
	cancel()
	_, _, err := server.Probe(ended, msg.Recv{})
	wantErr(t, err, context.Canceled)
	_, _, err = server.Probe(ctx, msg.Recv{Claim: claim})
	wantErr(t, err, op.ErrInvalid)
	wantErr(t, server.PostRecvMsg(msg.Recv{Bufs: [][]byte{{0}}, Multi: true, Claim: claim}), op.ErrInvalid)
	if s := server.Stats(); s.HeldMessages != 0 || s.RecvsPosted != 0 {
		t.Errorf("what is left: %+v", s)
	}
}

func TestADirectedProbeLearnsThatItsPeerHasGone(t *testing.T) {
	testenv.CheckLeaks(t)
	client, server := plainNode(t, fabric.Config{}), plainNode(t, fabric.Config{})
	_, from := greet(t, client, server, server.Addr())
	probed := background(func() error {
		_, _, err := server.Probe(bounded(t), msg.Recv{From: from})
		return err
	})
	eventually(t, "the probe waits", func() bool { return server.Stats().RecvsPosted == 1 })
	check(t, client.Close())
	wantErr(t, probed(), op.ErrReset)
}
