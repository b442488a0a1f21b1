package fabric_test

import (
	"bytes"
	"context"
	"errors"
	"net/netip"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/ringfab/ringfab/fabric"
	"github.com/ringfab/ringfab/internal/testenv"
	"github.com/ringfab/ringfab/internal/wire"
	"github.com/ringfab/ringfab/mr"
	"github.com/ringfab/ringfab/msg"
	"github.com/ringfab/ringfab/op"
	"github.com/ringfab/ringfab/rma"
)

const bulkSize = 1 << 20

// lanePair is connected ends whose listener stays open, on a third domain.
type lanePair struct {
	client, server *end
	listener       *fabric.Listener
	memory         map[*end][]byte
	remote         map[*end]mr.Remote // that each may reach, and nobody else
}

func newLanePair(t testing.TB, config fabric.Config) *lanePair {
	p := &lanePair{client: newEnd(t, config), server: newEnd(t, config), memory: map[*end][]byte{}, remote: map[*end]mr.Remote{}}
	p.listener = must(openDomain(t, config).Listen("127.0.0.1:0", fabric.ListenConfig{}))
	return p
}

func (p *lanePair) connectVia(t testing.TB, addr netip.AddrPort) *lanePair {
	ctx := bounded(t)
	accepted := background(func() (err error) {
		p.server.Endpoint, err = must(p.listener.NextRequest(ctx)).Accept(ctx, p.server.domain, p.server.config)
		return err
	})
	p.client.Endpoint = must(p.client.domain.Dial(ctx, addr.String(), p.client.config))
	check(t, accepted())
	for e, other := range map[*end]*end{p.client: p.server, p.server: p.client} {
		p.memory[e] = make([]byte, bulkSize)
		p.remote[other] = must(e.Register(p.memory[e], anyAccess)).Remote()
	}
	return p
}

func (p *lanePair) connect(t testing.TB) *lanePair { return p.connectVia(t, p.listener.Addr()) }

// moveBulk has one end write and read back.
func (p *lanePair) moveBulk(t testing.TB, from *end, seed uint64) {
	t.Helper()
	ctx, data, got := bounded(t), pattern(bulkSize, seed), make([]byte, bulkSize)
	check(t, from.Write(ctx, data, p.remote[from]))
	if check(t, from.Read(ctx, got, p.remote[from])); !bytes.Equal(got, data) {
		t.Fatal("a write did not read back")
	}
}

func (p *lanePair) openLane(t testing.TB, from *end) *lanePair {
	t.Helper()
	p.moveBulk(t, from, 1)
	eventually(t, "the lane is open", func() bool { return p.client.Health().BulkLane && p.server.Health().BulkLane })
	return p
}

// countDials has an end count the sockets that it dials.
func countDials(e *end) *atomic.Int32 {
	count := new(atomic.Int32)
	e.config.Conn.Control = func(string, string, syscall.RawConn) error { count.Add(1); return nil }
	return count
}

func TestALaneOpensForEitherEndsBulk(t *testing.T) {
	eachEngine(t, func(t *testing.T, config fabric.Config) {
		for _, byServer := range []bool{false, true} {
			p := newLanePair(t, config)
			dials := countDials(p.client)
			p.connect(t).openLane(t, map[bool]*end{false: p.client, true: p.server}[byServer])
			p.moveBulk(t, p.client, 2) // to a region that is granted to this peer alone
			p.moveBulk(t, p.server, 3)
			if s := p.server.domain.Stats(); dials.Load() != 2 || s.Connections != 1 {
				t.Errorf("%d sockets were dialled, and the server has %+v", dials.Load(), s)
			}
			check(t, p.client.Shutdown(bounded(t)))
			wantErr(t, expectEvent(t, p.server.eq, fabric.EventShutdown).Err, op.ErrShutdown)
		}
	})
}

func TestNoLaneOpensUnlessItWouldBeUsed(t *testing.T) {
	testenv.CheckLeaks(t)
	for name, work := range map[string]func(*lanePair){
		"small calls and ordered posts": func(p *lanePair) {
			p.connect(t)
			mustCarry(t, p.client.Endpoint, p.server.Endpoint)
			check(t, p.client.PostWrite(make([]byte, bulkSize), p.remote[p.client], 1))
			expect(t, p.client.cq, op.Write, 1)
		},
		"libfabric": func(p *lanePair) {
			stock(&p.server.config)
			p.connect(t).moveBulk(t, p.client, 1)
		},
	} {
		p := newLanePair(t, fabric.Config{})
		dials := countDials(p.client)
		work(p)
		check(t, p.client.Flush(bounded(t)))
		if h := p.client.Health(); h.BulkLane || h.LaneErr != nil || p.client.Shutdown(bounded(t)) != nil || dials.Load() != 1 {
			t.Errorf("with %s, %d sockets were dialled: %+v", name, dials.Load(), h)
		}
	}
}

func TestSmallCallsPassBulkThatIsStuck(t *testing.T) {
	eachEngine(t, func(t *testing.T, config fabric.Config) {
		ctx, p := bounded(t), newLanePair(t, config)
		middle := newRelay(t, p.listener.Addr(), "127.0.0.1")
		p.connectVia(t, middle.addr).openLane(t, p.client)
		resume := middle.stall(1)
		var bulk sync.WaitGroup
		defer bulk.Wait()
		defer resume()
		for _, call := range []func() error{
			func() error { return p.client.Write(ctx, make([]byte, bulkSize), p.remote[p.client]) },
			func() error { return p.client.Read(ctx, make([]byte, bulkSize), p.remote[p.client]) },
			func() error {
				return p.client.SendMsg(ctx, msg.Send{Bufs: [][]byte{make([]byte, bulkSize)}, Tagged: true, Level: op.Delivered})
			},
		} {
			bulk.Go(func() {
				if err := call(); err != nil {
					t.Error(err)
				}
			})
		}
		check(t, p.client.PostWriteMsg(rma.Write{Bufs: [][]byte{make([]byte, bulkSize)}, Remotes: []mr.Remote{p.remote[p.client]}, Unordered: true}))
		eventually(t, "all four are pending", func() bool { return p.client.Health().Pending == 4 })
		mustCarry(t, p.client.Endpoint, p.server.Endpoint)
		check(t, p.client.Read(ctx, make([]byte, 8), p.remote[p.client]))
		check(t, p.server.Write(ctx, make([]byte, 8), p.remote[p.server]))
		if h := p.client.Health(); h.Pending != 4 {
			t.Errorf("got %+v", h)
		}
	})
}

func TestEverythingWorksWhereNoLaneCanOpen(t *testing.T) {
	refused := errors.New("no more sockets")
	for name, tc := range map[string]struct {
		connect func(*testing.T, *lanePair)
		want    error
	}{
		"the listener has closed": {func(t *testing.T, p *lanePair) { check(t, p.connect(t).listener.Close()) }, op.ErrNoListener},
		"a load balancer picks a stranger": {func(t *testing.T, p *lanePair) {
			middle := newRelay(t, p.listener.Addr(), "127.0.0.1")
			p.connectVia(t, middle.addr)
			ln, addr := rawListen(t)
			middle.redirect(addr)
			go func() {
				if c, err := ln.Accept(); err == nil {
					c.Close()
				}
			}()
		}, op.ErrReset},
		"the program's hook refuses": {func(t *testing.T, p *lanePair) {
			var dials atomic.Int32
			p.client.config.Conn.Control = func(string, string, syscall.RawConn) error { return map[bool]error{true: refused}[dials.Add(1) > 1] }
			p.connect(t)
		}, refused},
	} {
		t.Run(name, func(t *testing.T) {
			testenv.CheckLeaks(t)
			p := newLanePair(t, fabric.Config{})
			tc.connect(t, p)
			p.wantNoLane(t, tc.want)
		})
	}
}

func (p *lanePair) wantNoLane(t *testing.T, why error) {
	t.Helper()
	p.moveBulk(t, p.server, 1)
	eventually(t, "both ends report it", func() bool { return p.client.Health().LaneErr != nil && p.server.Health().LaneErr != nil })
	wantErr(t, p.client.Health().LaneErr, why)
	p.moveBulk(t, p.client, 2)
	if p.client.Health().BulkLane || p.server.Health().BulkLane {
		t.Error("a lane is reported")
	}
	check(t, p.client.Shutdown(bounded(t)))
}

func TestNoDescriptorForALane(t *testing.T) {
	if !inOwnProcess(t) {
		return
	}
	setSoftLimit(t, syscall.RLIMIT_NOFILE, 128)
	p := newLanePair(t, fabric.Config{}).connect(t)
	defer takeAllDescriptors(t)()
	p.wantNoLane(t, syscall.EMFILE)
}

func TestOnlyTheInvitedPeerCanJoin(t *testing.T) {
	testenv.CheckLeaks(t)
	e := newEnd(t, fabric.Config{})
	ln := must(e.domain.Listen("127.0.0.1:0", fabric.ListenConfig{EQ: e.eq}))
	peer := connectRaw(t, e, rawExtended|wire.FeatureLanes)
	peer.send(wire.Header{Op: wire.Knock}, nil)
	invite := peer.expect(wire.Invite)
	join := func(token wire.Token, slot wire.Slot) *rawPeer {
		p := rawDial(t, ln.Addr())
		p.write((&wire.Control{Type: wire.Join, Features: wire.FeatureExtended, Data: wire.Ticket{Token: token, Slot: slot}.Encode()}).Append(nil))
		return p
	}
	token := wire.Token{invite.Value, invite.Count}
	for _, guess := range []wire.Token{{}, {token[0], token[1] + 1}} {
		if nack := join(guess, wire.BulkLane).expectControl(wire.Nack); nack.Reason != wire.Uninvited {
			t.Errorf("got %+v", nack)
		}
	}
	lane := join(token, wire.BulkLane)
	peer.expect(wire.Joined)
	for _, slot := range []wire.Slot{wire.BulkLane, 0, 1 + wire.MaxRails, 0xff} { // taken, and not the dialler's
		join(token, slot).expectHangUp()
	}
	lane.flush()

	check(t, e.Close())
	lane.expectHangUp()
	join(token, 1).expectControl(wire.Nack)
	expectNoEvent(t, e.eq)
}

func TestALaneThatBreaksEndsTheConnectionAloud(t *testing.T) {
	if !inOwnProcess(t) { // to wait beside other tests, and still look for leaks
		return
	}
	eachEngine(t, func(t *testing.T, config fabric.Config) {
		ctx, p := bounded(t), newLanePair(t, config)
		middle := newRelay(t, p.listener.Addr(), "127.0.0.1")
		p.connectVia(t, middle.addr).openLane(t, p.client)
		resume := middle.stall(1)
		defer resume()
		check(t, p.client.Send(ctx, make([]byte, 128<<10))) // it completes, and stays in the relay
		flushed := background(func() error { return p.client.Flush(ctx) })
		eventually(t, "the flush is pending", func() bool { return p.client.Health().Pending == 1 }) // and the server at its interlock
		pending := background(func() error { return p.client.Write(ctx, make([]byte, bulkSize), p.remote[p.client]) })
		eventually(t, "both are pending", func() bool { return p.client.Health().Pending == 2 })
		middle.reset(1)
		wantErr(t, pending(), op.ErrReset, op.ErrOutcomeUnknown)
		wantErr(t, flushed(), op.ErrReset)
		wantErr(t, p.client.Shutdown(ctx), op.ErrReset)
		_, err := p.server.Recv(ctx, make([]byte, bulkSize))
		wantErr(t, err, op.ErrReset)
	})
}

// Close ends both lanes at once, and the peer may see either end first.
func TestWhatWasSentBeforeACloseIsReceivedFromBothLanes(t *testing.T) {
	eachEngineAndTLS(t, func(t *testing.T, config fabric.Config, secure func(*fabric.EndpointConfig)) {
		for late := range 2 {
			ctx, p := bounded(t), newLanePair(t, config)
			secure(&p.client.config)
			p.listener = listenTLS(t, p.server.domain, p.client.config.Conn.TLS)
			middle := newRelay(t, p.listener.Addr(), "127.0.0.1")
			p.connectVia(t, middle.addr).openLane(t, p.client)
			check(t, p.client.Flush(ctx))
			resume, sizes := middle.stall(late), []int{8, 128 << 10}
			for _, size := range sizes {
				check(t, p.client.Send(ctx, pattern(size, 1)))
			}
			check(t, p.client.Close())
			time.Sleep(20 * time.Millisecond) // it only makes the other lane's end likely to come first
			resume()
			for _, size := range sizes {
				got := make([]byte, bulkSize)
				if n, err := p.server.Recv(ctx, got); err != nil || !bytes.Equal(got[:n], pattern(size, 1)) {
					t.Fatalf("received %d bytes of %d: %v", n, size, err)
				}
			}
			wantErr(t, expectEvent(t, p.server.eq, fabric.EventShutdown).Err, op.ErrReset)
		}
	})
}

func TestShutdownAndDrainWaitForTheBulkLane(t *testing.T) {
	for name, finish := range map[string]func(context.Context, *lanePair) error{
		"shutdown": func(ctx context.Context, p *lanePair) error { return p.client.Shutdown(ctx) },
		"drain":    func(ctx context.Context, p *lanePair) error { return p.server.Drain(ctx) },
	} {
		t.Run(name, func(t *testing.T) {
			testenv.CheckLeaks(t)
			ctx, p := bounded(t), newLanePair(t, fabric.Config{})
			middle := newRelay(t, p.listener.Addr(), "127.0.0.1")
			p.connectVia(t, middle.addr).openLane(t, p.client)
			resume := middle.stall(1)
			check(t, p.client.Send(ctx, make([]byte, 128<<10)))
			short, cancel := context.WithTimeout(ctx, patience/2000)
			defer cancel()
			finished := background(func() error { return finish(ctx, p) })
			_, early := p.server.Recv(short, make([]byte, bulkSize))
			resume()
			wantErr(t, early, context.DeadlineExceeded)
			check(t, finished())
			if n := must(p.server.Recv(ctx, make([]byte, bulkSize))); n != 128<<10 {
				t.Errorf("received %d bytes", n)
			}
		})
	}
}

func TestAnUnorderedReadCannotBeSilent(t *testing.T) {
	client, _ := newPair(t, fabric.Config{})
	wantErr(t, client.PostReadMsg(rma.Read{Silent: true, Unordered: true}), op.ErrInvalid)
}
