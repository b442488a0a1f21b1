package main

import (
	"crypto/x509"
	"errors"
	"flag"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ringfab/ringfab/examples/internal/child"
	"github.com/ringfab/ringfab/fabric"
	"github.com/ringfab/ringfab/internal/testenv"
	"github.com/ringfab/ringfab/mr"
	"github.com/ringfab/ringfab/op"
	"github.com/ringfab/ringfab/rpc"
)

func TestMain(m *testing.M) {
	// The race detector otherwise sleeps for a second as each child exits.
	_ = os.Setenv("GORACE", "atexit_sleep_ms=0 "+os.Getenv("GORACE"))
	child.Main(m, main)
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// site is a disk, and the flags with which all of its programs start.
type site struct {
	t             *testing.T
	path          string
	blocks        int
	tls           []string
	addr, metrics string
	server        *child.Process
}

func newSite(t *testing.T, blocks int) *site {
	host := net.IPv4(127, 6, 6, 17) // no other program picks a port there while the server is away
	cert, key, ca := testenv.NewAuthority().WriteFiles(t, "tester", func(c *x509.Certificate) { c.IPAddresses = []net.IP{host} })
	s := &site{t: t, path: filepath.Join(t.TempDir(), "disk"), blocks: blocks, tls: []string{"-cert", cert, "-key", key, "-ca", ca}}
	s.addr = host.String() + ":0"
	s.startServer()
	return s
}

func (s *site) start(args ...any) *child.Process {
	var words []string
	for _, arg := range args {
		words = append(words, fmt.Sprint(arg))
	}
	return child.Start(s.t, slices.Concat(words, s.tls)...)
}

func (s *site) startServer() {
	s.server = s.start("serve", "-listen", s.addr, "-metrics", "127.0.0.1:0", "-file", s.path, "-blocks", s.blocks)
	s.server.Scan(s.t, "metrics on %s", &s.metrics)
	s.server.Scan(s.t, "listening on %s", &s.addr)
}

func (s *site) kill(p *child.Process) {
	check(s.t, p.Kill())
	if err := p.Finish(); err == nil || !strings.Contains(err.Error(), "signal: killed") {
		s.t.Fatalf("a process has ended before it was killed: %v", err)
	}
}

func TestAcknowledgedWritesSurviveSIGKILL(t *testing.T) {
	const processes, clientsEach = 2, 10
	const blocksEach, blocks = clientsEach * blocksPerClient, processes * clientsEach * blocksPerClient
	s := newSite(t, blocks)
	var acknowledged [blocks]uint64
	var writes, givenUp, ended atomic.Int64
	var loads []*child.Process
	var watchers sync.WaitGroup
	for i := range processes {
		p := s.start("load", "-server", s.addr, "-clients", clientsEach, "-first", i*blocksEach, "-rounds", 1_000_000)
		loads = append(loads, p)
		watchers.Go(func() {
			defer ended.Add(1)
			for p.Stdout.Scan() {
				var block, version uint64
				if _, err := fmt.Sscanf(p.Stdout.Text(), "wrote block %d version %d", &block, &version); err != nil {
					givenUp.Add(1)
					continue
				}
				acknowledged[block] = version
				writes.Add(1)
			}
		})
	}
	for restart := range 3 {
		if restart > 0 {
			s.startServer()
		}
		for goal := writes.Load() + 3*blocks; writes.Load() < goal && ended.Load() == 0; {
			time.Sleep(time.Millisecond)
		}
		s.kill(s.server)
	}
	// The loads go first, so that the last server can know only what the file holds.
	for _, p := range loads {
		check(t, p.Kill())
	}
	watchers.Wait()
	for _, p := range loads {
		s.kill(p)
	}
	s.startServer()
	copied := filepath.Join(t.TempDir(), "copy")
	check(t, s.start("dump", "-server", s.addr, "-to", copied, "-blocks", blocks).Finish())
	image, err := os.ReadFile(copied)
	check(t, err)
	for block, want := range acknowledged {
		// Two more writes may have been under way, and a third if the load had no time to report one.
		if got := oldestVersion(image[block*blockSize:][:blockSize], uint64(block)); got < want || got > want+3 {
			t.Errorf("block %d holds version %d, but %d was acknowledged", block, got, want)
		}
	}
	if givenUp.Load() == 0 {
		t.Error("no write was cut off")
	}
	check(t, s.server.Signal(os.Interrupt))
	check(t, s.server.Finish())
}

func TestBadRequestsHarmNoOtherAndAreCounted(t *testing.T) {
	s, ctx := newSite(t, 4), t.Context()
	check(t, s.start("load", "-server", s.addr, "-clients", 2, "-rounds", 1).Finish())
	domain, err := fabric.Open(fabric.Config{})
	check(t, err)
	defer domain.Close()
	connect := func(tls []string) *rpc.Client {
		secure, err := parse(new(flag.FlagSet), tls)
		check(t, err)
		c, err := rpc.NewClient(domain, s.addr, rpc.ClientConfig{Conn: secure})
		check(t, err)
		t.Cleanup(func() { c.Close() })
		return c
	}
	c, buffer := connect(s.tls), make([]byte, 2*blockSize)
	cert, key, _ := testenv.NewAuthority().WriteFiles(t, "stranger")
	stranger, block := connect(append(s.tls, "-cert", cert, "-key", key)), rpc.Lend(buffer[:blockSize], mr.RemoteRead)
	for name, tc := range map[string]struct{ got, want error }{
		"a block past the end": {call(ctx, c, "write", 4, block), errRange},
		"a read past the end":  {call(ctx, c, "read", 3, rpc.Lend(buffer, mr.RemoteWrite)), errRange},
		"a short buffer":       {call(ctx, c, "write", 3, rpc.Lend(buffer[:1], mr.RemoteRead)), errRange},
		"an unknown method":    {call(ctx, c, "erase", 3, block), rpc.ErrUnknownMethod},
		"a stranger":           {call(ctx, stranger, "write", 3, block), op.ErrTLS},
	} {
		if !errors.Is(tc.got, tc.want) {
			t.Errorf("%s: got %v, want %v", name, tc.got, tc.want)
		}
	}
	check(t, call(ctx, c, "read", 2, rpc.Lend(buffer, mr.RemoteWrite)))
	if version := oldestVersion(buffer[blockSize:], 3); version != 2 {
		t.Errorf("the block holds version %d, want 2", version)
	}

	defer http.DefaultClient.CloseIdleConnections()
	page, err := http.Get("http://" + s.metrics + "/metrics")
	check(t, err)
	defer page.Body.Close()
	text, err := io.ReadAll(page.Body)
	for _, want := range []string{`blockserver_call_seconds_count{client="tester",method="read",ok="false"} 1`, "ringfab_connections "} {
		if !strings.Contains(string(text), want) {
			t.Errorf("the metrics lack %s: %v", want, err)
		}
	}
}

func TestBadUsageIsExplained(t *testing.T) {
	for args, want := range map[string]string{
		"":                "serve, load or dump",
		"serve":           "needs -file",
		"load -clients 0": "needs -clients",
		"dump":            "node1.pem",
	} {
		if err := child.Start(t, strings.Fields(args)...).Finish(); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want a failure that says %q", args, err, want)
		}
	}
}
