package fabric_test

import (
	"bytes"
	"errors"
	"net/netip"
	"testing"
	"time"

	"github.com/ringfab/ringfab/cm"
	"github.com/ringfab/ringfab/fabric"
	"github.com/ringfab/ringfab/internal/testenv"
	"github.com/ringfab/ringfab/msg"
	"github.com/ringfab/ringfab/op"
	"github.com/ringfab/ringfab/rma"
)

type node struct {
	*fabric.RDM
	domain *fabric.Domain
	cq     *fabric.CQ
}

func newNode(t testing.TB, config fabric.Config, addr string, rdm fabric.RDMConfig) *node {
	t.Helper()
	n := &node{domain: openDomain(t, config)}
	n.cq = must(n.domain.NewCQ(fabric.CQConfig{}))
	rdm.CQ = n.cq
	n.RDM = must(n.domain.OpenRDM(addr, rdm))
	return n
}

func TestRDMServesASenderThatWasNeverInserted(t *testing.T) {
	eachEngine(t, func(t *testing.T, config fabric.Config) {
		ctx := bounded(t)
		client, server := newNode(t, config, "127.0.0.2:0", fabric.RDMConfig{}), newNode(t, config, "127.0.0.1:0", fabric.RDMConfig{})
		to := must(client.Insert(server.Addr()))
		check(t, client.PostSend(to, []byte("hello"), 1))
		_, from, err := server.Recv(ctx, make([]byte, 5))
		check(t, err)
		if addr, _ := server.Lookup(from); addr != client.Addr() || must(server.Insert(addr)) != from {
			t.Fatalf("the sender is %v, want %v", addr, client.Addr())
		}
		memory, got := bytesOf(make([]uint64, 1<<14)), make([]byte, 8<<14)
		remote := must(server.Register(from, memory, anyAccess)).Remote()
		check(t, client.Write(ctx, to, pattern(len(memory), 1), remote))
		check(t, client.Read(ctx, to, got, remote))
		if !bytes.Equal(got, pattern(len(memory), 1)) {
			t.Error("a write did not read back")
		}
		must(client.Atomic(ctx, to, rma.Atomic{Op: rma.Swap, Remote: must(remote.Range(0, 8))}))

		expect(t, client.cq, op.Send, 1)
		check(t, client.PostRecvMsg(msg.Recv{From: to, ID: 2}))
		check(t, client.Remove(to))
		wantErr(t, nextCompletion(t, client.cq).Err, op.ErrCanceled)
		wantErr(t, client.PostSend(to, nil, 3), op.ErrUnknownPeer)
		if again := must(client.Insert(server.Addr())); again == to {
			t.Error("a Peer value was reused")
		}
	})
}

func TestRDMSimultaneousConnects(t *testing.T) {
	for name, options := range map[string]cm.Options{"extended": {}, "stock": asStock, "tls": {TLS: authority.Config("rank")}} {
		t.Run(name, func(t *testing.T) {
			eachEngine(t, func(t *testing.T, config fabric.Config) {
				const ranks, count = 4, 20
				ctx := bounded(t)
				var nodes [ranks]*node
				for i := range nodes {
					nodes[i] = newNode(t, config, "127.0.0.1:0", fabric.RDMConfig{Conn: options})
				}
				var waits []func() error
				for _, n := range nodes {
					waits = append(waits, background(func() (err error) {
						for _, other := range nodes { // itself too
							for i := range count {
								err = errors.Join(err, n.PostSendMsg(must(n.Insert(other.Addr())), tagged(7, []byte{byte(i)})))
							}
						}
						return err
					}))
				}
				for i, n := range nodes {
					check(t, waits[i]())
					for _, other := range nodes {
						got := []byte{0}
						recv := forTag(7, 0, 0, got)
						recv.From = must(n.Insert(other.Addr()))
						for want := range byte(count) {
							if must(n.RecvMsg(ctx, recv)); got[0] != want {
								t.Fatalf("got message %d, want %d", got[0], want)
							}
						}
					}
					if s := n.Stats(); s.Connections != ranks || s.Errors != 0 {
						t.Errorf("%d connections and %d errors", s.Connections, s.Errors)
					}
				}
				for _, n := range nodes {
					check(t, n.Shutdown(ctx))
				}
			})
		})
	}
}

func TestRDMReachesAPeerThatStartsLateAndRestarts(t *testing.T) {
	if !testenv.InNamespace(t) { // so that nobody else takes the port meanwhile
		return
	}
	eachEngine(t, func(t *testing.T, config fabric.Config) {
		const addr = "127.0.0.1:7000"
		ctx, client := bounded(t), newNode(t, config, "127.0.0.1:0", fabric.RDMConfig{})
		to := must(client.Insert(netip.MustParseAddrPort(addr)))
		for life := range byte(3) {
			check(t, client.PostSendMsg(to, msg.Send{Bufs: [][]byte{{life}}, Level: op.Delivered, ID: 1}))
			check(t, client.PostRecvMsg(msg.Recv{From: to, ID: 2}))
			check(t, client.PostRecv(nil, 3))
			client.domain.Progress()
			server, got := newNode(t, config, addr, fabric.RDMConfig{}), []byte{99}
			if _, _, err := server.Recv(ctx, got); err != nil || got[0] != life {
				t.Fatalf("life %d got %d and %v", life, got[0], err)
			}
			expect(t, client.cq, op.Send, 1)
			check(t, server.domain.Close())
			if c := nextCompletion(t, client.cq); c.ID != 2 || !errors.Is(c.Err, op.ErrReset) {
				t.Fatalf("after the peer died, got %+v", c)
			}
			expectNone(t, client.cq)
		}
		impatient := newNode(t, config, "127.0.0.1:0", fabric.RDMConfig{Conn: cm.Options{ConnectTimeout: 20 * time.Millisecond}})
		wantErr(t, impatient.Send(ctx, must(impatient.Insert(netip.MustParseAddrPort(addr))), nil), op.ErrTimedOut, op.ErrNotSent)
	})
}

func TestRDMAnswersAnUndialableClientOnItsOwnConnection(t *testing.T) {
	eachEngine(t, func(t *testing.T, config fabric.Config) {
		ctx, server := bounded(t), newNode(t, config, "127.0.0.1:0", fabric.RDMConfig{MaxPeers: 1})
		for range 2 { // the second takes the first one's place in the table
			client := newNode(t, config, "127.0.0.1:0", fabric.RDMConfig{Undialable: true})
			check(t, client.Send(ctx, must(client.Insert(server.Addr())), nil))
			_, from, err := server.Recv(ctx, nil)
			check(t, err)
			check(t, server.Send(ctx, from, nil))
			_, _, err = client.Recv(ctx, nil)
			check(t, errors.Join(err, client.Shutdown(ctx)))
			eventually(t, "the client has gone", func() bool { return server.Stats().Connections == 0 })
			wantErr(t, server.Send(ctx, from, nil), op.ErrUnreachable, op.ErrNotSent)
		}
	})
}

func TestRDMFlushReportsWhatABrokenConnectionMayHaveLost(t *testing.T) {
	if !testenv.InNamespace(t) {
		return
	}
	testenv.CheckLeaks(t)
	const addr = "127.0.0.1:7000"
	ctx, client := bounded(t), newNode(t, fabric.Config{}, "127.0.0.1:0", fabric.RDMConfig{})
	to, server := must(client.Insert(netip.MustParseAddrPort(addr))), newNode(t, fabric.Config{}, addr, fabric.RDMConfig{})
	for _, flushed := range []bool{true, false} {
		if check(t, client.Send(ctx, to, nil)); flushed {
			check(t, client.Flush(ctx, to))
		}
		check(t, server.Close())
		eventually(t, "the client knows", func() bool { return client.Stats().Connections == 0 })
		server = newNode(t, fabric.Config{}, addr, fabric.RDMConfig{})
		if !flushed {
			wantErr(t, client.Flush(ctx, to), op.ErrOutcomeUnknown, op.ErrReset)
		}
		check(t, client.Flush(ctx, to))
	}
}
