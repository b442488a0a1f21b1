//go:build linux

package job

import (
	"errors"
	"fmt"
	"net"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/ringfab/ringfab/fabric"
	"github.com/ringfab/ringfab/internal/testenv"
	"github.com/ringfab/ringfab/op"
)

func TestJoinAsksLittleAndConnectsLittle(t *testing.T) {
	l := newLauncher(t, threeLevels)
	jobs := l.join(nil)
	for rank, j := range jobs {
		peers := j.RDM().Peers()
		if j.Rank() != rank || j.Size() != threeLevels || len(peers) != threeLevels {
			t.Errorf("rank %d is rank %d of %d, with %d peers", rank, j.Rank(), j.Size(), len(peers))
		}
		for _, peer := range peers {
			if health := j.RDM().Link(peer).Health(); health.Connected {
				t.Errorf("the RDM of rank %d is connected already", rank)
			}
		}
	}
	finish(t, jobs)
	if gets, finalized := l.count("get"), l.count("finalize"); gets != threeLevels-1 || finalized != threeLevels {
		t.Errorf("the launcher saw %d gets and %d ranks finalize", gets, finalized)
	}
}

func TestJoinWithTLS(t *testing.T) {
	authority := testenv.NewAuthority()
	jobs := newLauncher(t, 2).join(func(rank int, _ *fabric.Domain, config *Config) {
		config.RDM.Conn.TLS = authority.Config(fmt.Sprint("rank ", rank))
	})
	if jobs[1].tree.parent.endpoint.TLS() == nil {
		t.Error("exchanged values travel in the clear")
	}
	finish(t, jobs)
}

func TestJoinWithManualProgress(t *testing.T) {
	jobs, errs := newLauncher(t, threeLevels).tryJoin(fabric.Config{ManualProgress: true}, nil)
	succeed(t, errs...)
	finish(t, jobs)
}

func TestRankThatDiesAtAnyStepFailsTheOthers(t *testing.T) {
	for step, name := range []string{"init", "kvsname", "put", "first barrier", "get", "second barrier"} {
		t.Run(name, func(t *testing.T) {
			l, requests := newLauncher(t, 3), 0
			l.before = func(rank int, _ string) bool {
				if rank != 2 {
					return true
				}
				requests++
				return requests <= step
			}
			_, errs := l.tryJoin(fabric.Config{}, func(_ int, _ *fabric.Domain, config *Config) {
				config.JoinTimeout = 50 * time.Millisecond
			})
			for rank, err := range errs {
				if !errors.Is(err, op.ErrTimedOut) && !errors.Is(err, op.ErrReset) {
					t.Errorf("rank %d: got %v", rank, err)
				}
			}
		})
	}
}

// block makes a rank's dials to the job's own listener of another rank fail.
func block(l *launcher, config *Config, to int) {
	config.RDM.Conn.Control = func(_, address string, _ syscall.RawConn) error {
		if blocked, _ := l.card(to); address == blocked {
			return errors.New("blocked")
		}
		return nil
	}
}

func TestJoinGoesAroundABrokenPath(t *testing.T) {
	l := newLauncher(t, threeLevels)
	jobs := l.join(func(rank int, _ *fabric.Domain, config *Config) {
		if rank == 1 {
			block(l, config, 0)
		}
	})
	if parent := jobs[1].tree.parent.rank; parent != 2 {
		t.Errorf("the parent of rank 1 is rank %d", parent)
	}
	finish(t, jobs)
}

// failToConnect returns the error of rank 1. Rank 0 waits for it until the launcher goes.
func failToConnect(t *testing.T, l *launcher, config Config) error {
	root, rootErr := l.connect(0), make(chan error)
	dom := openDomain(t, fabric.Config{})
	go func() {
		_, err := join(t.Context(), dom, config, root)
		rootErr <- err
	}()
	_, err := join(t.Context(), dom, config, l.connect(1))
	root.Close()
	fail(t, op.ErrReset, "the launcher has gone", <-rootErr)
	return err
}

func TestRankThatReachesNobodySaysSo(t *testing.T) {
	l, config := newLauncher(t, 2), Config{Interface: "lo"}
	block(l, &config, 0)
	fail(t, op.ErrInvalid, "cannot reach rank 0", failToConnect(t, l, config))
}

func TestBadCertificateIsNotBlamedOnTheNetwork(t *testing.T) {
	config := Config{Interface: "lo"}
	config.RDM.Conn.TLS = testenv.NewAuthority().Config("rank")
	config.RDM.Conn.TLS.ServerName = "elsewhere"
	fail(t, op.ErrTLS, "connect to rank 0", failToConnect(t, newLauncher(t, 2), config))
}

func TestStrangersAndAbandonedDialsBecomeNoChildren(t *testing.T) {
	l, visitor := newLauncher(t, 2), openDomain(t, fabric.Config{})
	l.before = func(_ int, request string) bool {
		if strings.HasPrefix(request, "cmd=get ") {
			addr, secret := l.card(0)
			_, err := visitor.Dial(t.Context(), addr, fabric.EndpointConfig{Data: []byte("1,guess")})
			fail(t, op.ErrRejected, "", err)
			if _, err := visitor.Dial(t.Context(), addr, fabric.EndpointConfig{Data: []byte("1," + secret)}); err != nil {
				t.Error(err)
			}
		}
		return true
	}
	finish(t, l.join(nil))
}

// hasCarrier becomes true a moment after both ends of a veth are up.
func hasCarrier(t *testing.T, name string) bool {
	device, err := net.InterfaceByName(name)
	succeed(t, err)
	return device.Flags&net.FlagRunning != 0
}

func TestChoiceOfInterface(t *testing.T) {
	if !testenv.InNamespace(t) {
		return
	}
	testenv.IP(t, "link add first type veth peer name second", "link set first up", "link set second up",
		"addr add 192.0.2.1/24 dev first", "addr add 2001:db8::1/64 dev second nodad")
	for !hasCarrier(t, "first") {
		time.Sleep(time.Millisecond)
	}
	for network, want := range map[string]string{
		"":              "192.0.2.1",
		"lo":            "127.0.0.1",
		"second":        "2001:db8::1",
		"192.0.0.0/16":  "192.0.2.1",
		"2001:db8::/32": "2001:db8::1",
	} {
		t.Run(network, func(t *testing.T) {
			jobs := newLauncher(t, 2).join(func(_ int, _ *fabric.Domain, config *Config) { config.Interface = network })
			if got := jobs[0].RDM().Addr().Addr().String(); got != want {
				t.Errorf("got %s, want %s", got, want)
			}
			finish(t, jobs)
		})
	}

	dom := openDomain(t, fabric.Config{})
	_, err := join(t.Context(), dom, Config{Interface: "ib0"}, nil)
	fail(t, op.ErrInvalid, `"ib0"; available: `, err)
	alone, err := join(t.Context(), dom, Config{}, nil)
	succeed(t, err)
	if addr := alone.RDM().Addr(); !addr.Addr().IsLoopback() {
		t.Errorf("a job of one rank listens on %v", addr)
	}
	finish(t, []*Job{alone})
}
