//go:build linux

package interop

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/netip"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/ringfab/ringfab/cm"
	"github.com/ringfab/ringfab/fabric"
	"github.com/ringfab/ringfab/internal/testenv"
)

// The providers that users mistake for tcp. Their ends here are libfabric's fi_pingpong, which
// learns its peer's address over a control connection.
var strangers = map[string]string{"tcp;ofi_rxm": "tcp;ofi_rxm provider", "sockets": "sockets provider"}

// pingpong runs until the test ends.
func pingpong(t *testing.T, program, provider string, args ...string) {
	cmd := exec.CommandContext(t.Context(), program, append([]string{"-p", provider, "-e", "rdm"}, args...)...)
	cmd.Dir = t.TempDir() // it may leave a crash report
	check(t, cmd.Start())
	t.Cleanup(func() { _ = cmd.Wait() }) // it has been killed
}

func tellName(t *testing.T, control net.Conn, addr netip.AddrPort) {
	const sockaddrIn, afInet = 2, 2
	b := binary.NativeEndian.AppendUint32(binary.BigEndian.AppendUint32(nil, 16), sockaddrIn)
	b = binary.BigEndian.AppendUint16(binary.NativeEndian.AppendUint16(b, afInet), addr.Port())
	must(control.Write(append(append(b, addr.Addr().AsSlice()...), make([]byte, 8)...)))(t)
}

func hearName(t *testing.T, control net.Conn) netip.AddrPort {
	var b [24]byte
	must(io.ReadFull(control, b[:]))(t)
	return netip.AddrPortFrom(netip.AddrFrom4([4]byte(b[12:])), binary.BigEndian.Uint16(b[10:]))
}

func await(t *testing.T, happened func() bool) {
	t.Helper()
	for deadline := time.Now().Add(patience); !happened(); time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatal("gave up waiting")
		}
	}
}

func eachStranger(t *testing.T, test func(t *testing.T, program, provider, name string)) {
	program := testenv.Tool(t, "fi_pingpong")
	for provider, name := range strangers {
		t.Run(provider, func(t *testing.T) {
			if testenv.InNamespace(t) {
				test(t, program, provider, name)
			}
		})
	}
}

func TestAClientOfAnotherProviderIsNamedInTheLog(t *testing.T) {
	eachStranger(t, func(t *testing.T, program, provider, name string) {
		var log bytes.Buffer
		domain := must(fabric.Open(fabric.Config{Logger: slog.New(slog.NewTextHandler(&log, nil))}))(t)
		defer domain.Close()
		rdm, ln := must(domain.OpenRDM("127.0.0.1:0", fabric.RDMConfig{}))(t), must(net.Listen("tcp", "127.0.0.1:0"))(t)
		defer ln.Close()
		pingpong(t, program, provider, "-P", fmt.Sprint(ln.Addr().(*net.TCPAddr).Port), "127.0.0.1")
		control := must(ln.Accept())(t)
		defer control.Close()
		tellName(t, control, rdm.Addr())
		hearName(t, control)
		must(control.Write([]byte("a\x00")))(t) // begin
		await(t, func() bool { return domain.Stats().Refused > 0 })
		if check(t, domain.Close()); !strings.Contains(log.String(), name) {
			t.Errorf("the log has:\n%s", &log)
		}
	})
}

func TestOurDialNamesAServerOfAnotherProvider(t *testing.T) {
	eachStranger(t, func(t *testing.T, program, provider, name string) {
		o, options := open(t), cm.Options{}
		if provider == "sockets" { // which never answers
			options.ConnectTimeout = time.Second
		}
		rdm := must(o.domain.OpenRDM("127.0.0.1:0", fabric.RDMConfig{Conn: options}))(t)
		pingpong(t, program, provider, "-B", "7000")
		var control net.Conn
		await(t, func() bool {
			control, _ = net.Dial("tcp", "127.0.0.1:7000")
			return control != nil
		})
		defer control.Close()
		server := must(rdm.Insert(hearName(t, control)))(t)
		tellName(t, control, rdm.Addr())
		must(control.Write([]byte("q\x00")))(t) // begin
		if err := rdm.Send(o.ctx, server, nil); err == nil || !strings.Contains(err.Error(), name) {
			t.Errorf("the send gave %v", err)
		}
	})
}

// With a PeerTimeout this short, an idle connection is probed as a contested one is.
func TestLibfabricTakesOurProbes(t *testing.T) {
	onEachRelease(t, func(t *testing.T, lib libfabric) {
		p, o := lib.start(t, peerConfig{}), open(t)
		config := o.endpointConfig(nil)
		config.Conn = cm.Options{PeerTimeout: 3 * time.Second, Heartbeat: 100 * time.Millisecond}
		l := connected(o, must(o.request(p, nil).PostAccept(nil, config))(t), p)
		l.sendToPeer(pattern(8))
		await(t, func() bool { return l.endpoint.Health().SinceHeard > time.Second || !l.endpoint.Health().Connected })
		l.sendToPeer(pattern(9))
		l.receiveFromPeer(pattern(10))
	})
}
