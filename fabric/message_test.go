package fabric_test

import (
	"bytes"
	"slices"
	"testing"

	"github.com/ringfab/ringfab/fabric"
	"github.com/ringfab/ringfab/msg"
	"github.com/ringfab/ringfab/op"
)

// sizes lie on both sides of each threshold in the data path.
var sizes = []int{0, 1, 64, 4096, 8192, 8193, 16383, 16384, 65536, 262145, 1 << 20, 2<<20 - 128, 2 << 20, 9<<20 + 3}

func TestMessagesOfEverySize(t *testing.T) {
	eachDialect(t, func(t *testing.T, client, server *end) {
		ctx := bounded(t)
		for i, size := range sizes {
			for _, level := range []op.Level{op.Local, op.Delivered} {
				sent, got := pattern(size, uint64(i)), make([]byte, size+1)
				done := background(func() error { return client.SendMsg(ctx, msg.Send{Bufs: [][]byte{sent}, Level: level}) })
				n, err := server.Recv(ctx, got)
				check(t, err)
				check(t, done())
				if !bytes.Equal(got[:n], sent) {
					t.Fatalf("a %v message of %d bytes arrived as %d other ones", level, size, n)
				}
			}
		}
	})
}

func TestPostsKeepTheirOrder(t *testing.T) {
	eachDialect(t, func(t *testing.T, client, server *end) {
		all := slices.Concat(sizes, sizes[:9], sizes[:9])
		for i, size := range all {
			check(t, client.PostSend(pattern(size, uint64(i)), uint64(i)))
		}
		bufs := make([][]byte, len(all))
		for i, size := range all {
			bufs[i] = make([]byte, size)
			check(t, server.PostRecv(bufs[i], uint64(i)))
		}
		for i, size := range all {
			c := expect(t, server.cq, op.Recv, uint64(i))
			if c.Len != size || c.Peer != server.Peer() || !bytes.Equal(bufs[i], pattern(size, uint64(i))) {
				t.Fatalf("message %d of %d bytes arrived as %+v", i, size, c)
			}
			expect(t, client.cq, op.Send, uint64(i))
		}
	})
}

func split(p []byte, cuts ...int) (parts [][]byte) {
	last := 0
	for _, cut := range cuts {
		parts, last = append(parts, p[last:cut]), cut
	}
	return append(parts, p[last:])
}

func TestScatterGatherWithData(t *testing.T) {
	eachDialect(t, func(t *testing.T, client, server *end) {
		for _, size := range []int{100, 300_000} {
			sent, got := pattern(size, 1), make([]byte, size)
			check(t, server.PostRecvMsg(msg.Recv{Bufs: split(got, 1, 1, size/2), ID: 1}))
			check(t, client.SendMsg(bounded(t), msg.Send{Bufs: split(sent, 0, 7, size-1), Data: 42, HasData: true}))
			if c := expect(t, server.cq, op.Recv, 1); !c.HasData || c.Data != 42 || !bytes.Equal(got, sent) {
				t.Fatalf("%d bytes arrived as %+v", size, c)
			}
		}
	})
}

func TestTruncationSparesTheNextMessage(t *testing.T) {
	eachDialect(t, func(t *testing.T, client, server *end) {
		for _, size := range []int{11, 100_000, 5 << 20} {
			sent, got := pattern(size, 1), make([]byte, 10)
			check(t, client.PostSendMsg(msg.Send{Bufs: [][]byte{sent}, Silent: true}))
			check(t, client.PostSend([]byte("next"), 2))
			c, err := server.RecvMsg(bounded(t), msg.Recv{Bufs: [][]byte{got}})
			wantErr(t, err, op.ErrTruncated)
			if c.Len != 10 || c.Excess != size-10 || !bytes.Equal(got, sent[:10]) {
				t.Fatalf("%d bytes were truncated as %+v", size, c)
			}
			if n := must(server.Recv(bounded(t), got)); string(got[:n]) != "next" {
				t.Fatalf("the next message is %q", got[:n])
			}
			expect(t, client.cq, op.Send, 2)
		}
	})
}

func TestInjectGivesItsBufferBackAtOnce(t *testing.T) {
	eachEngine(t, func(t *testing.T, config fabric.Config) {
		client, server := newPair(t, config, func(c *fabric.EndpointConfig) { c.Backlog = 16 << 10 })
		const count = 50 // most of them wait for credit
		buf := make([]byte, msg.MaxInject)
		for i := range uint64(count) {
			copy(buf, pattern(len(buf), i))
			check(t, client.PostSendMsg(msg.Send{Bufs: [][]byte{buf}, Inject: true, Silent: true}))
		}
		for i := range uint64(count) {
			if must(server.Recv(bounded(t), buf)); !bytes.Equal(buf, pattern(len(buf), i)) {
				t.Fatalf("message %d changed after its post", i)
			}
		}
		expectNone(t, client.cq)
		if client.Stats().CreditStalls == 0 {
			t.Error("no inject had to wait")
		}
	})
}

func TestMultiReceive(t *testing.T) {
	for _, tc := range []struct {
		name      string
		heldFirst bool
	}{{"posted first", false}, {"messages first", true}} {
		t.Run(tc.name, func(t *testing.T) {
			eachDialect(t, func(t *testing.T, client, server *end) {
				// Buffer 1 falls under its threshold. The fifth message does not fit in buffer 2.
				lengths := []int{400, 0, 550, 500, 600}
				post := func() {
					for id := range uint64(3) {
						check(t, server.PostRecvMsg(msg.Recv{Bufs: [][]byte{make([]byte, 1000)}, ID: id + 1, Multi: true, MinFree: 100}))
					}
				}
				if !tc.heldFirst {
					post()
				}
				for i, n := range lengths {
					check(t, client.SendMsg(bounded(t), msg.Send{Bufs: [][]byte{pattern(n, uint64(i))}, Level: op.Delivered}))
				}
				if tc.heldFirst {
					post()
				}
				for i, id := range []uint64{1, 1, 1, 2, 3} {
					if i >= 3 {
						expect(t, server.cq, op.Release, id-1)
					}
					if c := expect(t, server.cq, op.Recv, id); !bytes.Equal(c.Buf, pattern(lengths[i], uint64(i))) {
						t.Fatalf("message %d arrived as %d other bytes", i, len(c.Buf))
					}
				}
				server.Cancel(3)
				if c := nextCompletion(t, server.cq); c.Kind != op.Release || len(c.Buf) != 1000 {
					t.Fatalf("the cancelled buffer came back as %+v", c)
				}
				expectNone(t, server.cq)
			})
		})
	}
}

func TestSharedReceiveQueue(t *testing.T) {
	eachEngine(t, func(t *testing.T, config fabric.Config) {
		ctx, server := bounded(t), newEnd(t, config)
		queue := must(server.domain.NewRecvQueue(fabric.RecvQueueConfig{CQ: server.cq}))
		server.config.RecvQueue = queue
		var clients [2]*end
		var accepted [2]*fabric.Endpoint
		for i := range clients {
			clients[i] = newEnd(t, config)
			connectEnds(t, clients[i], server)
			accepted[i] = server.Endpoint
		}
		buf := make([]byte, 1)
		check(t, accepted[0].PostRecv(buf, 7)) // only for the first client
		check(t, queue.PostRecv(buf, 8))
		check(t, clients[1].Send(ctx, []byte{1}))
		if c := expect(t, server.cq, op.Recv, 8); c.Peer != accepted[1].Peer() {
			t.Errorf("the message came from %v, want %v", c.Peer, accepted[1].Peer())
		}
		check(t, queue.PostRecv(buf, 9))
		check(t, clients[0].Close())
		if c := nextCompletion(t, server.cq); c.ID != 7 || c.Err == nil {
			t.Errorf("after its peer closed, got %+v, want the directed receive to fail", c)
		}
		wantErr(t, queue.Close(), op.ErrInvalid)
		check(t, accepted[1].Close())
		check(t, queue.Close())
		wantErr(t, nextCompletion(t, server.cq).Err, op.ErrCanceled)
	})
}

func TestSeparateCQsAndQueueSpace(t *testing.T) {
	eachEngine(t, func(t *testing.T, config fabric.Config) {
		client, server := newEnd(t, config), newEnd(t, config)
		recvCQ := must(client.domain.NewCQ(fabric.CQConfig{Size: 1}))
		client.config.RecvCQ, client.config.SendDepth = recvCQ, 2
		connectEnds(t, client, server)
		check(t, client.PostRecv(nil, 1))
		wantErr(t, client.PostRecv(nil, 2), op.ErrQueueFull)
		large := make([]byte, 3<<20) // it completes only once it is received
		check(t, client.PostSend(large, 3))
		check(t, client.PostSend(large, 4))
		wantErr(t, client.PostSend(nil, 5), op.ErrQueueFull)
		if send, recv := client.SendSpace(), client.RecvSpace(); send != 0 || recv != 0 {
			t.Fatalf("space for %d sends and %d receives, want none", send, recv)
		}
		waited := background(func() error { return client.WaitSendSpace(bounded(t)) })
		must(server.Recv(bounded(t), make([]byte, len(large))))
		check(t, waited())
		check(t, server.Send(bounded(t), nil))
		expect(t, client.cq, op.Send, 3)
		expect(t, recvCQ, op.Recv, 1)
	})
}

func TestReadyServesASelect(t *testing.T) {
	eachEngine(t, func(t *testing.T, config fabric.Config) {
		client, server := newPair(t, config)
		ctx := bounded(t)
		var out [4]op.Completion
		for id := range uint64(200) {
			check(t, server.PostRecv(nil, id))
			ready := server.cq.Ready()
			check(t, client.Send(ctx, nil))
			select {
			case <-ready:
			case <-ctx.Done():
				t.Fatal("the CQ never became ready")
			}
			if n := must(server.cq.Poll(out[:])); n != 1 || out[0].ID != id {
				t.Fatalf("ready, but Poll gave %d completions", n)
			}
		}
		check(t, client.PostShutdown())
		<-server.eq.Ready()
		wantErr(t, expectEvent(t, server.eq, fabric.EventShutdown).Err, op.ErrShutdown)
	})
}
