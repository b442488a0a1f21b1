package fabric_test

import (
	"bytes"
	"testing"

	"github.com/ringfab/ringfab/fabric"
	"github.com/ringfab/ringfab/internal/testenv"
	"github.com/ringfab/ringfab/msg"
	"github.com/ringfab/ringfab/op"
	"github.com/ringfab/ringfab/rma"
)

func tagged(tag uint64, p []byte) msg.Send {
	return msg.Send{Bufs: [][]byte{p}, Tagged: true, Tag: tag, ID: tag}
}

func forTag(tag, ignore, id uint64, p []byte) msg.Recv {
	return msg.Recv{Bufs: [][]byte{p}, Tagged: true, Tag: tag, Ignore: ignore, ID: id}
}

func TestTagsMatchInPostingOrder(t *testing.T) {
	eachEngine(t, func(t *testing.T, config fabric.Config) {
		client, server := newPair(t, config)
		check(t, server.PostRecv(nil, 99))
		for id, recv := range [][2]uint64{{0x21, 0}, {0x10, 0xf}, {0x11, 0}, {0, 1<<64 - 1}, {0x11, 0}} {
			check(t, server.PostRecvMsg(forTag(recv[0], recv[1], uint64(id), nil)))
		}
		for _, step := range [][2]uint64{{0x11, 1}, {0x11, 2}, {0x11, 3}, {0x21, 0}, {0x11, 4}} {
			check(t, client.SendMsg(bounded(t), tagged(step[0], nil)))
			if c := expect(t, server.cq, op.Recv, step[1]); c.Tag != step[0] {
				t.Fatalf("got tag %#x, want %#x", c.Tag, step[0])
			}
		}
	})
}

func TestTenThousandTags(t *testing.T) {
	testenv.CheckLeaks(t)
	const count = 10_000
	client, server := newEnd(t, fabric.Config{}), newEnd(t, fabric.Config{})
	server.config.CQ = must(server.domain.NewCQ(fabric.CQConfig{Size: count}))
	connectEnds(t, client, server)
	ctx := bounded(t)
	for tag := range uint64(count) {
		check(t, server.PostRecvMsg(forTag(tag<<40, 0, tag, nil)))
	}
	for tag := range uint64(count) {
		check(t, client.SendMsg(ctx, tagged((count-1-tag)<<40, nil)))
	}
	for tag := range uint64(count) {
		expect(t, server.config.CQ, op.Recv, count-1-tag)
	}
}

func TestLargeUnexpectedTagsAreTakenInAnyOrder(t *testing.T) {
	eachEngine(t, func(t *testing.T, config fabric.Config) {
		client, server := newPair(t, config)
		const count, size = 12, 1 << 20 // three times the backlog
		ctx := bounded(t)
		for tag := range uint64(count) {
			check(t, client.PostSendMsg(tagged(tag, pattern(size, tag))))
		}
		eventually(t, "the last is known", func() bool {
			c, found := server.Peek(forTag(count-1, 0, 0, nil))
			return found && c.Len == size
		})
		if held := server.Stats().HeldBytes; held > 4<<20 {
			t.Errorf("%d bytes are held", held)
		}
		if !client.Cancel(count - 2) {
			t.Fatal("a message that waits at its sender could not be cancelled")
		}
		got := make([]byte, size)
		for tag := uint64(count - 1); tag < count; tag-- {
			if tag == count-2 {
				continue
			}
			if must(server.RecvMsg(ctx, forTag(tag, 0, 0, got))); !bytes.Equal(got, pattern(size, tag)) {
				t.Fatalf("message %d arrived changed", tag)
			}
		}
		check(t, client.Flush(ctx))
		if c, found := server.Peek(forTag(0, 1<<64-1, 0, nil)); found {
			t.Errorf("message %d is left over", c.Tag)
		}
	})
}

func TestWhatAStockPeerCannotTakeIsRefusedLocally(t *testing.T) {
	testenv.CheckLeaks(t)
	client, server := newPair(t, fabric.Config{}, stock)
	remote := must(server.Register(bytesOf(make([]uint64, 1)), anyAccess)).Remote()
	wantErr(t, client.PostSendMsg(tagged(1, nil)), op.ErrUnsupported)
	wantErr(t, client.PostAtomic(rma.Atomic{Op: rma.Add, Remote: remote}), op.ErrUnsupported)
	check(t, client.Flush(bounded(t)))
	expectNone(t, client.cq)
}
