package fabric_test

import (
	"errors"
	"runtime"
	"testing"

	"github.com/ringfab/ringfab/fabric"
	"github.com/ringfab/ringfab/internal/testenv"
	"github.com/ringfab/ringfab/netconn"
	"github.com/ringfab/ringfab/op"
)

func TestEndpointsShareOneSendDepth(t *testing.T) {
	testenv.CheckLeaks(t)
	ctx, d := bounded(t), openDomain(t, fabric.Config{})
	shared := must(d.NewSendQueue(fabric.SendQueueConfig{Depth: 3}))
	var clients, servers [2]*end
	for i := range clients {
		clients[i], servers[i] = &end{domain: d, cq: must(d.NewCQ(fabric.CQConfig{}))}, newEnd(t, fabric.Config{})
		clients[i].config.Queues = fabric.Queues{CQ: clients[i].cq, SendQueue: shared, SendDepth: 2}
		connectEnds(t, clients[i], servers[i])
	}
	a, b := clients[0], clients[1]
	check(t, errors.Join(a.PostSendMsg(matched(nil, 1)), a.PostSendMsg(matched(nil, 2))))
	wantErr(t, a.PostSend(nil, 3), op.ErrQueueFull) // its own depth
	check(t, b.PostSendMsg(matched(nil, 4)))
	wantErr(t, b.PostSend(nil, 5), op.ErrQueueFull) // the shared one
	if b.SendSpace() != 0 {
		t.Errorf("there seems to be room for %d", b.SendSpace())
	}
	waited := background(func() error { return b.WaitSendSpace(ctx) })
	must(servers[0].Recv(ctx, nil))
	check(t, waited())
	expect(t, a.cq, op.Send, 1)

	check(t, a.PostSendMsg(matched(nil, 6)))
	waited = background(func() error { return b.WaitSendSpace(ctx) })
	check(t, a.Close())
	check(t, waited())

	_, err := d.NewSendQueue(fabric.SendQueueConfig{Depth: -1})
	wantErr(t, err, op.ErrInvalid)
	_, err = servers[0].domain.OpenRDM("127.0.0.1:0", fabric.RDMConfig{Queues: fabric.Queues{SendQueue: shared}})
	wantErr(t, err, op.ErrInvalid)
}

func TestASendQueueBoundsWhatStalledPeersCost(t *testing.T) {
	testenv.CheckLeaks(t)
	const peers, depth, size = 24, 64, 8 << 10
	e, payload := newEnd(t, fabric.Config{ManualProgress: true}), make([]byte, size)
	e.config.SendQueue = must(e.domain.NewSendQueue(fabric.SendQueueConfig{Depth: depth}))
	e.config.SendDepth = depth / peers // or the first peer would take all places
	var all []*fabric.Endpoint
	for range peers {
		connectRaw(t, e, 0) // which never reads
		all = append(all, e.Endpoint)
	}
	defer limitHeap(t, 4*depth*size)()
	var done [depth]op.Completion
	for _, ep := range all {
		for completed := 1; completed > 0; completed = must(e.cq.Poll(done[:])) {
			for ep.PostSend(payload, 0) == nil {
			}
		}
	}
	if s := e.domain.Stats(); s.SendsPending > depth || s.Sends == 0 {
		t.Errorf("%d sends are pending, after %d", s.SendsPending, s.Sends)
	}
}

func TestBlockingCallsLeaveASharedDepthToPosts(t *testing.T) {
	testenv.CheckLeaks(t)
	client, server := newEnd(t, fabric.Config{}), newEnd(t, fabric.Config{})
	client.config.SendQueue = must(client.domain.NewSendQueue(fabric.SendQueueConfig{Depth: 1}))
	connectEnds(t, client, server)
	sent := background(func() error { return client.SendMsg(bounded(t), matched(nil, 0)) })
	eventually(t, "it waits", func() bool { return server.Stats().HeldMessages == 1 })
	check(t, client.PostSend(nil, 1))
	must(server.Recv(bounded(t), nil))
	check(t, sent())
}

func TestAWaitForASharedDepthEndsWithItsEndpoint(t *testing.T) {
	testenv.CheckLeaks(t)
	e := newEnd(t, fabric.Config{})
	e.config.SendQueue = must(e.domain.NewSendQueue(fabric.SendQueueConfig{Depth: 1}))
	connectEnds(t, e, newEnd(t, fabric.Config{}))
	check(t, e.PostSendMsg(matched(nil, 1)))
	for range 20 {
		connectEnds(t, e, newEnd(t, fabric.Config{}))
		waited := background(func() error { return e.WaitSendSpace(bounded(t)) })
		runtime.Gosched()
		check(t, e.Close())
		wantErr(t, waited(), op.ErrClosed)
	}
}

func TestAllWhoWaitForASharedDepthHearOfAPlaceThatStaysFree(t *testing.T) {
	testenv.CheckLeaks(t)
	ctx, client, server := bounded(t), newEnd(t, fabric.Config{}), newEnd(t, fabric.Config{})
	client.config.SendQueue = must(client.domain.NewSendQueue(fabric.SendQueueConfig{Depth: 1}))
	connectEnds(t, client, server)
	for range 20 {
		check(t, client.PostSendMsg(matched(nil, 1)))
		wait := func() error { return client.WaitSendSpace(ctx) }
		first, second, third := background(wait), background(wait), background(wait)
		must(server.Recv(ctx, nil))
		check(t, errors.Join(first(), second(), third()))
	}
}

// Release 9e01acb needs that message to tell the end of a stream from a reset.
func TestAStreamWithASendQueueEndsInAnEmptyMessage(t *testing.T) {
	testenv.CheckLeaks(t)
	client, server := newEnd(t, fabric.Config{}), newEnd(t, fabric.Config{})
	client.config.SendQueue = must(client.domain.NewSendQueue(fabric.SendQueueConfig{}))
	connectEnds(t, client, server)
	check(t, netconn.New(client.Endpoint).Close())
	_, err := server.Recv(bounded(t), nil)
	check(t, err)
}
