package fabric_test

import (
	"bytes"
	"fmt"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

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
	for want, control := range map[string]func(string, string, syscall.RawConn) error{
		"reno": nil, "bbr": func(string, string, syscall.RawConn) error { return nil },
	} {
		client, server := newPair(t, fabric.Config{}, func(c *fabric.EndpointConfig) { c.Conn.Control = control })
		congestion := func(e *end) string {
			return strings.TrimRight(must(unix.GetsockoptString(socketTo(t, e.PeerAddr().String()), unix.IPPROTO_TCP, unix.TCP_CONGESTION)), "\x00")
		}
		if mustCarry(t, client.Endpoint, server.Endpoint); congestion(client) != "bbr" {
			t.Errorf("a small message has brought %s", congestion(client))
		}
		for _, ends := range [][2]*end{{client, server}, {server, client}} {
			bulk := make([]byte, 100<<10)
			check(t, ends[0].Write(bounded(t), bulk, must(ends[1].Register(make([]byte, len(bulk)), anyAccess)).Remote()))
			if got := congestion(ends[0]); got != want {
				t.Errorf("bulk runs under %s, want %s", got, want)
			}
		}
	}
}
