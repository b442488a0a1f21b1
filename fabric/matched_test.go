package fabric_test

import (
	"testing"

	"github.com/ringfab/ringfab/fabric"
	"github.com/ringfab/ringfab/internal/testenv"
	"github.com/ringfab/ringfab/msg"
	"github.com/ringfab/ringfab/op"
	"github.com/ringfab/ringfab/rma"
)

func matched(p []byte, id uint64) msg.Send {
	return msg.Send{Bufs: [][]byte{p}, ID: id, Level: op.Matched}
}

func TestAMatchedSendWaitsForItsReceive(t *testing.T) {
	eachEngine(t, func(t *testing.T, config fabric.Config) {
		ctx := bounded(t)
		client, server := newPair(t, config)
		remote := must(server.Register(make([]byte, 1), anyAccess)).Remote()
		for _, size := range []int{0, 64, 3 << 20} {
			sent, got := pattern(size, 1), make([]byte, size)
			check(t, client.PostSendMsg(matched(sent, 1)))
			_, claim := claimNext(t, server, msg.Recv{})
			check(t, client.Read(ctx, make([]byte, 1), remote)) // any answer has come by now
			expectNone(t, client.cq)
			must(server.RecvMsg(ctx, msg.Recv{Bufs: [][]byte{got}, Claim: claim}))
			expect(t, client.cq, op.Send, 1)
			wantSame(t, got, sent)
		}
		check(t, client.PostSendMsg(matched([]byte("never"), 2)))
		client.Cancel(2)
		wantErr(t, nextCompletion(t, client.cq).Err, op.ErrCanceled, op.ErrNotSent)
		mustCarry(t, client.Endpoint, server.Endpoint)
	})
}

func TestABlockingMatchedSendHoldsUpNoOtherGoroutine(t *testing.T) {
	testenv.CheckLeaks(t)
	ctx := bounded(t)
	client, server := newPair(t, fabric.Config{})
	check(t, client.PostSendMsg(msg.Send{Level: op.Matched, Tagged: true, Silent: true, ID: 1}))
	sent := background(func() error { return client.SendMsg(ctx, msg.Send{Level: op.Matched, Tagged: true, Tag: 2}) })
	eventually(t, "both are announced", func() bool { return server.Stats().HeldMessages == 2 })
	client.Cancel(1)
	check(t, client.Write(ctx, []byte{2}, must(server.Register(make([]byte, 1), anyAccess)).Remote()))
	must(server.RecvMsg(ctx, forTag(2, 0, 0, nil)))
	check(t, sent())
}

func TestWhatAStockPeerLacksIsRefused(t *testing.T) {
	testenv.CheckLeaks(t)
	client, server := plainNode(t, fabric.Config{}), newNode(t, fabric.Config{}, "127.0.0.1:0", fabric.RDMConfig{Conn: asStock})
	to := must(client.Insert(server.Addr()))
	posts := []func() error{
		func() error { return client.PostSendMsg(to, matched(nil, 0)) },
		func() error {
			return client.PostAtomic(to, rma.Atomic{Op: rma.Add, Operands: []float64{1}, Remote: anyRemote})
		},
	}
	for _, post := range posts { // before the handshake, or just after it
		err := post()
		if err == nil {
			err = nextCompletion(t, client.cq).Err
			wantErr(t, err, op.ErrNotSent)
		}
		wantErr(t, err, op.ErrUnsupported)
		wantErr(t, post(), op.ErrUnsupported)
		check(t, client.Remove(to))
		to = must(client.Insert(server.Addr()))
	}
	wantErr(t, client.PostWriteMsg(to, rma.Write{Level: op.Matched}), op.ErrInvalid)
}
