package fabric_test

import (
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/ringfab/ringfab/cm"
	"github.com/ringfab/ringfab/fabric"
	"github.com/ringfab/ringfab/op"
)

// marker is a Control hook that sets DSCP and records its calls. It also calls
// the library, which would deadlock under the domain's lock.
type marker struct {
	domain *fabric.Domain
	mu     sync.Mutex
	calls  []string
}

func (m *marker) options(tos int) cm.Options {
	return cm.Options{Control: func(network, address string, c syscall.RawConn) (err error) {
		m.domain.Stats()
		return errors.Join(c.Control(func(fd uintptr) {
			m.mu.Lock()
			defer m.mu.Unlock()
			name, _ := unix.Getsockname(int(fd))
			m.calls = append(m.calls, fmt.Sprint(network, " ", address, " bound:", name.(*unix.SockaddrInet4).Port != 0))
			err = unix.SetsockoptInt(int(fd), unix.IPPROTO_IP, unix.IP_TOS, tos)
		}), err)
	}}
}

func (m *marker) expect(t *testing.T, want ...string) {
	t.Helper()
	m.mu.Lock()
	defer m.mu.Unlock()
	if !slices.Equal(m.calls, want) {
		t.Fatalf("the hook had the calls %q, want %q", m.calls, want)
	}
	m.calls = nil
}

func wantTOS(t *testing.T, peer fmt.Stringer, want int) {
	t.Helper()
	if got := must(unix.GetsockoptInt(socketTo(t, peer.String()), unix.IPPROTO_IP, unix.IP_TOS)); got != want {
		t.Errorf("the socket to %v has the TOS %#x, want %#x", peer, got, want)
	}
}

func TestControlReachesEachKindOfSocket(t *testing.T) {
	eachEngine(t, func(t *testing.T, config fabric.Config) {
		ctx, e := bounded(t), newEnd(t, config)
		m := &marker{domain: e.domain}
		ln := must(e.domain.Listen("127.0.0.1:0", fabric.ListenConfig{Conn: m.options(0x20)}))
		m.expect(t, "tcp4 127.0.0.1:0 bound:false")

		e.config.Conn = m.options(0x40)
		must(e.domain.PostDial(ln.Addr(), e.config))
		inheriting := must(ln.Accept(ctx, fabric.EndpointConfig{}))
		m.expect(t, fmt.Sprint("tcp4 ", ln.Addr(), " bound:false"))
		wantTOS(t, ln.Addr(), 0x40)
		wantTOS(t, inheriting.PeerAddr(), 0x20)

		rawDial(t, ln.Addr()).write(rawRequest(rawExtended))
		own := must(ln.Accept(ctx, fabric.EndpointConfig{Conn: m.options(0x60)}))
		m.expect(t, fmt.Sprint("tcp4 ", own.PeerAddr(), " bound:true"))
		wantTOS(t, own.PeerAddr(), 0x60)

		server := must(e.domain.OpenRDM("127.0.0.1:0", fabric.RDMConfig{}))
		client := must(e.domain.OpenRDM("127.0.0.1:0", fabric.RDMConfig{Conn: m.options(0x80)}))
		check(t, client.Send(ctx, must(client.Insert(server.Addr())), []byte("marked")))
		m.expect(t, "tcp4 127.0.0.1:0 bound:false", fmt.Sprint("tcp4 ", server.Addr(), " bound:false"))
		wantTOS(t, server.Addr(), 0x80)
	})
}

// meddlingError calls the library from every method. What it wraps could pass for the network's doing.
type meddlingError struct{ domain *fabric.Domain }

func (e *meddlingError) Error() string { e.domain.Stats(); return "meddling" }
func (e *meddlingError) Is(error) bool { e.domain.Stats(); return false }

func (e *meddlingError) Unwrap() []error {
	e.domain.Stats()
	return []error{io.EOF, syscall.EPERM, syscall.EADDRINUSE}
}

func TestControlsErrorIsFinal(t *testing.T) {
	eachEngine(t, func(t *testing.T, config fabric.Config) {
		ctx, d := bounded(t), openDomain(t, config)
		var calls atomic.Int32
		refusal := &meddlingError{d}
		refuse := cm.Options{Control: func(_, address string, _ syscall.RawConn) error {
			if address == "127.0.0.1:0" {
				return nil
			}
			calls.Add(1)
			return refusal
		}}
		wantRefusal := func(err error) {
			t.Helper()
			wantErr(t, err, op.ErrInvalid, refusal, io.EOF, os.ErrPermission)
			if got, _ := errors.AsType[*meddlingError](err); got != refusal || calls.Swap(0) != 1 {
				t.Errorf("%v: errors.As does not find the hook's, or that was called again", err)
			}
		}
		wantRefusal(errOf(d.Listen("localhost:7000", fabric.ListenConfig{Conn: refuse, LastPort: 7009})))

		ln := must(d.Listen("127.0.0.1:0", fabric.ListenConfig{}))
		wantRefusal(errOf(d.Dial(ctx, ln.Addr().String(), fabric.EndpointConfig{Conn: refuse})))
		rdm := must(d.OpenRDM("127.0.0.1:0", fabric.RDMConfig{Conn: refuse}))
		wantRefusal(rdm.Send(ctx, must(rdm.Insert(ln.Addr())), []byte("never")))

		rawDial(t, ln.Addr()).write(rawRequest(rawExtended))
		request := must(ln.NextRequest(ctx))
		wantRefusal(errOf(request.Accept(ctx, nil, fabric.EndpointConfig{Conn: refuse})))
		must(request.Accept(ctx, nil, fabric.EndpointConfig{}))
	})
}

func TestControlMayOutliveItsDialAndItsDomain(t *testing.T) {
	eachEngine(t, func(t *testing.T, config fabric.Config) {
		e := newEnd(t, config)
		_, addr := rawListen(t)
		release, returned := make(chan struct{}), make(chan error)
		e.config.Conn.Control = func(_, _ string, c syscall.RawConn) error {
			<-release
			var err error
			returned <- errors.Join(c.Control(func(fd uintptr) { _, err = unix.Getpeername(int(fd)) }), err)
			return nil
		}
		for range 2 {
			check(t, must(e.domain.PostDial(addr, e.config)).Close())
		}
		bystander := newBystander(t, e.domain) // it takes over the descriptors' numbers
		release <- struct{}{}
		wantErr(t, <-returned, syscall.ENOTCONN)
		bystander(t)

		closing := cm.Options{Control: func(string, string, syscall.RawConn) error { return e.domain.Close() }}
		wantErr(t, errOf(e.domain.Listen("127.0.0.1:0", fabric.ListenConfig{Conn: closing})), op.ErrClosed)
		release <- struct{}{}
		wantErr(t, <-returned, syscall.ENOTCONN)
	})
}
