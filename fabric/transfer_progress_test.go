package fabric_test

import (
	"bytes"
	"context"
	"fmt"
	"testing"

	"github.com/ringfab/ringfab/fabric"
	"github.com/ringfab/ringfab/internal/testenv"
	"github.com/ringfab/ringfab/mr"
	"github.com/ringfab/ringfab/msg"
	"github.com/ringfab/ringfab/op"
)

func backlogOf(bytes int) func(*fabric.EndpointConfig) {
	return func(c *fabric.EndpointConfig) { c.Backlog = bytes }
}

func TestSendTakesTurnsWithReadResponses(t *testing.T) {
	eachEngine(t, func(t *testing.T, config fabric.Config) {
		const depth, size = 32, 1 << 20
		config.ManualProgress = true
		reader, owner := newEnd(t, config), newEnd(t, config)
		connectEnds(t, reader, owner)
		remote, buf := must(owner.Register(make([]byte, size), mr.RemoteRead)).Remote(), make([]byte, size)
		for range depth {
			check(t, reader.PostRead(buf, remote, 0))
		}
		reads := 0
		keepReading := func() {
			var done [depth]op.Completion
			for range must(reader.cq.Poll(done[:])) {
				reads++
				check(t, reader.PostRead(buf, remote, 0))
			}
			owner.domain.Progress()
		}
		for reads < depth {
			keepReading()
		}
		check(t, owner.PostSend([]byte("mine"), 1))
		for reader.Stats().HeldMessages == 0 {
			if keepReading(); reads > 3*depth {
				t.Fatal("the send is behind responses that were asked for after it")
			}
		}
	})
}

// Whatever part of the backlog stays unmatched, a message that fits the rest gets through.
func TestOwedCreditNeverLeavesASenderStuck(t *testing.T) {
	const backlog, overhead = 64 << 10, 128
	eachEngine(t, func(t *testing.T, config fabric.Config) {
		for _, free := range []int{1 << 10, 8 << 10, 30 << 10} {
			t.Run(fmt.Sprint(free), func(t *testing.T) {
				client, server := newPair(t, config, backlogOf(backlog))
				ctx := bounded(t)
				for range (backlog - free) >> 10 {
					check(t, client.SendMsg(ctx, tagged(1, make([]byte, 1<<10-overhead))))
				}
				for _, size := range []int{1, 1, free - overhead, 1, free - overhead} {
					// No receive waits, so only credit can let it complete.
					check(t, client.SendMsg(ctx, msg.Send{Bufs: [][]byte{make([]byte, size)}, Level: op.Delivered}))
					must(server.Recv(ctx, make([]byte, size)))
				}
			})
		}
	})
}

func TestTaggedSendPassesAnyNumberOfUnmatchedMessages(t *testing.T) {
	backlog, count := shortOr(leastBacklog, 64<<10), shortOr(1500, 3000)
	large, small := make([]byte, backlog), make([]byte, 100)
	eachEngine(t, func(t *testing.T, config fabric.Config) {
		for name, ahead := range map[string]msg.Send{
			"large": tagged(1, large), "small": tagged(1, small), "large untagged": {Bufs: [][]byte{large}}, "small untagged": {Bufs: [][]byte{small}},
		} {
			t.Run(name, func(t *testing.T) {
				client, server := newPair(t, config, backlogOf(backlog), func(c *fabric.EndpointConfig) { c.SendDepth = count })
				ctx, got := bounded(t), make([]byte, backlog)
				for range count {
					check(t, client.PostSendMsg(ahead))
				}
				sent := background(func() error { return client.SendMsg(ctx, tagged(2, []byte("last"))) })
				if c := must(server.RecvMsg(ctx, forTag(2, 0, 0, got))); string(got[:c.Len]) != "last" {
					t.Fatalf("received %q", got[:c.Len])
				}
				if check(t, sent()); server.Stats().HeldBytes > backlog {
					t.Errorf("%d bytes are held, with a backlog of %d", server.Stats().HeldBytes, backlog)
				}
				for range count {
					must(server.RecvMsg(ctx, msg.Recv{Bufs: [][]byte{got}, Tagged: ahead.Tagged, Tag: ahead.Tag}))
				}
			})
		}
	})
}

func TestDepartedPeersGiveWay(t *testing.T) {
	const maxHeld, size, peers = 64 << 10, 4<<10 - 128, 6
	ways := map[string]func(t *testing.T, d *fabric.Domain, q *fabric.RecvQueue, send func(func(msg.Send) error)){
		"closed endpoint": func(t *testing.T, d *fabric.Domain, q *fabric.RecvQueue, send func(func(msg.Send) error)) {
			client, server := loopedPair(t, d, fabric.EndpointConfig{Queues: fabric.Queues{RecvQueue: q}})
			send(func(m msg.Send) error { return client.SendMsg(bounded(t), m) })
			check(t, server.Close())
		},
		"removed peer": func(t *testing.T, d *fabric.Domain, q *fabric.RecvQueue, send func(func(msg.Send) error)) {
			client := must(d.OpenRDM("127.0.0.1:0", fabric.RDMConfig{}))
			server := must(d.OpenRDM("127.0.0.1:0", fabric.RDMConfig{Queues: fabric.Queues{RecvQueue: q}}))
			send(func(m msg.Send) error { return client.SendMsg(bounded(t), must(client.Insert(server.Addr())), m) })
			check(t, server.Remove(must(server.Insert(client.Addr()))))
		},
	}
	eachEngine(t, func(t *testing.T, config fabric.Config) {
		for name, comeAndGo := range ways {
			t.Run(name, func(t *testing.T) {
				d := openDomain(t, config)
				q := must(d.NewRecvQueue(fabric.RecvQueueConfig{MaxHeld: maxHeld}))
				for peer := range uint64(peers) {
					comeAndGo(t, d, q, func(send func(msg.Send) error) {
						for i := range uint64(3) {
							m := tagged(10*peer+i, make([]byte, size))
							m.Level = op.Delivered
							check(t, send(m))
						}
					})
				}
				// The queue takes 16 of the 18. The first to leave has lost its last two.
				if s := d.Stats(); s.Evictions != 2 || s.HeldMessages != 16 {
					t.Errorf("%d messages are evicted and %d held", s.Evictions, s.HeldMessages)
				}
				for _, want := range []uint64{0, 10, 11, 12, 20} {
					if c := must(q.RecvMsg(bounded(t), forTag(0, ^uint64(0), 0, make([]byte, size)))); c.Tag != want {
						t.Fatalf("received tag %d, want %d", c.Tag, want)
					}
				}
			})
		}
	})
}

func TestDiscardedRepliesLeaveNoBacklog(t *testing.T) {
	eachEngine(t, func(t *testing.T, config fabric.Config) {
		client, server := newPair(t, config, backlogOf(16<<10))
		ctx, reply := bounded(t), pattern(4<<10, 1)
		ended, cancel := context.WithCancel(ctx)
		cancel()
		for id := range uint64(200) {
			wanted := forTag(id, 0, 0, make([]byte, len(reply)))
			_, err := client.RecvMsg(ended, wanted)
			wantErr(t, err, context.Canceled)
			late := tagged(id, reply)
			late.Level = op.Delivered
			if id%2 == 0 { // before it comes, and after
				check(t, client.Discard(wanted))
				check(t, server.SendMsg(ctx, late))
			} else {
				check(t, server.SendMsg(ctx, late))
				check(t, client.Discard(wanted))
			}
		}
		if s := client.Stats(); s.HeldMessages != 0 || s.RecvsPosted != 0 || s.Recvs != 0 {
			t.Errorf("%d messages are held, %d receives posted and %d counted", s.HeldMessages, s.RecvsPosted, s.Recvs)
		}
		check(t, server.SendMsg(ctx, tagged(0, reply))) // each discard drops only one
		got := make([]byte, len(reply))
		if must(client.RecvMsg(ctx, forTag(0, 0, 0, got))); !bytes.Equal(got, reply) {
			t.Error("a later reply is corrupt")
		}
		wantErr(t, client.Discard(msg.Recv{Tag: 1}), op.ErrInvalid)
	})
}

func TestDiscardsThatNothingMatchesAreBounded(t *testing.T) {
	testenv.CheckLeaks(t)
	const limit = 1 << 16
	client, _ := newPair(t, fabric.Config{})
	for id := range uint64(limit + 100) {
		check(t, client.Discard(forTag(id, 0, 0, nil)))
	}
	if _, out := client.domain.Records(); out != limit {
		t.Errorf("%d discards wait, want %d", out, limit)
	}
	check(t, client.Close())
	if _, out := client.domain.Records(); out != 0 {
		t.Errorf("%d discards outlive their endpoint", out)
	}
}
