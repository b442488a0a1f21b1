package fabric_test

import (
	"encoding/binary"
	"errors"
	"fmt"
	"net"
	"os"
	"runtime"
	"strings"
	"sync"
	"testing"
	"weak"

	"golang.org/x/sys/unix"

	"github.com/ringfab/ringfab/fabric"
	"github.com/ringfab/ringfab/internal/engine"
	"github.com/ringfab/ringfab/internal/wire"
	"github.com/ringfab/ringfab/mr"
	"github.com/ringfab/ringfab/op"
)

func TestNoEventFollowsClose(t *testing.T) {
	eachEngine(t, func(t *testing.T, config fabric.Config) {
		e := newEnd(t, config)
		othersGoOn := newBystander(t, e.domain)
		for range shortOr(20, 200) {
			ln := must(e.domain.Listen("127.0.0.1:0", fabric.ListenConfig{EQ: e.eq}))
			dialling := must(e.domain.PostDial(ln.Addr(), e.config))
			dawdle()
			check(t, ln.Close())
			dawdle()
			check(t, dialling.Close())

			p := connectRaw(t, e, rawExtended)
			p.reset()
			dawdle()
			check(t, e.Close())

			othersGoOn(t)
			expectNoEvent(t, e.eq)
		}
	})
}

func TestPortIsFreeOnceCloseReturns(t *testing.T) {
	eachEngine(t, func(t *testing.T, config fabric.Config) {
		// No other program picks a port on this address meanwhile.
		const addr = "127.5.5.5:0"
		for range shortOr(3, 20) {
			d := openDomain(t, config)
			first, second := must(d.Listen(addr, fabric.ListenConfig{})), must(d.Listen(addr, fabric.ListenConfig{}))
			rdm := must(d.OpenRDM(addr, fabric.RDMConfig{}))
			for _, row := range []struct {
				addr  string
				close func() error
			}{{first.Addr().String(), first.Close}, {rdm.Addr().String(), rdm.Close}, {second.Addr().String(), d.Close}} {
				stranger := must(net.Dial("tcp", row.addr))
				dawdle()
				check(t, row.close())
				successor, err := net.Listen("tcp", row.addr)
				check(t, err)
				check(t, errors.Join(successor.Close(), stranger.Close()))
			}
		}
	})
}

func TestClosedDomainLeavesNoMapping(t *testing.T) {
	if !inOwnProcess(t) {
		return
	}
	const domains = 20
	stillMapped := 0
	for range domains {
		ring := must(engine.NewURing(engine.Options{}))
		staging, _ := ring.Staging()
		d := fabric.OpenOn(fabric.Config{}, ring)
		must(d.RegisterWith(make([]byte, 64<<10), anyAccess, mr.Options{Pin: true}))
		newBystander(t, d)(t)
		check(t, d.Close())
		if unix.Msync(staging, unix.MS_ASYNC) == nil {
			stillMapped++
		}
	}
	if stillMapped > domains/2 { // now and then the runtime takes the address at once
		t.Errorf("%d of %d domains left their staging memory mapped", stillMapped, domains)
	}
	if maps := string(must(os.ReadFile("/proc/self/maps"))); strings.Contains(maps, "io_uring") {
		t.Errorf("a ring is still mapped:\n%s", maps)
	}
	eventually(t, "no memory is pinned", func() bool { return procStatus("VmPin") == 0 })
}

func TestNothingKeepsWhatCameBackAlive(t *testing.T) {
	eachEngine(t, func(t *testing.T, config fabric.Config) {
		client, server := newPair(t, config)
		watched := map[string]func() bool{}
		watch := func(name string) []byte {
			buf := make([]byte, 100<<10)
			pointer := weak.Make(&buf[0])
			watched[name] = func() bool { return pointer.Value() != nil }
			return buf
		}
		func() {
			ctx := bounded(t)
			region := must(server.RegisterWith(watch("a closed region"), anyAccess, mr.Options{Pin: true}))
			check(t, client.Write(ctx, watch("a write's buffer"), region.Remote()))
			check(t, client.Read(ctx, watch("a read's buffer"), region.Remote()))
			check(t, server.PostRecv(watch("a receive's buffer"), 1))
			check(t, client.Send(ctx, watch("a send's buffer")))
			expect(t, server.cq, op.Recv, 1)
			check(t, region.Close())

			gone, other := loopedPair(t, client.domain, client.config)
			mustCarry(t, gone, other)
			check(t, errors.Join(gone.Close(), other.Close()))
			pointer := weak.Make(gone)
			watched["a closed endpoint"] = func() bool { return pointer.Value() != nil }
		}()
		for name, alive := range watched {
			eventually(t, name+" is collected", func() bool {
				runtime.GC()
				return !alive()
			})
		}
	})
}

// Connections close with requests armed and bytes unread, and the next takes the same number.
func TestReusedDescriptorGetsNoOneElsesData(t *testing.T) {
	eachEngine(t, func(t *testing.T, config fabric.Config) {
		d, ctx := openDomain(t, config), bounded(t)
		var workers sync.WaitGroup
		for worker := range uint64(4) {
			workers.Go(func() {
				for round := range uint64(shortOr(20, 150)) {
					if err := exchangeNames(t, d, worker<<32|round); err != nil || ctx.Err() != nil {
						t.Error(err, ctx.Err())
						return
					}
				}
			})
		}
		workers.Wait()
	})
}

func exchangeNames(t *testing.T, d *fabric.Domain, name uint64) error {
	client, server := loopedPair(t, d, fabric.EndpointConfig{})
	defer client.Close()
	defer server.Close()
	ctx, sent, got := bounded(t), binary.BigEndian.AppendUint64(nil, name), make([]byte, 8)
	for _, way := range [][2]*fabric.Endpoint{{client, server}, {server, client}} {
		err := errors.Join(way[0].Send(ctx, sent), way[0].Send(ctx, sent))
		if err == nil {
			_, err = way[1].Recv(ctx, got)
		}
		if err != nil || binary.BigEndian.Uint64(got) != name {
			return errors.Join(err, fmt.Errorf("connection %#x received %#x", name, got))
		}
	}
	return client.Send(ctx, sent)
}

// The number may also go to a socket that is not the library's.
func TestReusedDescriptorIsLeftAlone(t *testing.T) {
	eachEngine(t, func(t *testing.T, config fabric.Config) {
		e := newEnd(t, config)
		othersGoOn := newBystander(t, e.domain)
		for range shortOr(5, 40) {
			pair := must(unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, 0))
			must(unix.Write(pair[1], []byte("mine")))
			p := connectRaw(t, e, rawExtended)
			number := socketTo(t, e.PeerAddr().String())
			check(t, e.PostWrite(make([]byte, stallSize), rawRemote, 1))
			p.send(wire.Header{Op: wire.Msg, Payload: 1 << 20}, nil)
			check(t, e.Close())
			heir := must(unix.FcntlInt(uintptr(pair[0]), unix.F_DUPFD_CLOEXEC, number))
			p.reset()
			othersGoOn(t)

			buf := make([]byte, 8)
			if n, err := unix.Read(heir, buf); heir != number || n != len("mine") {
				t.Errorf("descriptor %d, in place of %d, read %d bytes: %v", heir, number, n, err)
			}
			_, err := unix.Read(pair[1], buf)
			wantErr(t, err, unix.EAGAIN)
			check(t, errors.Join(unix.Close(heir), unix.Close(pair[0]), unix.Close(pair[1])))
		}
	})
}
