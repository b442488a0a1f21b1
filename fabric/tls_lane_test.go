package fabric_test

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"net"
	"net/netip"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ringfab/ringfab/fabric"
	"github.com/ringfab/ringfab/internal/testenv"
	"github.com/ringfab/ringfab/op"
)

// newSecuredLanePair has a certificate for each end, which rotate replaces.
func newSecuredLanePair(t *testing.T, config fabric.Config) (p *lanePair, rotate map[*end]func(tls.Certificate)) {
	p, rotate = newLanePair(t, config), map[*end]func(tls.Certificate){}
	var server *tls.Config
	p.client.config.Conn.TLS, rotate[p.client] = rotating("client")
	server, rotate[p.server] = rotating("server")
	p.listener = listenTLS(t, openDomain(t, config), server)
	return p, rotate
}

func TestLanesAndRailsAreSecuredAndOutliveARenewal(t *testing.T) {
	eachEngine(t, func(t *testing.T, config fabric.Config) {
		p, rotate := newSecuredLanePair(t, config)
		proxy := newRelay(t, p.listener.Addr(), "127.0.0.1")
		var leaked atomic.Bool
		proxy.edit(func(int, bool) editor {
			return func(record []byte) []byte {
				leaked.CompareAndSwap(false, bytes.Contains(record, pattern(32, 1)))
				return record
			}
		})
		p.client.config.Rails = make([]fabric.Rail, 2)
		p.connectVia(t, proxy.addr)
		rotate[p.client](authority.Issue("client"))
		rotate[p.server](authority.Issue("server"))
		for p.openLane(t, p.client); proxy.count() < 6; {
			p.moveBulk(t, p.server, 1)
			p.postBulk(t, p.client, 2)
		}
		eventually(t, "the rails are open", func() bool { return p.client.Health().Rails == 2 && p.server.Health().Rails == 2 })
		p.postBulk(t, p.server, 4)
		p.moveBulk(t, p.client, 1)
		if err := p.client.Health().LaneErr; err != nil || leaked.Load() {
			t.Errorf("the lanes have the error %v, and plaintext has passed: %t", err, leaked.Load())
		}
		check(t, p.client.Shutdown(bounded(t)))
		check(t, p.server.Shutdown(bounded(t)))
	})
}

func TestAShutdownIsOrderlyThoughItsFINPassesARail(t *testing.T) {
	testenv.CheckLeaks(t)
	p, _ := newSecuredLanePair(t, fabric.Config{})
	first, rail := newRelay(t, p.listener.Addr(), "127.0.0.1"), newRelay(t, p.listener.Addr(), "127.0.0.1")
	p.client.config.Rails = []fabric.Rail{{Remote: rail.addr}}
	p.connectVia(t, first.addr)
	p.postBulk(t, p.server, 1)
	eventually(t, "the rail is open", func() bool { return p.client.Health().Rails == 1 && p.server.Health().Rails == 1 })

	resumeFirst, resumeRail := first.stall(0), rail.stall(0)
	check(t, p.client.PostShutdown())
	p.client.domain.Progress()
	check(t, p.server.PostRead(make([]byte, 256<<10), p.remote[p.server], 1)) // its response follows the client's goodbye
	p.server.domain.Progress()
	p.server.Cancel(1) // so that the server says goodbye without it
	resumeFirst()
	time.AfterFunc(200*time.Millisecond, resumeRail)
	check(t, p.client.Shutdown(bounded(t)))
	check(t, p.server.Shutdown(bounded(t)))
}

func TestALaneWithAnotherIdentityCannotJoin(t *testing.T) {
	testenv.CheckLeaks(t)
	for _, byServer := range []bool{false, true} {
		p, rotate := newSecuredLanePair(t, fabric.Config{})
		p.connect(t)
		rotate[map[bool]*end{false: p.client, true: p.server}[byServer]](authority.Issue("another"))
		p.moveBulk(t, p.client, 1)
		eventually(t, "the lane is given up", func() bool { return p.client.Health().LaneErr != nil || p.client.Health().BulkLane })
		if p.moveBulk(t, p.server, 2); p.client.Health().BulkLane || p.server.Health().BulkLane {
			t.Errorf("the lane has opened, although the server has changed (%t) or else the client", byServer)
		}
	}
}

func TestARailCannotLeaveTLS(t *testing.T) {
	testenv.CheckLeaks(t)
	p, _ := newSecuredLanePair(t, fabric.Config{})
	plain := listenTLS(t, p.server.domain, nil)
	p.client.config.Rails = []fabric.Rail{{Remote: netip.AddrPortFrom(netip.Addr{}, plain.Addr().Port())}}
	p.connect(t).postBulk(t, p.client, 1)
	eventually(t, "the rail is given up", func() bool { return p.client.Health().LaneErr != nil })
	wantErr(t, p.client.Health().LaneErr, op.ErrTLS)
}

func TestARailOfTheAcceptingRDMExpectsTheInsertedName(t *testing.T) {
	testenv.CheckLeaks(t)
	inserted := netip.MustParseAddr("127.0.0.2") // it dials from 127.0.0.1
	client := securedNode(t, fabric.Config{}, "0.0.0.0:0", authority.Config("client", func(c *x509.Certificate) { c.IPAddresses = []net.IP{inserted.AsSlice()} }))
	server := securedNode(t, fabric.Config{}, "127.0.0.1:0", authority.Config("server"))
	greet(t, client, server, server.Addr())
	to := must(server.Insert(netip.AddrPortFrom(inserted, client.Addr().Port())))
	check(t, server.SetRails(to, make([]fabric.Rail, 1)))
	check(t, server.PostSend(to, make([]byte, bulkSize), 1))
	eventually(t, "the rail is settled", func() bool { h := server.Link(to).Health(); return h.Rails == 1 || h.LaneErr != nil })
	h := server.Link(to).Health()
	check(t, h.LaneErr)
}
