package fabric_test

import (
	"bytes"
	"context"
	"testing"

	"github.com/ringfab/ringfab/fabric"
	"github.com/ringfab/ringfab/mr"
	"github.com/ringfab/ringfab/msg"
	"github.com/ringfab/ringfab/op"
	"github.com/ringfab/ringfab/rma"
)

// linkEnd is a link, with the CQ of its posts.
type linkEnd struct {
	fabric.Link
	cq *fabric.CQ
}

func linkNodes(t *testing.T, a, b *node) (near, far linkEnd) {
	t.Helper()
	near = linkEnd{a.Link(must(a.Insert(b.Addr()))), a.cq}
	far = linkEnd{b.Link(must(b.Insert(a.Addr()))), b.cq}
	check(t, near.Send(bounded(t), nil))
	must(far.Recv(bounded(t), nil))
	return near, far
}

func eachKindOfLink(t *testing.T, test func(t *testing.T, near, far linkEnd)) {
	t.Run("Endpoint", func(t *testing.T) {
		client, server := newPair(t, fabric.Config{})
		test(t, linkEnd{client.Link(), client.cq}, linkEnd{server.Link(), server.cq})
	})
	t.Run("RDM", func(t *testing.T) {
		near, far := linkNodes(t, plainNode(t, fabric.Config{}), plainNode(t, fabric.Config{}))
		test(t, near, far)
	})
}

func TestALinkMovesMessages(t *testing.T) {
	eachKindOfLink(t, func(t *testing.T, near, far linkEnd) {
		ctx, got := bounded(t), make([]byte, 8)
		tagged := func(tag uint64) msg.Recv { return msg.Recv{Bufs: [][]byte{got}, Tagged: true, Tag: tag, ID: tag} }
		check(t, far.PostRecv(got, 1))
		check(t, near.PostSend([]byte("one"), 2))
		expect(t, near.cq, op.Send, 2)
		if c := expect(t, far.cq, op.Recv, 1); string(got[:c.Len]) != "one" || c.Peer != far.Peer() {
			t.Errorf("got %q in %+v", got, c)
		}

		check(t, far.Discard(tagged(3)))
		check(t, far.PostRecvMsg(tagged(4)))
		check(t, near.SendMsg(ctx, msg.Send{Tagged: true, Tag: 3}))
		check(t, near.PostSendMsg(msg.Send{Tagged: true, Tag: 4, Silent: true}))
		check(t, near.SendMsg(ctx, msg.Send{Bufs: [][]byte{[]byte("five")}, Tagged: true, Tag: 5}))
		check(t, near.Flush(ctx))
		expect(t, far.cq, op.Recv, 4)
		if _, held := far.Peek(tagged(3)); held {
			t.Error("a discarded message is held")
		}
		_, claim, err := far.Probe(ctx, tagged(5))
		check(t, err)
		if c := must(far.RecvMsg(ctx, msg.Recv{Bufs: [][]byte{got}, Claim: claim})); string(got[:c.Len]) != "five" {
			t.Errorf("the claim gave %q", got[:c.Len])
		}
		space := far.RecvSpace()
		check(t, far.PostRecv(got, 6))
		if far.RecvSpace() != space-1 || !far.Cancel(6) {
			t.Error("a posted receive takes no space, or cannot be cancelled")
		}
		wantErr(t, nextCompletion(t, far.cq).Err, op.ErrCanceled)
		check(t, near.WaitSendSpace(ctx))
		if !near.Health().Connected || near.SendSpace() != 1024 || near.Context().Err() != nil || near.TLS() != nil {
			t.Errorf("an idle link has %+v and room for %d", near.Health(), near.SendSpace())
		}
	})
}

func TestALinkReachesMemory(t *testing.T) {
	eachKindOfLink(t, func(t *testing.T, near, far linkEnd) {
		ctx, want, got := bounded(t), pattern(32, 1), make([]byte, 32)
		remote := must(far.Register(bytesOf(make([]uint64, 5)), anyAccess)).Remote()
		part := func(p []byte, i int) ([][]byte, []mr.Remote) {
			return [][]byte{p[8*i:][:8]}, []mr.Remote{slice(remote, 8*i, 8)}
		}
		var w [2]rma.Write
		var r [2]rma.Read
		for i := range 2 {
			w[i].Bufs, w[i].Remotes = part(want, 2+i)
			r[i].Bufs, r[i].Remotes = part(got, 2+i)
		}
		w[0].Silent, r[0].Silent = true, true
		add := rma.Atomic{Op: rma.Add, Operand: 7, Remote: slice(remote, 32, 8), Silent: true}
		check(t, near.PostWrite(want[:8], remote, 1))
		check(t, near.PostWriteMsg(w[0]))
		check(t, near.Write(ctx, want[8:16], slice(remote, 8, 8)))
		check(t, near.WriteMsg(ctx, w[1]))
		check(t, near.PostRead(got[:8], remote, 2))
		check(t, near.PostReadMsg(r[0]))
		check(t, near.Read(ctx, got[8:16], slice(remote, 8, 8)))
		check(t, near.ReadMsg(ctx, r[1]))
		check(t, near.PostAtomic(add))
		expect(t, near.cq, op.Write, 1)
		expect(t, near.cq, op.Read, 2)
		if old := must(near.Atomic(ctx, add)); old != 7 || !bytes.Equal(got, want) {
			t.Errorf("the word was %d, and %x read back as %x", old, want, got)
		}
	})
}

func TestALinkOfAnRDMHearsOnlyItsPeer(t *testing.T) {
	server, a, b := plainNode(t, fabric.Config{}), plainNode(t, fabric.Config{}), plainNode(t, fabric.Config{})
	fromA, toA := linkNodes(t, a, server)
	fromB, toB := linkNodes(t, b, server)
	ctx, got := bounded(t), make([]byte, 1)
	check(t, toA.PostRecv(got, 1))
	check(t, toA.PostRecvMsg(msg.Recv{From: toB.Peer(), ID: 2}))
	check(t, fromB.Send(ctx, []byte("b")))
	check(t, fromB.Flush(ctx))
	expectNone(t, server.cq)
	if _, held := toA.Peek(msg.Recv{}); held {
		t.Error("a link sees another peer's message")
	}
	check(t, fromA.Send(ctx, []byte("a")))
	if expect(t, server.cq, op.Recv, 1); string(got) != "a" {
		t.Errorf("got %q", got)
	}
	for _, nobody := range []op.Peer{op.AnyPeer, 12345} {
		link := server.Link(nobody)
		_, recvErr := link.Recv(ctx, got)
		_, registerErr := link.Register(got, anyAccess)
		for _, err := range []error{recvErr, registerErr, link.PostRecv(got, 0), link.Send(ctx, got), context.Cause(link.Context())} {
			wantErr(t, err, op.ErrUnknownPeer)
		}
	}
}

func TestALinksReceivesEndWithItsPeer(t *testing.T) {
	server, client := plainNode(t, fabric.Config{}), plainNode(t, fabric.Config{})
	_, link := linkNodes(t, client, server)
	check(t, server.PostRecv(nil, 1))
	check(t, link.PostRecv(nil, 2))
	check(t, client.Shutdown(bounded(t)))
	if c := nextCompletion(t, server.cq); c.ID != 2 || c.Err == nil || c.Peer != link.Peer() {
		t.Errorf("got %+v, want the link's receive to fail", c)
	}
	expectNone(t, server.cq)
}
