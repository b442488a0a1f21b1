package fabric_test

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"sync"
	"testing"

	"github.com/ringfab/ringfab/fabric"
	"github.com/ringfab/ringfab/internal/testenv"
	"github.com/ringfab/ringfab/mr"
	"github.com/ringfab/ringfab/msg"
	"github.com/ringfab/ringfab/op"
)

func (n *node) deliver(t testing.TB, to op.Peer, text string) error {
	return n.SendMsg(bounded(t), to, msg.Send{Bufs: [][]byte{[]byte(text)}, Level: op.Delivered})
}

// take receives a text, and returns its sender.
func (n *node) take(t testing.TB, from op.Peer, want string) op.Peer {
	t.Helper()
	got := make([]byte, 64)
	c, err := n.RecvMsg(bounded(t), msg.Recv{Bufs: [][]byte{got}, From: from})
	if err != nil || string(got[:c.Len]) != want {
		t.Fatalf("received %q with error %v, want %q", got[:c.Len], err, want)
	}
	return c.Peer
}

// greet has a client reach a server at an address, and returns their names for each other.
func greet(t testing.TB, client, server *node, addr netip.AddrPort) (to, from op.Peer) {
	t.Helper()
	to = must(client.Insert(addr))
	check(t, client.deliver(t, to, "hello"))
	return to, server.take(t, op.AnyPeer, "hello")
}

func plainNode(t testing.TB, config fabric.Config) *node {
	return newNode(t, config, "127.0.0.1:0", fabric.RDMConfig{})
}

// twins returns two nodes that listen on the same port, of different addresses.
func twins(t testing.TB, config fabric.Config, rdm fabric.RDMConfig) (first, second *node) {
	first = newNode(t, config, "127.0.0.2:0", rdm)
	return first, newNode(t, config, fmt.Sprint("127.0.0.3:", first.Addr().Port()), rdm)
}

func TestClientBehindANATInheritsNothing(t *testing.T) {
	for name, rdm := range map[string]fabric.RDMConfig{
		"undialable": {Undialable: true}, "unaware": {}, "undialable and stock": {Undialable: true, Conn: asStock},
	} {
		t.Run(name, func(t *testing.T) {
			if !testenv.InNamespace(t) { // where the twins' port is surely free
				return
			}
			eachEngine(t, func(t *testing.T, config fabric.Config) {
				first, second := twins(t, config, rdm)
				server := newNode(t, config, "127.0.0.1:0", fabric.RDMConfig{Conn: briefAttempts})
				nat := newRelay(t, server.Addr(), "127.0.0.9")
				_, p1 := greet(t, first, server, nat.addr)
				granted := must(server.Register(p1, make([]byte, 8), mr.RemoteRead)).Remote()
				check(t, first.Close())
				<-server.Link(p1).Context().Done()

				to, p2 := greet(t, second, server, nat.addr)
				if p2 == p1 {
					t.Fatal("both clients are one peer")
				}
				wantErr(t, server.deliver(t, p1, "for the first"), op.ErrNotSent)
				check(t, server.deliver(t, p2, "for the second"))
				second.take(t, to, "for the second")
				if second.Read(bounded(t), to, make([]byte, 8), granted) == nil {
					t.Error("the second has read the first's region")
				}
			})
		})
	}
}

func TestLiveEndpointsThatSeemToShareAnAddressStayApart(t *testing.T) {
	if !testenv.InNamespace(t) {
		return
	}
	for name, rdm := range map[string]fabric.RDMConfig{"extended": {}, "stock": {Conn: asStock}} {
		t.Run(name, func(t *testing.T) {
			eachEngine(t, func(t *testing.T, config fabric.Config) {
				first, second := twins(t, config, rdm)
				server := plainNode(t, config)
				nat := newRelay(t, server.Addr(), "127.0.0.9")
				must(server.Insert(netip.AddrPortFrom(netip.MustParseAddr("127.0.0.9"), first.Addr().Port()))) // so that only a probe can tell
				_, p1 := greet(t, first, server, nat.addr)
				_, p2 := greet(t, second, server, nat.addr)
				check(t, server.deliver(t, p1, "one"))
				check(t, server.deliver(t, p2, "two"))
				first.take(t, op.AnyPeer, "one")
				second.take(t, op.AnyPeer, "two")
				if s := server.Stats(); s.Connections != 2 || s.Accepted != 2 || first.Stats().RemoteWrites > 0 {
					t.Errorf("%d connections of %d are left, or the probe has left a trace", s.Connections, s.Accepted)
				}
			})
		})
	}
}

func TestRedialReplacesAHalfOpenConnection(t *testing.T) {
	eachEngine(t, func(t *testing.T, config fabric.Config) {
		client, server := plainNode(t, config), plainNode(t, config)
		firewall := newRelay(t, server.Addr(), "127.0.0.1")
		to, from := greet(t, client, server, firewall.addr)
		stale := server.Link(from).Context()
		firewall.forget()
		<-client.Link(to).Context().Done()
		if _, again := greet(t, client, server, firewall.addr); again != from {
			t.Error("the client has become another peer")
		}
		wantErr(t, context.Cause(stale), op.ErrReset)
	})
}

func TestOneEndpointWorksUnderTwoAddresses(t *testing.T) {
	for _, order := range []string{"one after the other", "at once", "after the server has dialled"} {
		t.Run(order, func(t *testing.T) {
			eachEngine(t, func(t *testing.T, config fabric.Config) {
				client, server := plainNode(t, config), plainNode(t, config)
				names := []op.Peer{must(client.Insert(server.Addr())), must(client.Insert(newRelay(t, server.Addr(), "127.0.0.1").addr))}
				if order == "after the server has dialled" {
					greet(t, server, client, client.Addr())
				}
				for i, name := range names {
					check(t, client.PostRecvMsg(msg.Recv{From: name, Tagged: true, Tag: uint64(i), ID: uint64(i)}))
					check(t, client.PostSendMsg(name, msg.Send{Bufs: [][]byte{[]byte("hello")}, Silent: true}))
					if order != "at once" {
						check(t, client.Flush(bounded(t), name))
					}
				}
				from := server.take(t, op.AnyPeer, "hello")
				server.take(t, from, "hello")
				for i, name := range names {
					check(t, server.SendMsg(bounded(t), from, msg.Send{Tagged: true, Tag: uint64(i)}))
					if c := expect(t, client.cq, op.Recv, uint64(i)); c.Peer != name {
						t.Errorf("receive %d completes under the other name", i)
					}
					check(t, client.PostWrite(name, nil, must(server.Register(from, nil, mr.RemoteWrite)).Remote(), 9))
					if c := expect(t, client.cq, op.Write, 9); c.Peer != name {
						t.Errorf("write %d completes under the other name", i)
					}
					check(t, server.Read(bounded(t), from, make([]byte, 8), must(client.Register(name, make([]byte, 8), mr.RemoteRead)).Remote()))
					check(t, server.deliver(t, from, "held"))
				}
				if s := server.Stats(); s.Accepted+s.Dialed != 1 {
					t.Errorf("%d connections were made", s.Accepted+s.Dialed)
				}
				check(t, server.Shutdown(bounded(t)))
				for _, name := range names {
					<-client.Link(name).Context().Done()
					client.take(t, name, "held")
				}
			})
		})
	}
}

func TestRemovingAnAliasCancelsOnlyWhatNamesIt(t *testing.T) {
	eachEngine(t, func(t *testing.T, config fabric.Config) {
		client, server := plainNode(t, config), plainNode(t, config)
		primary, _ := greet(t, client, server, server.Addr())
		alias, _ := greet(t, client, server, newRelay(t, server.Addr(), "127.0.0.1").addr)
		for _, name := range []op.Peer{alias, primary} {
			check(t, client.PostRecvMsg(msg.Recv{From: name, ID: uint64(name)}))
			check(t, client.PostSendMsg(name, msg.Send{Bufs: [][]byte{make([]byte, announcedSize)}, Tagged: true, ID: uint64(name)}))
		}
		check(t, client.Remove(alias))
		for range 2 {
			if c := nextCompletion(t, client.cq); c.ID != uint64(alias) || !errors.Is(c.Err, op.ErrCanceled) {
				t.Fatalf("got %+v", c)
			}
		}
		must(server.RecvMsg(bounded(t), msg.Recv{Bufs: [][]byte{make([]byte, announcedSize)}, Tagged: true}))
		expect(t, client.cq, op.Send, uint64(primary))
	})
}

func TestZoneByNameAndByIndexIsOnePeer(t *testing.T) {
	if !testenv.InNamespace(t) {
		return
	}
	testenv.IP(t, "addr add fe80::a/64 dev lo nodad")
	a, b := newNode(t, fabric.Config{}, "[fe80::a%lo]:0", fabric.RDMConfig{}), newNode(t, fabric.Config{}, "[fe80::a%lo]:0", fabric.RDMConfig{})
	inZone := func(zone string) netip.AddrPort {
		return netip.AddrPortFrom(a.Addr().Addr().WithZone(zone), a.Addr().Port())
	}
	byIndex := inZone(fmt.Sprint(must(net.InterfaceByName("lo")).Index))
	inserted := must(b.Insert(byIndex))
	_, from := greet(t, a, b, b.Addr())
	if found, _ := b.Find(byIndex); from != inserted || found != inserted || must(b.Insert(inZone("lo"))) != inserted {
		t.Error("the zone's name and its index are different peers")
	}
	for _, zone := range []string{"", "nowhere", "999"} {
		_, err := b.Insert(inZone(zone))
		wantErr(t, err, op.ErrInvalid)
	}
}

func TestRDMShutdownEndsWhileClientsAreActive(t *testing.T) {
	eachEngine(t, func(t *testing.T, config fabric.Config) {
		const clients = 32
		server, d := plainNode(t, config), openDomain(t, config)
		ctx, stop := context.WithCancel(bounded(t))
		var all sync.WaitGroup
		defer all.Wait()
		defer stop()
		all.Go(func() {
			for err := error(nil); err == nil; _, _, err = server.Recv(ctx, nil) {
			}
		})
		for range clients {
			client := must(d.OpenRDM("127.0.0.1:0", fabric.RDMConfig{}))
			all.Go(func() {
				for to := must(client.Insert(server.Addr())); ctx.Err() == nil; {
					_ = client.SendMsg(ctx, to, msg.Send{Level: op.Delivered})
				}
			})
		}
		eventually(t, "all are connected", func() bool { return server.Stats().Connections == clients })
		check(t, server.Shutdown(ctx))
		if s := server.Stats(); s.Accepted != clients || s.Ended.Shutdown != clients {
			t.Errorf("%d connections were accepted and %d have ended in order, want %d", s.Accepted, s.Ended.Shutdown, clients)
		}
	})
}

func TestShutdownAfterACleanJobReturnsNil(t *testing.T) {
	eachEngine(t, func(t *testing.T, config fabric.Config) {
		ctx, domains := bounded(t), []*fabric.Domain{openDomain(t, config), openDomain(t, config), openDomain(t, config)}
		for range shortOr(2, 8) {
			ranks := make([]*fabric.RDM, 12)
			for i := range ranks {
				ranks[i] = must(domains[i%len(domains)].OpenRDM("127.0.0.1:0", fabric.RDMConfig{}))
			}
			var waits []func() error
			for _, r := range ranks {
				waits = append(waits, background(func() (err error) {
					defer r.Close()
					var exchanges []func() error
					for _, other := range ranks {
						peer := must(r.Insert(other.Addr()))
						exchanges = append(exchanges, background(func() error { return r.Send(ctx, peer, nil) }), background(func() error {
							_, err := r.RecvMsg(ctx, msg.Recv{From: peer})
							return err
						}))
					}
					for _, wait := range exchanges {
						err = errors.Join(err, wait())
					}
					return errors.Join(err, r.Shutdown(ctx))
				}))
			}
			for _, wait := range waits {
				if err := wait(); err != nil {
					t.Error(err)
				}
			}
		}
	})
}
