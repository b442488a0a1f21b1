package fabric_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"runtime"
	"sync"
	"testing"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/ringfab/ringfab/fabric"
	"github.com/ringfab/ringfab/internal/testenv"
	"github.com/ringfab/ringfab/internal/wire"
	"github.com/ringfab/ringfab/mr"
	"github.com/ringfab/ringfab/op"
)

// slowMemory stands for a mapping of a slow disk: whoever touches it waits until release.
type slowMemory struct {
	bytes   []byte
	faults  *os.File // a userfaultfd
	release func()
}

func newSlowMemory(t *testing.T, n int) *slowMemory {
	const api, register, version, missingPages = 0xc018aa3f, 0xc020aa00, 0xaa, 1
	fd, _, errno := unix.Syscall(unix.SYS_USERFAULTFD, unix.O_CLOEXEC, 0, 0)
	if errno != 0 {
		t.Skipf("needs root, for userfaultfd: %v", errno)
	}
	buffer := must(mr.Alloc(n))
	m := &slowMemory{bytes: buffer.Bytes(), faults: os.NewFile(fd, "userfaultfd")}
	m.release = sync.OnceFunc(func() { m.faults.Close() })
	t.Cleanup(m.release) // the mapping stays: a domain may outlive this test's cleanup
	ioctl := func(request uintptr, words [4]uint64) {
		if _, _, errno := unix.Syscall(unix.SYS_IOCTL, fd, request, uintptr(unsafe.Pointer(&words))); errno != 0 {
			t.Fatal(errno)
		}
	}
	ioctl(api, [4]uint64{version})
	ioctl(register, [4]uint64{uint64(uintptr(unsafe.Pointer(&m.bytes[0]))), uint64(n), missingPages})
	return m
}

// awaitTouched returns once some thread waits for a page.
func (m *slowMemory) awaitTouched() { must(m.faults.Read(make([]byte, 32))) }

// onStuckThread runs f on a thread that then stays in the kernel, as one in fsync
// does, until the test ends.
func onStuckThread(t *testing.T, f func()) {
	slow, done := newSlowMemory(t, 4<<10), make(chan struct{})
	go func() {
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		f()
		close(done)
		_ = unix.Madvise(slow.bytes, unix.MADV_POPULATE_READ)
	}()
	<-done
	slow.awaitTouched()
}

// Manual progress makes sure that the stuck thread is the last to have used the ring.
func TestStuckThreadHoldsNothingUp(t *testing.T) {
	eachEngine(t, func(t *testing.T, config fabric.Config) {
		config.ManualProgress, config.Spin = true, -1
		e := newEnd(t, config)
		submit := func(t *testing.T, f func()) {
			onStuckThread(t, func() {
				f()
				for range 4 {
					e.domain.Progress()
				}
			})
		}
		t.Run("accept, then close", func(t *testing.T) {
			var ln *fabric.Listener
			submit(t, func() { ln = must(e.domain.Listen("127.0.0.1:0", fabric.ListenConfig{EQ: e.eq})) })
			admitRealClient(t, e, ln.Addr())
			submit(t, func() {})
			check(t, ln.Close())
		})
		t.Run("give up a connect", func(t *testing.T) {
			ln, addr := rawListen(t)
			check(t, must(ln.SyscallConn()).Control(func(fd uintptr) { check(t, unix.Listen(int(fd), 0)) }))
			defer must(net.Dial("tcp", addr.String())).Close() // it fills the queue, so the next SYN is ignored
			submit(t, func() { e.Endpoint = must(e.domain.PostDial(addr, e.config)) })
			check(t, e.Close())
		})
		t.Run("receive", func(t *testing.T) {
			var p *rawPeer
			submit(t, func() { p = connectRaw(t, e, rawExtended) })
			defer e.Close()
			p.send(wire.Header{Op: wire.Msg}, nil)
			must(e.Recv(bounded(t), nil))
		})
		for name, pin := range map[string]bool{"send": false, "zero-copy send": true} {
			t.Run(name, func(t *testing.T) {
				p, sent := connectRaw(t, e, rawExtended), pattern(stallSize, 1)
				defer e.Close()
				defer must(e.RegisterWith(sent, 0, mr.Options{Pin: pin})).Close()
				submit(t, func() { check(t, e.PostSend(sent, 1)) })
				completed := background(func() error { return nextCompletion(t, e.cq).Err })
				if !bytes.Equal(p.read(p.expect(wire.Msg).Payload), sent) {
					t.Error("the message arrived changed")
				}
				check(t, completed())
			})
		}
	})
}

// A collection stops every goroutine, so it ends only if the one that waits for the page can be stopped.
func TestSlowPageHoldsUpNeitherTheCollectorNorOtherDomains(t *testing.T) {
	if !inOwnProcess(t) {
		return
	}
	const size = 1 << 20
	uses := map[string]func(near, far *end, slow []byte) error{
		"a peer reads it": func(near, far *end, slow []byte) error {
			return far.Read(bounded(t), make([]byte, size), must(near.Register(slow, anyAccess)).Remote())
		},
		"a peer writes it": func(near, far *end, slow []byte) error {
			return far.Write(bounded(t), make([]byte, size), must(near.Register(slow, anyAccess)).Remote())
		},
		"it is sent": func(near, _ *end, slow []byte) error { return near.Send(bounded(t), slow) },
		"it takes a held message": func(near, far *end, slow []byte) error {
			err := errors.Join(far.Send(bounded(t), make([]byte, size)), far.Flush(bounded(t)))
			_, failure := near.Recv(bounded(t), slow)
			return errors.Join(err, failure)
		},
	}
	eachEngine(t, func(t *testing.T, config fabric.Config) {
		othersGoOn := newBystander(t, openDomain(t, config))
		for name, use := range uses {
			t.Run(name, func(t *testing.T) {
				near, far := newPair(t, config)
				slow := newSlowMemory(t, size)
				used := background(func() error { return use(near, far, slow.bytes) })
				slow.awaitTouched()
				runtime.GC()
				othersGoOn(t)
				slow.release()
				check(t, used())
			})
		}
	})
}

func TestPinningSlowMemoryHoldsUpNoConnection(t *testing.T) {
	testenv.CheckLeaks(t)
	d := openDomain(t, fabric.Config{Engine: fabric.IOUring})
	othersGoOn := newBystander(t, d)
	for _, firstPageIsIn := range []bool{false, true} {
		slow := newSlowMemory(t, 1<<20)
		if firstPageIsIn { // a fresh page in its place is no longer slow
			must(unix.MmapPtr(-1, 0, unsafe.Pointer(&slow.bytes[0]), uintptr(os.Getpagesize()),
				unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANON|unix.MAP_FIXED))
		}
		registered := background(func() error { _, err := d.RegisterWith(slow.bytes, 0, mr.Options{Pin: true}); return err })
		slow.awaitTouched()
		othersGoOn(t)
		slow.release()
		check(t, registered())
	}
}

// jamZeroCopySend returns an end whose post 1 the kernel holds until "ip neigh flush all".
// Packets that wait for ARP keep their pages, even after a reset.
func jamZeroCopySend(t *testing.T) *end {
	testenv.IP(t, "link set lo mtu 1500", "link add v0 type veth peer name v1", "link set v0 up", "link set v1 up",
		"addr add 10.9.0.1/24 dev v0", "ntable change name arp_cache dev v0 mcast_probes 1000")
	e, server := newEnd(t, fabric.Config{Engine: fabric.IOUring}), openDomain(t, fabric.Config{Engine: fabric.Epoll})
	testenv.IP(t, "addr add 10.9.0.2/32 dev lo")
	ln := must(server.Listen("10.9.0.2:0", fabric.ListenConfig{}))
	accepted := background(func() error { _, err := ln.Accept(bounded(t), fabric.EndpointConfig{}); return err })
	e.config.Source = netip.MustParseAddrPort("10.9.0.1:0")
	e.Endpoint = must(e.domain.Dial(bounded(t), ln.Addr().String(), e.config))
	check(t, accepted())
	buf := make([]byte, 1<<20)
	must(e.RegisterWith(buf, 0, mr.Options{Pin: true}))
	testenv.IP(t, "addr del 10.9.0.2/32 dev lo")
	check(t, e.PostSend(buf, 1))
	if e.domain.Progress(); !hasFeature(e.domain, "zero-copy sends") {
		t.Skip("this kernel has no zero-copy sends")
	}
	return e
}

func TestZeroCopySendDelaysOnlyWhoeverEndsIt(t *testing.T) {
	for name, end := range map[string]func(e *end) error{
		"Close":        func(e *end) error { return e.Close() },
		"Cancel":       func(e *end) error { e.Cancel(1); return nil },
		"Domain.Close": func(e *end) error { return e.domain.Close() },
		"Shutdown": func(e *end) error {
			ctx, cancel := context.WithCancelCause(t.Context())
			cancel(op.ErrCanceled)
			if err := e.Shutdown(ctx); !errors.Is(err, op.ErrCanceled) {
				return fmt.Errorf("an abort that gave %w", err)
			}
			return nil
		},
	} {
		t.Run(name, func(t *testing.T) {
			if !testenv.InNamespace(t) {
				return
			}
			testenv.CheckLeaks(t)
			e := jamZeroCopySend(t)
			othersGoOn := newBystander(t, e.domain)
			var c [1]op.Completion
			ended := background(func() error {
				err := end(e)
				_, failure := e.cq.Poll(c[:])
				return errors.Join(err, failure)
			})
			<-e.Context().Done()
			if name != "Domain.Close" {
				othersGoOn(t)
			}
			expectNone(t, e.cq)
			testenv.IP(t, "neigh flush all")
			check(t, ended())
			wantErr(t, c[0].Err, op.ErrCanceled, op.ErrOutcomeUnknown)
		})
	}
}

func TestZeroCopySendComesBackFromARingThatHasLostItsDescriptor(t *testing.T) {
	if !testenv.InNamespace(t) {
		return
	}
	testenv.CheckLeaks(t)
	e := jamZeroCopySend(t)
	for range 1000 { // while it is polled, nothing watches the ring
		e.domain.Progress()
	}
	replaceRing(t)
	closed := background(e.domain.Close)
	<-e.Context().Done()
	testenv.IP(t, "neigh flush all")
	_ = closed() // it may find the descriptor wrong
	wantErr(t, nextCompletion(t, e.cq).Err, op.ErrOutcomeUnknown)
}

func hasFeature(d *fabric.Domain, name string) bool {
	for _, f := range d.Info().Features {
		if f.Name == name {
			return f.Present
		}
	}
	return false
}
