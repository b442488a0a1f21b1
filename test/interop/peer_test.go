//go:build linux

package interop

import (
	"bufio"
	"bytes"
	"encoding/hex"
	"fmt"
	"io"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/ringfab/ringfab/internal/testenv"
	"github.com/ringfab/ringfab/mr"
)

const (
	patience   = 30 * time.Second // turns a hang into a failure
	memorySize = 256 << 20        // sparse, so only what a test touches counts
	maxUnread  = 4096             // lines of one kind that a test may leave unread
)

// peerDirVariable names the directory in which all tests of a run share the compiled peer.
const peerDirVariable = "RINGFAB_TEST_PEER_DIR"

// libfabric is one release, with the peer program ready to run on it.
type libfabric struct {
	version  int64 // 117 for 1.17
	provider string
	program  string
	env      []string
}

// onEachRelease runs test in a network namespace, once for each release.
func onEachRelease(t *testing.T, test func(*testing.T, libfabric)) {
	t.Parallel() // 1.17 sleeps as it starts
	t.Run("1.17", func(t *testing.T) {
		if testenv.InNamespace(t) {
			test(t, libfabric{version: 117, provider: "tcp", program: compilePeer(t)})
		}
	})
	t.Run("2.6", func(t *testing.T) { onRelease2(t, test) })
}

// onEachRDM is onEachRelease for connectionless endpoints. In 1.17 those of our protocol
// belong to the provider net, which became tcp in 1.18.
func onEachRDM(t *testing.T, test func(*testing.T, libfabric)) {
	t.Parallel()
	t.Run("1.17 net", func(t *testing.T) {
		if testenv.InNamespace(t) {
			test(t, libfabric{version: 117, provider: "net", program: compilePeer(t)})
		}
	})
	t.Run("2.6", func(t *testing.T) { onRelease2(t, test) })
}

func onRelease2(t *testing.T, test func(*testing.T, libfabric)) {
	prefix := os.Getenv("RINGFAB_LIBFABRIC2")
	if prefix == "" {
		t.Skip("needs libfabric 2.6: set RINGFAB_LIBFABRIC2 to its conda prefix")
	}
	if testenv.InNamespace(t) {
		// The ABI is stable, so a program built on 1.17's headers runs on 2.6.
		test(t, libfabric{206, "tcp", compilePeer(t), []string{"LD_LIBRARY_PATH=" + filepath.Join(prefix, "lib")}})
	}
}

func compilePeer(t *testing.T) string {
	t.Helper()
	dir := os.Getenv(peerDirVariable)
	program := filepath.Join(dir, "peer")
	if _, err := os.Stat(program); err == nil {
		return program
	}
	cc := testenv.Tool(t, "cc")
	if exec.CommandContext(t.Context(), cc, "-E", "-include", "rdma/fabric.h", "-xc", os.DevNull).Run() != nil {
		t.Skip("needs libfabric 1.17 and its headers")
	}
	draft := filepath.Join(dir, strconv.Itoa(os.Getpid())) // another test may be compiling too
	compile := exec.CommandContext(t.Context(), cc, "-Wall", "-Werror", "-o", draft, "testdata/peer.c", "-lfabric")
	if output, err := compile.CombinedOutput(); err != nil {
		t.Fatalf("compile the peer: %v\n%s", err, output)
	}
	check(t, os.Rename(draft, program))
	return program
}

type peerConfig struct {
	rdm     bool
	virtual bool // regions have virtual addresses and keys of libfabric's choosing
	ipv6    bool
	env     []string

	rendezvousFrom int // of our RDM
}

// peer is a running testdata/peer.c.
type peer struct {
	t       *testing.T
	config  peerConfig
	version int64
	isNet   bool // its provider is the forerunner of tcp
	ip      netip.Addr
	input   io.WriteCloser
	lines   map[string]chan string // by their first word
	exit    func()

	memory  []byte
	used    int
	lastKey uint64
}

// start runs a peer until the test ends, and fails the test if it crashes.
func (l libfabric) start(t *testing.T, config peerConfig) *peer {
	t.Helper()
	p := &peer{t: t, config: config, version: l.version, isNet: l.provider == "net", ip: netip.MustParseAddr("127.0.0.1")}
	args := []string{"msg", "offset"}
	if config.rdm {
		args[0] = "rdm"
	}
	if config.virtual {
		args[1] = "virtual"
	}
	if config.ipv6 {
		p.ip = netip.IPv6Loopback()
	}
	cmd := exec.Command(l.program, append(args, p.ip.String())...)
	cmd.Env = append(append(cmd.Environ(), "FI_PROVIDER="+l.provider), append(config.env, l.env...)...)
	cmd.ExtraFiles = []*os.File{p.shareMemory()}
	var complaints bytes.Buffer
	cmd.Stderr = &complaints
	p.input = must(cmd.StdinPipe())(t)
	output := must(cmd.StdoutPipe())(t)
	check(t, cmd.Start())

	p.lines = map[string]chan string{}
	for _, kind := range []string{"reply", "eq", "cq"} {
		p.lines[kind] = make(chan string, maxUnread)
	}
	drained := make(chan struct{})
	go func() {
		defer close(drained)
		p.sortLines(output)
	}()
	p.exit = func() {
		p.exit = func() {}
		p.input.Close()
		stuck := time.AfterFunc(patience, func() { _ = cmd.Process.Kill() })
		defer stuck.Stop()
		<-drained
		if err := cmd.Wait(); err != nil {
			t.Errorf("the peer ended with %v: %s", err, &complaints)
		}
	}
	t.Cleanup(func() { p.exit() })
	if got := p.reply(); got != l.version {
		t.Fatalf("the peer runs on libfabric %d, want %d", got, l.version)
	}
	return p
}

func (p *peer) shareMemory() *os.File {
	file := os.NewFile(uintptr(must(unix.MemfdCreate("peer", unix.MFD_CLOEXEC))(p.t)), "peer's memory")
	check(p.t, file.Truncate(memorySize))
	p.memory = must(unix.Mmap(int(file.Fd()), 0, memorySize, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED))(p.t)
	p.t.Cleanup(func() {
		check(p.t, unix.Munmap(p.memory))
		file.Close()
	})
	return file
}

func (p *peer) sortLines(output io.Reader) {
	for scanner := bufio.NewScanner(output); scanner.Scan(); {
		kind, rest, _ := strings.Cut(scanner.Text(), " ")
		p.lines[kind] <- rest
	}
	for _, lines := range p.lines {
		close(lines)
	}
}

func (p *peer) next(kind string) string {
	p.t.Helper()
	select {
	case line, alive := <-p.lines[kind]:
		if !alive {
			p.t.Fatalf("the peer exited before its next %q line", kind)
		}
		return line
	case <-time.After(patience):
		p.t.Fatalf("the peer printed no %q line", kind)
		return ""
	}
}

func (p *peer) reply() int64 {
	p.t.Helper()
	return must(strconv.ParseInt(p.next("reply"), 10, 64))(p.t)
}

// do makes the peer call libfabric, and returns the result, which must not be an error.
func (p *peer) do(verb string, args ...any) int64 {
	p.t.Helper()
	line := verb
	for _, arg := range args {
		line += " " + argument(arg)
	}
	must(fmt.Fprintln(p.input, line))(p.t)
	result := p.reply()
	if result < 0 {
		p.t.Fatalf("the peer's %q failed with %d", line, result)
	}
	return result
}

// The arguments of do, beside strings, buffers and remote ranges.
type (
	id      uint64
	tag     uint64
	ignore  uint64
	cqData  uint64
	address int64 // libfabric's fi_addr_t
	private []byte
)

func argument(arg any) string {
	switch arg := arg.(type) {
	case id:
		return fmt.Sprint("id=", arg)
	case tag:
		return fmt.Sprint("tag=", arg)
	case ignore:
		return fmt.Sprint("ignore=", arg)
	case cqData:
		return fmt.Sprint("data=", arg)
	case address:
		return fmt.Sprint("peer=", uint64(arg))
	case private:
		return "private=" + hex.EncodeToString(arg)
	case netip.AddrPort:
		return fmt.Sprint("port=", arg.Port())
	case buffer:
		return fmt.Sprintf("buf=%d,%d", arg.offset, len(arg.bytes))
	case mr.Remote:
		return fmt.Sprintf("remote=%d,%d,%d", arg.Addr, arg.Len, arg.Key)
	}
	return arg.(string)
}

// buffer is a range of the memory that the test shares with the peer.
type buffer struct {
	offset int
	bytes  []byte
}

func (b buffer) slice(from, to int) buffer { return buffer{b.offset + from, b.bytes[from:to]} }

// empty returns n fresh bytes, all zero.
func (p *peer) empty(n int) buffer {
	p.used += n
	return buffer{p.used - n, p.memory[p.used-n : p.used]}
}

func (p *peer) holding(content []byte) buffer {
	b := p.empty(len(content))
	copy(b.bytes, content)
	return b
}

// register grants rights, "readable" or "writable" or both, to b.
func (p *peer) register(b buffer, rights string) mr.Remote {
	p.t.Helper()
	p.lastKey += 1<<32 + 1 // so that both halves of the key matter
	remote := mr.Remote{Len: uint64(len(b.bytes))}
	remote.Key = uint64(p.do("register", b, rights, fmt.Sprint("key=", p.lastKey)))
	if p.config.virtual {
		remote.Addr = uint64(p.do("base")) + uint64(b.offset)
	}
	return remote
}

// listen returns the address at which the peer can be reached.
func (p *peer) listen() netip.AddrPort {
	p.t.Helper()
	return netip.AddrPortFrom(p.ip, uint16(p.do("listen")))
}

func (p *peer) anyPort() string { return netip.AddrPortFrom(p.ip, 0).String() }

func (p *peer) wantEvent(name string, data []byte) {
	p.t.Helper()
	if got, want := p.next("eq"), name+" "+hex.EncodeToString(data); got != want {
		p.t.Fatalf("the peer's event is %q, want %q", got, want)
	}
}

// completion is an entry of the peer's CQ.
type completion struct {
	kind     string
	id       id
	errno    int
	len      int
	hasData  bool
	data     cqData
	tag      tag
	source   address
	released bool // the last entry of a multi-receive buffer
}

func (p *peer) completion() (c completion) {
	p.t.Helper()
	must(fmt.Sscan(p.next("cq"), &c.kind, &c.id, &c.errno, &c.len, &c.hasData, &c.data, &c.tag, &c.source, &c.released))(p.t)
	return c
}

// want returns the peer's next completion, which must be this success.
func (p *peer) want(kind string, which id) completion {
	p.t.Helper()
	c := p.completion()
	if c.kind != kind || c.id != which || c.errno != 0 {
		p.t.Fatalf("the peer's completion is %+v, want a successful %s with id %d", c, kind, which)
	}
	return c
}
