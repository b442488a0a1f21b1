package fabric_test

import (
	"context"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/ringfab/ringfab/cm"
	"github.com/ringfab/ringfab/fabric"
	"github.com/ringfab/ringfab/internal/testenv"
	"github.com/ringfab/ringfab/op"
)

// nft runs commands in the test's namespace.
func nft(t *testing.T, commands string) {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), testenv.Tool(t, "nft"), "-f", "-")
	cmd.Stdin = strings.NewReader(commands + "\n")
	if output, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("nft: %v: %s", err, output)
	}
}

// dropOnArrival starts a rule that loses packets without telling their sender.
const dropOnArrival = "add table inet t; add chain inet t in { type filter hook input priority 0; }; add rule inet t in "

func sysctl(t *testing.T, path, value string) {
	t.Helper()
	check(t, os.WriteFile("/proc/sys/net/"+path, []byte(value), 0))
}

// everyAddress stands for 0.0.0.0 and then ::, which reach 127.0.0.1 and ::1.
const everyAddress = ":7000"

func TestDialGoesOnWhenAnAddressIsSilent(t *testing.T) {
	t.Parallel()
	testenv.Tool(t, "nft")
	if !testenv.InNamespace(t) {
		return
	}
	nft(t, dropOnArrival+"ip daddr 127.0.0.1 drop")
	eachEngine(t, func(t *testing.T, config fabric.Config) {
		ctx, d := bounded(t), openDomain(t, config)
		ln := must(d.Listen(everyAddress, fabric.ListenConfig{}))
		idle := len(testenv.Descriptors(t))
		var server *fabric.Endpoint
		accepted := background(func() (err error) {
			server, err = ln.Accept(ctx, fabric.EndpointConfig{})
			return err
		})
		client := must(d.Dial(ctx, everyAddress, fabric.EndpointConfig{
			DataFor: func(r fabric.Route) ([]byte, error) { return r.Addr.Addr().MarshalText() },
		}))
		check(t, accepted())
		mustCarry(t, client, server)
		if got := string(server.PeerData()); got != "::1" {
			t.Errorf("the data was made for %s", got)
		}
		if open := len(testenv.Descriptors(t)) - idle; open != 2 {
			t.Errorf("%d sockets are open for one connection", open)
		}
	})
}

func TestADialToSilentAddressesCanBeEnded(t *testing.T) {
	t.Parallel()
	testenv.Tool(t, "nft")
	if !testenv.InNamespace(t) {
		return
	}
	nft(t, dropOnArrival+"tcp dport 7000 drop")
	eachEngine(t, func(t *testing.T, config fabric.Config) {
		d := openDomain(t, config)
		dial := func(ctx context.Context, timeout time.Duration) error {
			return errOf(d.Dial(ctx, everyAddress, fabric.EndpointConfig{Conn: cm.Options{ConnectTimeout: timeout}}))
		}
		wantErr(t, dial(bounded(t), 10*time.Millisecond), op.ErrTimedOut)
		ctx, cancel := context.WithTimeout(t.Context(), 10*time.Millisecond)
		defer cancel()
		wantErr(t, dial(ctx, -1), context.DeadlineExceeded)

		idle := len(testenv.Descriptors(t))
		dialled := background(func() error { return dial(bounded(t), -1) })
		eventually(t, "an attempt is under way", func() bool { return len(testenv.Descriptors(t)) > idle })
		check(t, d.Close())
		wantErr(t, dialled(), op.ErrClosed)
	})
}

// The hook holds the first attempt back, so that both connect at once.
func TestAServerSeesOneRequestFromADialToSeveralAddresses(t *testing.T) {
	t.Parallel()
	if !testenv.InNamespace(t) {
		return
	}
	eachEngine(t, func(t *testing.T, config fabric.Config) {
		ln := must(net.Listen("tcp", everyAddress))
		defer ln.Close()
		var both sync.WaitGroup
		both.Add(2)
		together := func(string, string, syscall.RawConn) error {
			both.Done()
			both.Wait()
			return nil
		}
		d := openDomain(t, config)
		ctx, cancel := context.WithCancel(bounded(t))
		dialled := background(func() error {
			return errOf(d.Dial(ctx, everyAddress, fabric.EndpointConfig{Conn: cm.Options{Control: together}}))
		})
		requests := 0
		for check(t, ln.(*net.TCPListener).SetDeadline(time.Now().Add(patience))); ; {
			conn, err := ln.Accept()
			if err != nil {
				break
			}
			if n, _ := newRawPeer(t, conn).conn.Read(make([]byte, 64)); n > 0 {
				requests++
				check(t, ln.(*net.TCPListener).SetDeadline(time.Now().Add(50*time.Millisecond)))
			}
		}
		cancel()
		if wantErr(t, dialled(), context.Canceled); requests != 1 {
			t.Errorf("the server got %d requests", requests)
		}
	})
}

// The domain has no driver, as if the dials kept it from the lock.
func TestAStormOfDialsMakesItsOwnPasses(t *testing.T) {
	const dials = 100
	eachEngine(t, func(t *testing.T, config fabric.Config) {
		ln := must(openDomain(t, config).Listen("127.0.0.1:0", fabric.ListenConfig{}))
		config.ManualProgress = true
		watched := watchEngine(config.Engine)
		d := fabric.OpenOn(config, watched)
		defer d.Close()
		ended, cancel := context.WithCancel(t.Context())
		cancel()
		for range dials {
			_, _ = d.Dial(ended, ln.Addr().String(), fabric.EndpointConfig{}) // it never waits, and so never drives
		}
		if passes := watched.passes.Load(); passes < dials/32 {
			t.Errorf("%d dials made %d passes", dials, passes)
		}
	})
}

func TestDialErrorsWithAnIPVersionOff(t *testing.T) {
	if !testenv.InNamespace(t) {
		return
	}
	dial := func(t *testing.T, config fabric.Config, addr string) error {
		return errOf(openDomain(t, config).Dial(bounded(t), addr, fabric.EndpointConfig{}))
	}
	sysctl(t, "ipv6/conf/lo/disable_ipv6", "1")
	eachEngine(t, func(t *testing.T, config fabric.Config) {
		wantErr(t, dial(t, config, everyAddress), op.ErrNoListener)
		wantErr(t, dial(t, config, "[::1]:7000"), op.ErrUnreachable)
	})
	sysctl(t, "ipv6/conf/lo/disable_ipv6", "0")
	testenv.IP(t, "address del 127.0.0.1/8 dev lo")
	eachEngine(t, func(t *testing.T, config fabric.Config) {
		wantErr(t, dial(t, config, everyAddress), op.ErrNoListener)
	})
}

func TestAnAddressThatConnectRefusesIsInvalid(t *testing.T) {
	if !testenv.InNamespace(t) {
		return
	}
	eachEngine(t, func(t *testing.T, config fabric.Config) {
		e := newEnd(t, config)
		_, err := e.domain.PostDial(netip.MustParseAddrPort("[fe80::1]:7000"), e.config)
		if err == nil {
			err = expectEvent(t, e.eq, fabric.EventFailed).Err
		}
		wantErr(t, err, op.ErrInvalid)
	})
}

// A cluster's network may have such a route for an address until its pod is up.
func TestABlackholeRouteIsUnreachable(t *testing.T) {
	if !testenv.InNamespace(t) {
		return
	}
	testenv.IP(t, "route add blackhole 192.0.2.0/24")
	eachEngine(t, func(t *testing.T, config fabric.Config) {
		_, err := openDomain(t, config).Dial(bounded(t), "192.0.2.1:7000", fabric.EndpointConfig{})
		wantErr(t, err, op.ErrUnreachable)
	})
}

func TestASelfConnectionLeavesItsPortFree(t *testing.T) {
	if !testenv.InNamespace(t) {
		return
	}
	sysctl(t, "ipv4/ip_local_port_range", "40000 40000")
	addr := netip.MustParseAddrPort("127.0.0.1:40000")
	eachEngine(t, func(t *testing.T, config fabric.Config) {
		config.ManualProgress = true
		e := newEnd(t, config)
		wantFree := func() { check(t, must(e.domain.Listen(addr.String(), fabric.ListenConfig{})).Close()) }
		for _, name := range []string{addr.String(), "0.0.0.0:40000", ":40000"} {
			wantErr(t, errOf(e.domain.Dial(bounded(t), name, e.config)), op.ErrNoListener)
			wantFree()
		}
		check(t, must(e.domain.PostDial(addr, e.config)).Close())
		wantFree()
	})
}
