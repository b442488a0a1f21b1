package fabric_test

import (
	"context"
	"os/exec"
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
	nft := exec.CommandContext(t.Context(), testenv.Tool(t, "nft"), "-f", "-")
	nft.Stdin = strings.NewReader(strings.ReplaceAll(`table ip vanish {
		chain arrivals {
			type filter hook input priority 0
			tcp sport { PORTS } drop
			tcp dport { PORTS } drop
		}
	}
	`, "PORTS", strings.Join(ports, ", ")))
	if output, err := nft.CombinedOutput(); err != nil {
		t.Fatalf("nft: %v: %s", err, output)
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

func TestKeepaliveGivesUpWithinThePeerTimeout(t *testing.T) {
	eachEngine(t, func(t *testing.T, config fabric.Config) {
		d := openDomain(t, config)
		for configured, want := range map[time.Duration]time.Duration{0: 30 * time.Second, 3 * time.Second: 3 * time.Second, 4 * time.Second: 4 * time.Second, 7 * time.Second: 7 * time.Second} {
			client, server := loopedPair(t, d, fabric.EndpointConfig{Conn: cm.Options{PeerTimeout: configured}})
			for _, e := range []*fabric.Endpoint{client, server} {
				fd := socketTo(t, e.PeerAddr().String())
				option := func(name int) int { return must(unix.GetsockoptInt(fd, unix.IPPROTO_TCP, name)) }
				got := time.Duration(option(unix.TCP_KEEPIDLE)+option(unix.TCP_KEEPCNT)*option(unix.TCP_KEEPINTVL)) * time.Second
				if on := must(unix.GetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_KEEPALIVE)); on == 0 || got > want {
					t.Errorf("PeerTimeout %v: SO_KEEPALIVE is %d and gives up after %v, want at most %v", configured, on, got, want)
				}
			}
		}
	})
}
