package fabric_test

import (
	"bytes"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/ringfab/ringfab/cm"
	"github.com/ringfab/ringfab/fabric"
	"github.com/ringfab/ringfab/internal/testenv"
	"github.com/ringfab/ringfab/mr"
	"github.com/ringfab/ringfab/msg"
	"github.com/ringfab/ringfab/op"
	"github.com/ringfab/ringfab/rma"
)

// The simulation holds the fast paths to the general ones. These are the cases that it cannot make.

func TestAFaultingReceiveInABurstFailsAlone(t *testing.T) {
	const burst, faulting = 20, 10
	client, server := newPair(t, fabric.Config{ManualProgress: true})
	var bufs [burst][]byte
	for i := range bufs {
		if bufs[i] = make([]byte, 64); i == faulting {
			bufs[i] = shrunkMapping(t, 64, 0)
		}
		check(t, server.PostRecv(bufs[i], uint64(i)))
		check(t, client.PostSendMsg(msg.Send{Bufs: [][]byte{pattern(64, uint64(i))}, Silent: true}))
	}
	client.domain.Progress()
	for i, buf := range bufs {
		if i == faulting {
			wantErr(t, nextCompletion(t, server.cq).Err, syscall.EFAULT)
		} else if expect(t, server.cq, op.Recv, uint64(i)); !bytes.Equal(buf, pattern(64, uint64(i))) {
			t.Errorf("message %d came changed", i)
		}
	}
}

func TestALocalWriteFromAFaultingBufferFailsAlone(t *testing.T) {
	client, server := newPair(t, fabric.Config{})
	memory, sent := make([]byte, 64), pattern(64, 1)
	remotes := []mr.Remote{must(server.Register(memory, anyAccess)).Remote()}
	for id, buf := range [][]byte{shrunkMapping(t, 64, 0), sent} {
		check(t, client.PostWriteMsg(rma.Write{Bufs: [][]byte{buf}, Remotes: remotes, Level: op.Local, ID: uint64(id)}))
	}
	wantErr(t, nextCompletion(t, client.cq).Err, syscall.EFAULT, op.ErrNotSent)
	expect(t, client.cq, op.Write, 1)
	check(t, client.Flush(bounded(t)))
	if stats := server.Stats(); stats.RemoteWrites != 1 || !bytes.Equal(memory, sent) {
		t.Errorf("%d writes have left %x", stats.RemoteWrites, memory)
	}
}

func TestSendsTakeRegisteredBuffersFromLinux72(t *testing.T) {
	var major, minor int
	must(fmt.Sscanf(string(must(os.ReadFile("/proc/sys/kernel/osrelease"))), "%d.%d", &major, &minor))
	features := openDomain(t, fabric.Config{}).Info().Features
	has := func(name string) bool {
		return slices.ContainsFunc(features, func(f fabric.Feature) bool { return f.Name == name && f.Present })
	}
	want := has("registered buffers") && (major > 7 || (major == 7 && minor >= 2))
	if got := has("registered buffers in SEND and RECV"); got != want {
		t.Errorf("Linux %d.%d has the features %+v", major, minor, features)
	}
}

func TestBulkWithinAHostLeavesBBRUnlessTheProgramHasAControl(t *testing.T) {
	if !testenv.InNamespace(t) {
		return
	}
	if err := os.WriteFile("/proc/sys/net/ipv4/tcp_congestion_control", []byte("bbr"), 0); err != nil {
		t.Skip("BBR cannot be made the default:", err)
	}
	hooked := cm.Options{Control: func(string, string, syscall.RawConn) error { return nil }}
	for name, c := range map[string]struct {
		host, want           string
		dial, listen, accept cm.Options
	}{
		"no Control":                 {host: "127.0.0.1", want: "reno"},
		"a Control at both ends":     {"127.0.0.1", "bbr", hooked, hooked, cm.Options{}},
		"a race of addresses":        {"", "bbr", hooked, cm.Options{}, hooked},
		"an Accept with own options": {"127.0.0.1", "bbr", hooked, hooked, cm.Options{PeerTimeout: time.Minute}},
	} {
		ctx, near, far := bounded(t), openDomain(t, fabric.Config{}), openDomain(t, fabric.Config{})
		ln := must(far.Listen("127.0.0.1:0", fabric.ListenConfig{Conn: c.listen}))
		var server *fabric.Endpoint
		accepted := background(func() (err error) { server, err = ln.Accept(ctx, fabric.EndpointConfig{Conn: c.accept}); return err })
		client := must(near.Dial(ctx, fmt.Sprint(c.host, ":", ln.Addr().Port()), fabric.EndpointConfig{Conn: c.dial}))
		check(t, accepted())
		if mustCarry(t, client, server); congestionOf(t, client) != "bbr" {
			t.Errorf("%s: a small message has brought %s", name, congestionOf(t, client))
		}
		for _, ends := range [][2]*fabric.Endpoint{{client, server}, {server, client}} {
			bulk := make([]byte, 100<<10)
			check(t, ends[0].Write(ctx, bulk, must(ends[1].Register(make([]byte, len(bulk)), anyAccess)).Remote()))
			if got := congestionOf(t, ends[0]); got != c.want {
				t.Errorf("%s: bulk runs under %s, want %s", name, got, c.want)
			}
		}
	}
}

// congestionOf tells the connection's first socket from a lane's, which has the same peer, by its own address.
func congestionOf(t *testing.T, e *fabric.Endpoint) string {
	for _, description := range testenv.Descriptors(t) {
		number, _, _ := strings.Cut(description, " ")
		fd := must(strconv.Atoi(number))
		ours, _ := unix.Getsockname(fd)
		theirs, _ := unix.Getpeername(fd)
		if portOf(ours) == e.LocalAddr().Port() && portOf(theirs) == e.PeerAddr().Port() {
			return must(unix.GetsockoptString(fd, unix.IPPROTO_TCP, unix.TCP_CONGESTION))
		}
	}
	return "no socket"
}

func portOf(addr unix.Sockaddr) uint16 {
	if a, is4 := addr.(*unix.SockaddrInet4); is4 {
		return uint16(a.Port)
	}
	return 0
}
