package fabric_test

import (
	"bytes"
	"net/netip"
	"testing"

	"github.com/ringfab/ringfab/fabric"
	"github.com/ringfab/ringfab/internal/testenv"
	"github.com/ringfab/ringfab/op"
)

// postBulk writes with ordered posts, and reads the last back.
func (p *lanePair) postBulk(t testing.TB, from *end, count uint64) {
	t.Helper()
	got := make([]byte, bulkSize)
	for id := range count {
		check(t, from.PostWrite(pattern(bulkSize, id), p.remote[from], id))
	}
	check(t, from.PostRead(got, p.remote[from], count))
	for id := range count {
		expect(t, from.cq, op.Write, id)
	}
	if expect(t, from.cq, op.Read, count); !bytes.Equal(got, pattern(bulkSize, count-1)) {
		t.Fatal("the last write did not read back")
	}
}

// newRailPair has two rails, each through a relay, that have opened for the server's posts.
func newRailPair(t *testing.T, config fabric.Config) (*lanePair, []*relay) {
	p := newLanePair(t, config)
	relays := []*relay{newRelay(t, p.listener.Addr(), "127.0.0.1"), newRelay(t, p.listener.Addr(), "127.0.0.1")}
	p.client.config.Rails = []fabric.Rail{{Remote: relays[0].addr}, {Local: netip.MustParseAddr("127.0.0.2"), Remote: relays[1].addr}}
	p.connect(t).postBulk(t, p.server, 1)
	eventually(t, "the rails are open", func() bool { return p.client.Health().Rails == 2 && p.server.Health().Rails == 2 })
	return p, relays
}

func TestLargeTransfersAreStripedOverRails(t *testing.T) {
	eachEngine(t, func(t *testing.T, config fabric.Config) {
		p, relays := newRailPair(t, config)
		p.postBulk(t, p.client, 4)
		p.postBulk(t, p.server, 4)
		first, second := relays[0].carried.Load(), relays[1].carried.Load()
		if first+second < 10*bulkSize || min(first, second) < 16<<10 || relays[1].source(0) != netip.MustParseAddr("127.0.0.2") {
			t.Errorf("the rails have carried %d and %d bytes, the second from %v", first, second, relays[1].source(0))
		}

		p.openLane(t, p.client)
		for seed := uint64(0); relays[0].count()+relays[1].count() < 4; seed++ { // the bulk lane has rails of its own
			p.moveBulk(t, p.client, seed)
		}
		p.moveBulk(t, p.server, 7)
		check(t, p.server.Shutdown(bounded(t)))
	})
}

func TestARailThatBreaksEndsTheConnectionAloud(t *testing.T) {
	eachEngine(t, func(t *testing.T, config fabric.Config) {
		p, relays := newRailPair(t, config)
		for _, r := range relays {
			r.reset(0)
		}
		check(t, p.client.PostWrite(make([]byte, bulkSize), p.remote[p.client], 1))
		wantErr(t, nextCompletion(t, p.client.cq).Err, op.ErrReset, op.ErrOutcomeUnknown)
		wantErr(t, expectEvent(t, p.server.eq, fabric.EventShutdown).Err, op.ErrReset)
	})
}

func TestARailThatCannotOpenIsReported(t *testing.T) {
	testenv.CheckLeaks(t)
	p := newLanePair(t, fabric.Config{})
	p.client.config.Rails = []fabric.Rail{{}, {Remote: netip.MustParseAddrPort("127.0.0.3:0")}}
	p.connect(t).postBulk(t, p.client, 1)
	eventually(t, "both rails are settled", func() bool { return p.client.Health().Rails == 1 && p.client.Health().LaneErr != nil })
	wantErr(t, p.client.Health().LaneErr, op.ErrNoListener)
	p.postBulk(t, p.client, 2)

	p = newLanePair(t, fabric.Config{})
	p.client.config.Rails = make([]fabric.Rail, 2)
	stock(&p.server.config)
	p.connect(t).postBulk(t, p.client, 1)
	eventually(t, "the rails are given up", func() bool { return p.client.Health().LaneErr != nil })
	wantErr(t, p.client.Health().LaneErr, op.ErrNotOffered)
	p.postBulk(t, p.client, 2)
}

func TestAnRDMOpensRailsWhoeverHasDialled(t *testing.T) {
	eachEngine(t, func(t *testing.T, config fabric.Config) {
		ctx := bounded(t)
		a, b := newNode(t, config, "127.0.0.1:0", fabric.RDMConfig{}), newNode(t, config, "127.0.0.1:0", fabric.RDMConfig{})
		toB, toA := must(a.Insert(b.Addr())), must(b.Insert(a.Addr()))
		check(t, b.SetRails(toA, make([]fabric.Rail, 2)))
		remote, got := must(b.Register(toA, make([]byte, bulkSize), anyAccess)).Remote(), make([]byte, bulkSize)
		moveUntil := func(rails int) {
			seed := uint64(0)
			eventually(t, "the rails are open", func() bool {
				h := a.Link(toB).Health()
				seed++
				check(t, a.Write(ctx, toB, pattern(bulkSize, seed), remote))
				if check(t, a.Read(ctx, toB, got, remote)); !bytes.Equal(got, pattern(bulkSize, seed)) {
					t.Fatal("a write did not read back")
				}
				return h.BulkLane && h.Rails == rails
			})
		}
		moveUntil(2)
		check(t, a.SetRails(toB, make([]fabric.Rail, 1)))
		moveUntil(3)
		check(t, a.Shutdown(ctx))
	})
}

func TestBadRailsAreRefused(t *testing.T) {
	testenv.CheckLeaks(t)
	p, rdm := newLanePair(t, fabric.Config{}), newNode(t, fabric.Config{}, "127.0.0.1:0", fabric.RDMConfig{})
	for _, rails := range [][]fabric.Rail{make([]fabric.Rail, fabric.MaxRails+1), {{Local: netip.IPv6Loopback(), Remote: rdm.Addr()}}} {
		_, err := p.client.domain.Dial(bounded(t), p.listener.Addr().String(), fabric.EndpointConfig{Rails: rails})
		wantErr(t, err, op.ErrInvalid)
		wantErr(t, rdm.SetRails(must(rdm.Insert(rdm.Addr())), rails), op.ErrInvalid)
	}
	wantErr(t, rdm.SetRails(op.AnyPeer, nil), op.ErrUnknownPeer)
	must(p.client.domain.PostDial(p.listener.Addr(), p.client.config))
	_, err := must(p.listener.NextRequest(bounded(t))).Accept(bounded(t), nil, fabric.EndpointConfig{Rails: make([]fabric.Rail, 1)})
	wantErr(t, err, op.ErrInvalid)
}
