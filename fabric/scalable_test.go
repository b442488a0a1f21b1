package fabric_test

import (
	"errors"
	"fmt"
	"testing"

	"github.com/ringfab/ringfab/cm"
	"github.com/ringfab/ringfab/fabric"
	"github.com/ringfab/ringfab/internal/testenv"
	"github.com/ringfab/ringfab/msg"
	"github.com/ringfab/ringfab/op"
)

// newScalable returns the contexts of one endpoint, each on a domain of its own.
func newScalable(t *testing.T, config fabric.Config, addr string, options cm.Options, n int) []*node {
	t.Helper()
	nodes, contexts := make([]*node, n), make([]fabric.ScalableContext, n)
	for i := range nodes {
		d := openDomain(t, config)
		nodes[i] = &node{domain: d, cq: must(d.NewCQ(fabric.CQConfig{}))}
		contexts[i] = fabric.ScalableContext{Domain: d, Queues: fabric.Queues{CQ: nodes[i].cq}}
	}
	for i, r := range must(fabric.OpenScalable(addr, fabric.RDMConfig{Conn: options}, contexts)) {
		nodes[i].RDM = r
	}
	return nodes
}

func TestEveryContextReachesEveryOther(t *testing.T) {
	eachEngineAndTLS(t, func(t *testing.T, config fabric.Config, secure func(*fabric.EndpointConfig)) {
		const each = 2
		var options fabric.EndpointConfig
		secure(&options)
		ctx := bounded(t)
		all := append(newScalable(t, config, "127.0.0.1:0", options.Conn, each), newScalable(t, config, "127.0.0.1:0", options.Conn, each)...)
		for i, n := range all { // the dials cross
			for j, to := range all {
				check(t, n.PostSend(must(n.InsertScalable(to.Addr(), j%each)), []byte{byte(i), byte(j)}, 0))
			}
		}
		for j, n := range all {
			for range all {
				var got [2]byte
				_, from, err := n.Recv(ctx, got[:])
				check(t, err)
				if addr, index, _ := n.LookupScalable(from); int(got[1]) != j || addr != all[got[0]].Addr() || index != int(got[0])%each {
					t.Fatalf("%d got the message %v from context %d of %v", j, got, index, addr)
				}
			}
			if expectAll(t, n.cq, len(all)); len(n.Peers()) != len(all) {
				t.Errorf("%d has %d peers", j, len(n.Peers()))
			}
		}
		for i := range all {
			check(t, all[len(all)-1-i].Shutdown(ctx))
		}
	})
}

func TestAContextWorksWhileTheFirstDomainStandsStill(t *testing.T) {
	testenv.CheckLeaks(t)
	ctx, client := bounded(t), plainNode(t, fabric.Config{})
	first, second := openDomain(t, fabric.Config{ManualProgress: true}), openDomain(t, fabric.Config{})
	server := must(fabric.OpenScalable("127.0.0.1:0", fabric.RDMConfig{}, []fabric.ScalableContext{{Domain: first}, {Domain: second}}))
	to, block := must(client.InsertScalable(server[0].Addr(), 1)), pattern(1<<20, 1)
	remote := must(second.Register(make([]byte, len(block)), anyAccess)).Remote()
	written := background(func() error { return client.Write(ctx, to, block, remote) })
	eventually(t, "both lanes are open", func() bool {
		first.Progress()
		health := client.Link(to).Health()
		return health.BulkLane
	})
	check(t, written())
	defer first.Freeze()()
	got := make([]byte, len(block))
	check(t, client.Read(ctx, to, got, remote))
	wantSame(t, got, block)
}

func TestAStockPeerAndAScalableEndpoint(t *testing.T) {
	testenv.CheckLeaks(t)
	ctx, got := bounded(t), make([]byte, 1)
	contexts, stock := newScalable(t, fabric.Config{}, "127.0.0.1:0", cm.Options{}, 3), newNode(t, fabric.Config{}, "127.0.0.1:0", fabric.RDMConfig{Conn: asStock})
	first, _ := greet(t, stock, contexts[0], contexts[0].Addr())
	for i, n := range contexts {
		to, from := greet(t, n, stock, stock.Addr())
		check(t, stock.Send(ctx, from, []byte{byte(i)}))
		if must(n.RecvMsg(ctx, msg.Recv{Bufs: [][]byte{got}, From: to})); int(got[0]) != i || (from == first) != (i == 0) {
			t.Fatalf("context %d got the answer for %d", i, got[0])
		}
	}
	err := contexts[0].Flush(ctx, must(contexts[0].InsertScalable(stock.Addr(), 1)))
	wantErr(t, err, op.ErrNotOffered, op.ErrNotSent)
	if s := stock.Stats(); s.Connections != len(contexts) || s.Accepted+s.Dialed != uint64(len(contexts)) {
		t.Errorf("connections have replaced each other: %+v", s)
	}
	newcomer := plainNode(t, fabric.Config{})
	wantErr(t, newcomer.Flush(ctx, must(newcomer.InsertScalable(stock.Addr(), 1))), op.ErrNotOffered)
	_, err = stock.InsertScalable(contexts[0].Addr(), 1)
	wantErr(t, err, op.ErrInvalid)
}

func TestAContextThatIsNotThere(t *testing.T) {
	testenv.CheckLeaks(t)
	ctx, client := bounded(t), plainNode(t, fabric.Config{})
	contexts := newScalable(t, fabric.Config{}, "127.0.0.1:0", cm.Options{}, 2)
	addr := contexts[0].Addr()
	err := client.Flush(ctx, must(client.InsertScalable(addr, 2)))
	if wantErr(t, err, op.ErrNotOffered); !errors.Is(err, op.ErrNotSent) || fmt.Sprint(err)[:21] != "connect to context 2 " {
		t.Errorf("the error is %q", err)
	}
	wantErr(t, contexts[1].Flush(ctx, must(contexts[1].InsertScalable(client.Addr(), 1))), op.ErrNotOffered)
	for _, index := range []int{-1, 1 << 16} {
		_, err := client.InsertScalable(addr, index)
		wantErr(t, err, op.ErrInvalid)
	}

	// One that has closed is waited for, as any RDM is.
	check(t, contexts[1].Close())
	check(t, client.PostSend(must(client.InsertScalable(addr, 1)), nil, 1))
	greet(t, client, contexts[0], addr)
	check(t, contexts[0].Close())
	_, _, err = newScalable(t, fabric.Config{}, addr.String(), cm.Options{}, 2)[1].Recv(ctx, nil)
	check(t, err)
}

func TestAContextIsWaitedForBehindAProxyThatHangsUp(t *testing.T) {
	testenv.CheckLeaks(t)
	client := plainNode(t, fabric.Config{})
	proxy, addr := rawListen(t)
	check(t, client.PostSend(must(client.InsertScalable(addr, 1)), nil, 1))
	for range 10 {
		check(t, must(proxy.Accept()).Close())
	}
	check(t, proxy.Close())
	newScalable(t, fabric.Config{}, addr.String(), cm.Options{}, 2)
	expect(t, client.cq, op.Send, 1)
}

func TestBadScalableEndpointsLeaveNothingOpen(t *testing.T) {
	testenv.CheckLeaks(t)
	d, other := openDomain(t, fabric.Config{}), newEnd(t, fabric.Config{})
	for name, tc := range map[string]struct {
		config   fabric.RDMConfig
		contexts []fabric.ScalableContext
	}{
		"no contexts":      {},
		"no domain":        {contexts: []fabric.ScalableContext{{Domain: d}, {}}},
		"shared queues":    {fabric.RDMConfig{Queues: fabric.Queues{Backlog: 1 << 20}}, []fabric.ScalableContext{{Domain: d}}},
		"no extensions":    {fabric.RDMConfig{Conn: asStock}, []fabric.ScalableContext{{Domain: d}}},
		"another's queues": {contexts: []fabric.ScalableContext{{Domain: d}, {Domain: d, EQ: other.eq}}},
	} {
		if _, err := fabric.OpenScalable("127.0.0.1:0", tc.config, tc.contexts); !errors.Is(err, op.ErrInvalid) || len(d.RDMs()) > 0 {
			t.Errorf("%s gives %v, and leaves %d open", name, err, len(d.RDMs()))
		}
	}
}
