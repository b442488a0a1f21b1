//go:build linux

package main

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/ringfab/ringfab/bench/internal/plan"
	"github.com/ringfab/ringfab/internal/testenv"
)

const briefly = " --iters 8 --window 2 --wait sleep --verify --json "

// pemFiles is one side's paths.
type pemFiles struct{ cert, key, ca string }

func (f pemFiles) String() string {
	return fmt.Sprintf(" --cert=%s --key=%s --ca=%s ", f.cert, f.key, f.ca)
}

func writeFile(t *testing.T, text string) string {
	t.Helper()
	file, err := os.CreateTemp(t.TempDir(), "")
	if err == nil {
		defer file.Close()
		_, err = file.WriteString(text)
	}
	if err != nil {
		t.Fatal(err)
	}
	return file.Name()
}

func readFile(t *testing.T, path string) string {
	t.Helper()
	text, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

func toPEM(kind string, der []byte) string {
	return string(pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der}))
}

// issue writes a certificate that has only that name, and the authority that issued it.
func issue(t *testing.T, authority *testenv.Authority, name string) (f pemFiles) {
	t.Helper()
	f.cert, f.key, f.ca = authority.WriteFiles(t, name, func(c *x509.Certificate) { c.DNSNames, c.IPAddresses = []string{name}, nil })
	return f
}

func (p *process) succeedsWithTLS() {
	p.t.Helper()
	if r := p.results(1)[0]; !r.TLS || r.Ops < 8 || r.RTTUS == nil {
		p.t.Errorf("%v: the result does not match the run: %+v", p.Args[1:], r)
	}
}

func TestLocalRunsWithTLS(t *testing.T) {
	t.Parallel()
	lines := []string{
		"write-bw --size 300k --rails 2", "read-bw --size 300k --rails 2 --endpoint rdm", "send-lat --beside 128k --idle 3",
		"send-bw --size 300k --both --conns 2", "write-bw --size 300k --engine net --conns 2", "rpc --engine net --domains 2",
	}
	variants := []string{"", "--engine epoll --endpoint rdm", "--endpoint rdm", "--engine epoll"}
	for i, test := range plan.Tests() {
		variant := variants[i%len(variants)]
		if test.UsesRPC() {
			variant = "--conns 2"
		}
		lines = append(lines, test.Name+" "+variant)
	}
	for _, line := range lines {
		t.Run(line, func(t *testing.T) {
			t.Parallel()
			start(t, "run --tls"+briefly+line).succeedsWithTLS()
		})
	}
}

func TestSuiteWithTLSOnOneCPU(t *testing.T) {
	t.Parallel()
	mustContain(t, startProgram(t, []string{"GOMAXPROCS=1"}, self(t), "--tls", "--duration", "1ms").succeeds(), "one TLS connection", "--wait sleep")
}

func TestLocalRunWritesNoFile(t *testing.T) {
	t.Parallel()
	trace := filepath.Join(t.TempDir(), "trace")
	args := append([]string{"-f", "-o", trace, "-e", "trace=%file", self(t)}, strings.Fields("run send-lat --tls"+briefly)...)
	startProgram(t, nil, testenv.Tool(t, "strace"), args...).succeedsWithTLS()
	if calls := readFile(t, trace); strings.Contains(calls, "O_CREAT") || !strings.Contains(calls, `"serve"`) {
		t.Errorf("a file was made, or the server was not traced:\n%s", calls)
	}
}

// Neither certificate has an IP address, although every connection but the first goes to one.
func TestRemoteRunsWithTLS(t *testing.T) {
	t.Parallel()
	authority := testenv.NewAuthority()
	address := start(t, "serve --listen 127.0.0.1:0"+issue(t, authority, "localhost").String()).listening()
	byName, own := strings.Replace(address, "127.0.0.1", "localhost", 1), issue(t, authority, "client")
	for _, line := range []string{"write-bw --size 300k --rails 2", "tag-bw --size 300k --both --rails 2 --endpoint rdm", "rpc --engine net"} {
		start(t, "run "+line+briefly+byName+own.String()).succeedsWithTLS()
		start(t, "run "+line+briefly+address+own.String()+"--server-name localhost").succeedsWithTLS()
	}

	crlf := func(path string) string { return strings.ReplaceAll(readFile(t, path), "\n", "\r\n") }
	fromWindows := pemFiles{writeFile(t, "\ufeff"+crlf(own.cert)), writeFile(t, "\ufeff"+crlf(own.key)), writeFile(t, "\ufeff"+crlf(own.ca))}
	start(t, "run send-lat"+briefly+byName+fromWindows.String()).succeedsWithTLS()

	utf16 := func(path string) string {
		return writeFile(t, "\xff\xfe"+strings.Join(strings.Split(crlf(path), ""), "\x00")+"\x00")
	}
	fromPowerShell := pemFiles{utf16(own.cert), utf16(own.key), utf16(own.ca)}
	start(t, "run send-lat"+briefly+byName+fromPowerShell.String()).succeedsWithTLS()
}

func TestFailedHandshakesNameTheCause(t *testing.T) {
	t.Parallel()
	authority := testenv.NewAuthority()
	own, foreign := issue(t, authority, "node1"), issue(t, testenv.NewAuthority(), "node1")
	server := start(t, "serve --listen 127.0.0.1:0"+own.String())
	address := server.listening()
	run := "run send-lat" + briefly + address
	const named = "--server-name node1"

	start(t, run).fails("the peer speaks TLS", "give --cert")
	line, _ := server.stderr.ReadString('\n')
	mustContain(t, line, "refused", "the client does not use TLS")
	start(t, run+own.String()).fails("127.0.0.1", "--server-name")
	start(t, run+own.String()+"--server-name node2").fails("valid for node1, not node2")
	start(t, run+pemFiles{own.cert, own.key, foreign.ca}.String()+named).fails("unknown authority", "--ca")
	start(t, run+pemFiles{foreign.cert, foreign.key, own.ca}.String()+named).fails("unknown certificate authority", "--cert")

	anonymous, err := (&tls.Dialer{Config: &tls.Config{RootCAs: authority.Pool, ServerName: "node1"}}).DialContext(t.Context(), "tcp", address)
	if err != nil {
		t.Fatal(err)
	}
	defer anonymous.Close()
	_, err = anonymous.Read(make([]byte, 1)) // in TLS 1.3 the verdict follows the client's handshake
	mustContain(t, fmt.Sprint(err), "certificate required")
	start(t, run+own.String()+named).succeedsWithTLS()

	plain := start(t, "serve --listen 127.0.0.1:0").listening()
	start(t, "run send-lat "+plain+own.String()).fails("the server does not use TLS")
}

// A server from before TLS hangs up on a handshake.
func TestTLSAgainstAnOldServer(t *testing.T) {
	t.Parallel()
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	go func() {
		for socket, err := listener.Accept(); err == nil; socket, err = listener.Accept() {
			_, _ = socket.Read(make([]byte, 1))
			socket.Close()
		}
	}()
	start(t, "run send-lat "+listener.Addr().String()+issue(t, testenv.NewAuthority(), "client").String()).fails("hung up", "does not use TLS")
}

func TestBadFilesAreNamed(t *testing.T) {
	t.Parallel()
	authority := testenv.NewAuthority()
	good, other := issue(t, authority, "node1"), issue(t, authority, "node2")
	block, _ := pem.Decode([]byte(readFile(t, good.cert)))
	absent, empty, der := filepath.Join(t.TempDir(), "absent"), writeFile(t, ""), writeFile(t, string(block.Bytes))
	encrypted := writeFile(t, toPEM("ENCRYPTED PRIVATE KEY", []byte("opaque")))
	for _, tc := range []struct {
		files        pemFiles
		named, cause string
	}{
		{pemFiles{good.cert, absent, good.ca}, absent, "no such file"},
		{pemFiles{good.cert, good.key, absent}, absent, "no such file"},
		{pemFiles{good.cert, empty, good.ca}, empty, "PEM data in key"},
		{pemFiles{good.key, good.cert, good.ca}, good.key, "switched"},
		{pemFiles{good.cert, other.key, good.ca}, other.key, "does not match"},
		{pemFiles{der, good.key, good.ca}, der, "PEM data in certificate"},
		{pemFiles{good.cert, encrypted, good.ca}, encrypted, "unencrypted"},
		{pemFiles{good.cert, good.key, der}, der, "no certificate in PEM"},
		{pemFiles{good.cert, good.key, good.key}, good.key, "no certificate in PEM"},
	} {
		start(t, "serve --listen 127.0.0.1:0"+tc.files.String()).fails(strconv.Quote(tc.named), tc.cause)
	}
}
