package fabric_test

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"

	"github.com/ringfab/ringfab/fabric"
	"github.com/ringfab/ringfab/mr"
	"github.com/ringfab/ringfab/msg"
	"github.com/ringfab/ringfab/op"
)

func TestDrainStopsMessagesAndNothingElse(t *testing.T) {
	eachEngine(t, func(t *testing.T, config fabric.Config) {
		ctx := bounded(t)
		client, server := newPair(t, config)
		check(t, client.PostSend(make([]byte, announcedSize), 1)) // it waits at the client
		check(t, client.PostSend([]byte("last"), 2))
		check(t, server.PostRecvMsg(msg.Recv{Tagged: true, ID: 4}))
		drained := background(func() error { return server.Drain(ctx) })
		eventually(t, "the client is told", func() bool { return client.Health().PeerDraining })
		wantErr(t, client.PostSend(nil, 3), op.ErrDraining)
		wantErr(t, client.Send(ctx, nil), op.ErrDraining, op.ErrShutdown, op.ErrNotSent)

		must(server.Recv(ctx, make([]byte, announcedSize)))
		check(t, drained())
		wantErr(t, nextCompletion(t, server.cq).Err, op.ErrDraining)
		if n := must(server.Recv(ctx, make([]byte, 8))); n != len("last") {
			t.Fatalf("the last message has %d bytes", n)
		}
		wantErr(t, server.PostRecv(nil, 5), op.ErrDraining)

		check(t, server.Send(ctx, []byte("reply")))
		must(client.Recv(ctx, make([]byte, 8)))
		check(t, client.Write(ctx, make([]byte, 8), must(server.Register(make([]byte, 8), mr.RemoteWrite)).Remote()))
		check(t, server.Drain(ctx))
		check(t, server.Shutdown(ctx))
		check(t, server.Drain(ctx))
	})
}

func TestDrainReportsWhatStopsIt(t *testing.T) {
	eachEngine(t, func(t *testing.T, config fabric.Config) {
		ctx := bounded(t)
		client, server := newPair(t, config, stock)
		wantErr(t, server.Drain(ctx), op.ErrUnsupported)
		mustCarry(t, client.Endpoint, server.Endpoint)

		client, server = newPair(t, config)
		check(t, client.PostSend(make([]byte, announcedSize), 1))
		brief, cancel := context.WithCancel(ctx)
		drained := background(func() error { return server.Drain(brief) })
		eventually(t, "the client is told", func() bool { return client.Health().PeerDraining })
		cancel()
		wantErr(t, drained(), context.Canceled)
		check(t, client.Close())
		wantErr(t, server.Drain(ctx), op.ErrReset)
	})
}

func TestDrainingRDMAnswersEveryRequestThatWasSent(t *testing.T) {
	eachEngine(t, func(t *testing.T, config fabric.Config) {
		ctx, server := bounded(t), plainNode(t, config)
		served := background(func() error {
			for {
				c, err := server.RecvMsg(ctx, msg.Recv{Tagged: true, Ignore: ^uint64(0)})
				if err == nil {
					err = server.SendMsg(ctx, c.Peer, msg.Send{Tagged: true, Tag: c.Tag})
				}
				if err != nil {
					return err
				}
			}
		})
		const clients, callers = 4, 8
		var answered atomic.Uint64
		var waits []func() error
		for range clients {
			client := plainNode(t, config)
			to := must(client.Insert(server.Addr()))
			for tag := range uint64(callers) {
				waits = append(waits, background(func() error {
					for ; ; answered.Add(1) {
						if err := client.SendMsg(ctx, to, msg.Send{Tagged: true, Tag: tag}); err != nil {
							return err
						}
						if _, err := client.RecvMsg(ctx, msg.Recv{Tagged: true, Tag: tag, From: to}); err != nil {
							return errors.New("a request got no answer: " + err.Error())
						}
					}
				}))
			}
		}
		eventually(t, "all are busy", func() bool { return server.Stats().Connections == clients && answered.Load() > 200 })
		check(t, server.Drain(ctx))
		wantErr(t, served(), op.ErrDraining)
		for _, wait := range waits {
			wantErr(t, wait(), op.ErrDraining, op.ErrNotSent)
		}
		newcomer := newNode(t, config, "127.0.0.1:0", fabric.RDMConfig{Conn: briefAttempts})
		wantErr(t, newcomer.deliver(t, must(newcomer.Insert(server.Addr())), ""), op.ErrNotSent)
		check(t, server.Shutdown(ctx))
		if s := server.Stats(); s.Recvs != answered.Load() || s.Accepted != clients {
			t.Errorf("%d requests have come from %d clients, and %d were answered", s.Recvs, s.Accepted, answered.Load())
		}
	})
}

func TestDrainingRDMGoesOnReceivingFromAStockPeer(t *testing.T) {
	eachEngine(t, func(t *testing.T, config fabric.Config) {
		client, server := newNode(t, config, "127.0.0.1:0", fabric.RDMConfig{Conn: asStock}), plainNode(t, config)
		greet(t, client, server, server.Addr())
		wantErr(t, server.Drain(bounded(t)), op.ErrUnsupported)
		check(t, server.PostRecv(nil, 1))
		check(t, server.PostRecv(nil, 2))
		check(t, client.deliver(t, must(client.Insert(server.Addr())), ""))
		expect(t, server.cq, op.Recv, 1)
		check(t, client.Close())
		wantErr(t, nextCompletion(t, server.cq).Err, op.ErrDraining)
	})
}

func TestDrainTakesWhatAnRDMHasSentToItself(t *testing.T) {
	eachEngine(t, func(t *testing.T, config fabric.Config) {
		n := plainNode(t, config)
		self, _ := greet(t, n, n, n.Addr())
		check(t, n.PostSend(self, make([]byte, announcedSize), 1))
		drained := background(func() error { return n.Drain(bounded(t)) })
		eventually(t, "its sends are stopped", func() bool {
			health := n.Link(self).Health()
			return health.PeerDraining
		})
		_, _, err := n.Recv(bounded(t), make([]byte, announcedSize))
		check(t, errors.Join(err, drained()))
	})
}
