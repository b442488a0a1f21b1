package fabric_test

import (
	"cmp"
	"context"
	"errors"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/ringfab/ringfab/cm"
	"github.com/ringfab/ringfab/fabric"
	"github.com/ringfab/ringfab/internal/testenv"
	"github.com/ringfab/ringfab/internal/wire"
	"github.com/ringfab/ringfab/op"
)

const shortestPeerTimeout = 3 * time.Second

// vanishPeers drops, from now on, every packet to or from the peers' ports. It is
// done on arrival, so that no sender is told.
func vanishPeers(t *testing.T, peers []*rawPeer) {
	var ports []string
	for _, p := range peers {
		_, port, _ := strings.Cut(p.conn.LocalAddr().String(), ":")
		ports = append(ports, port)
	}
	for _, field := range []string{"sport", "dport"} {
		nft(t, dropOnArrival+"tcp "+field+" { "+strings.Join(ports, ", ")+" } drop")
	}
}

// A hostState is what a connection is doing when its peer's host vanishes.
type hostState struct {
	name          string
	before, after func(t *testing.T, e *end, p *rawPeer)
}

var hostStates = []hostState{
	{name: "idle"},
	{name: "awaiting a response", before: func(t *testing.T, e *end, p *rawPeer) { stallRead(t, e, p, make([]byte, 8)) }},
	{name: "sending", after: func(t *testing.T, e *end, _ *rawPeer) { check(t, postDelivered(e, make([]byte, 8), 1)) }},
	{name: "sending into a full window", before: func(t *testing.T, e *end, p *rawPeer) { stallWrite(t, e, p, make([]byte, stallSize)) }},
	{name: "receiving", before: func(t *testing.T, e *end, p *rawPeer) { stallHalfMessage(t, e, p, make([]byte, 1<<16)) }},
	{name: "paused for want of a receive", before: func(t *testing.T, e *end, p *rawPeer) {
		p.send(wire.Header{Op: wire.Msg, Payload: 64 << 20}, make([]byte, 32<<10))
		eventually(t, "reading pauses", func() bool { return e.Stats().RecvStalls > 0 })
	}},
}

// All connections wait out the timeout together. Each has a twin whose peer is as
// silent but whose host still answers, and which must live on.
func TestVanishedHostIsNoticed(t *testing.T) {
	t.Parallel()
	testenv.Tool(t, "nft")
	if !testenv.InNamespace(t) {
		return
	}
	testenv.CheckLeaks(t)
	type connection struct {
		*end
		name  string
		state hostState
		peer  *rawPeer
	}
	var doomed, spared []connection
	var vanishing []*rawPeer
	for _, engine := range []fabric.Engine{fabric.IOUring, fabric.Epoll} {
		for _, state := range hostStates {
			for _, group := range []*[]connection{&spared, &doomed} {
				e := newEnd(t, fabric.Config{Engine: engine})
				e.config.Conn.PeerTimeout = shortestPeerTimeout
				p := connectRaw(t, e, rawExtended)
				if state.before != nil {
					state.before(t, e, p)
				}
				*group = append(*group, connection{e, engine.String() + "/" + state.name, state, p})
			}
			vanishing = append(vanishing, doomed[len(doomed)-1].peer)
		}
	}
	vanishPeers(t, vanishing)
	vanished := time.Now()
	for _, c := range append(doomed, spared...) {
		if c.state.after != nil {
			c.state.after(t, c.end, c.peer)
		}
	}
	for _, c := range doomed {
		t.Run(c.name, func(t *testing.T) {
			err := expectEvent(t, c.eq, fabric.EventShutdown).Err
			t.Logf("noticed within %v", time.Since(vanished).Round(time.Millisecond))
			wantErr(t, err, op.ErrTimedOut)
			if s := c.Stats(); s.SendsPending+s.RecvsPosted != 0 {
				t.Errorf("operations are still pending: %+v", s)
			}
		})
	}
	time.Sleep(time.Until(vanished.Add(shortestPeerTimeout * 3 / 2))) // time for a wrong verdict
	for _, c := range spared {
		if err := context.Cause(c.Context()); err != nil {
			t.Errorf("%s: a host that answers was given up: %v", c.name, err)
		}
	}
}

func TestAShortOutageEndsNoConnection(t *testing.T) {
	t.Parallel()
	testenv.Tool(t, "nft")
	if !testenv.InNamespace(t) {
		return
	}
	testenv.CheckLeaks(t)
	// The kernel times the outage, so that a slow machine cannot draw it out.
	nft(t, "add table inet t; add set inet t down { type inet_proto; flags timeout; };"+dropOnArrival+"meta l4proto @down drop")
	var pairs [][2]*fabric.Endpoint
	for _, engine := range []fabric.Engine{fabric.IOUring, fabric.Epoll} {
		d := openDomain(t, fabric.Config{Engine: engine})
		for _, withheld := range []cm.Caps{0, cm.Extended} {
			for range 2 {
				client, server := loopedPair(t, d, fabric.EndpointConfig{Conn: cm.Options{PeerTimeout: shortestPeerTimeout, Withhold: withheld}})
				pairs = append(pairs, [2]*fabric.Endpoint{client, server})
			}
		}
	}
	time.Sleep(500 * time.Millisecond) // so that the outage covers keepalive's first probe
	nft(t, "add element inet t down { tcp timeout 1s }")
	began := time.Now()
	for i := 0; i < len(pairs); i += 2 { // the others stay idle
		check(t, pairs[i][0].Send(bounded(t), []byte("still here")))
	}
	time.Sleep(time.Until(began.Add(shortestPeerTimeout))) // time for a wrong verdict
	for _, pair := range pairs {
		mustCarry(t, pair[0], pair[1])
		mustCarry(t, pair[1], pair[0])
	}
}

func TestKeepaliveOutlastsAnOutageAndGivesUpInTime(t *testing.T) {
	timeouts := []time.Duration{24 * time.Hour, 5900 * time.Millisecond}
	for seconds := range 40 {
		timeouts = append(timeouts, shortestPeerTimeout+time.Duration(seconds)*time.Second)
	}
	eachEngine(t, func(t *testing.T, config fabric.Config) {
		d := openDomain(t, config)
		for _, timeout := range append(timeouts, 0) {
			client, server := loopedPair(t, d, fabric.EndpointConfig{Conn: cm.Options{PeerTimeout: timeout}})
			timeout = cmp.Or(timeout, 30*time.Second)
			for _, e := range []*fabric.Endpoint{client, server} {
				fd := socketTo(t, e.PeerAddr().String())
				option := func(name int) int { return must(unix.GetsockoptInt(fd, unix.IPPROTO_TCP, name)) }
				idle, interval, probes := option(unix.TCP_KEEPIDLE), option(unix.TCP_KEEPINTVL), option(unix.TCP_KEEPCNT)
				on := must(unix.GetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_KEEPALIVE))
				// Under 4 s it only backs up the library's own probes.
				if on == 0 || float64((probes-1)*interval) < timeout.Seconds()/2 || float64(idle+probes*interval) > max(timeout.Seconds(), 4) {
					t.Errorf("PeerTimeout %v: SO_KEEPALIVE is %d, with %d probes %d s apart after %d s", timeout, on, probes, interval, idle)
				}
			}
			check(t, errors.Join(client.Close(), server.Close()))
		}
	})
}
