//go:build linux

package main

import (
	"fmt"
	"net"
	"os"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/ringfab/ringfab/bench/internal/result"
	"github.com/ringfab/ringfab/internal/testenv"
)

func TestServerServesClientsAtOnce(t *testing.T) {
	t.Parallel()
	server := start(t, "serve --listen 127.0.0.1:0 --max-memory 200M")
	address := server.listening()
	_, port, err := net.SplitHostPort(address)
	if err != nil {
		t.Fatal(err)
	}
	var clients []*process
	for _, line := range []string{"send-lat", "write-bw --engine epoll", "rpc --engine net", "tag-bw --endpoint rdm"} {
		clients = append(clients, start(t, "run "+line+" localhost:"+port+" --iters 50 --window 4 --wait sleep --verify --json"))
	}
	for _, client := range clients {
		client.results(1)
	}
	start(t, "run send-bw --size 128M "+address).fails("refused", "200 MiB")
	start(t, "run send-bw --cpus 999,0 "+address).fails("refused", `CPU "999"`)
	start(t, "serve --listen "+address).fails(strconv.Quote(address), "in use")
	server.signal(os.Interrupt)
	server.succeeds()
	start(t, "run send-lat "+address).fails(strconv.Quote(address), "nobody is listening")
}

func TestDefaultPortAndIPv6(t *testing.T) {
	t.Parallel()
	if !testenv.InNamespace(t) {
		return
	}
	start(t, "serve").listening()
	start(t, "run send-lat 127.0.0.1 --iters 5 --wait sleep --json").results(1)
	probe, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "[::1]:0")
	if err != nil {
		t.Skipf("needs IPv6: %v", err)
	}
	defer probe.Close()
	start(t, "serve --listen ::1").listening()
	for _, line := range []string{"::1", "[::1] --endpoint rdm", "[::1]:18620 --engine net"} {
		start(t, "run send-lat --iters 5 --wait sleep --json "+line).results(1)
	}
}

// awaitTraffic returns once a run is under way. Call it in a namespace, where
// only the test's own bytes are counted.
func awaitTraffic(t *testing.T) {
	t.Helper()
	received := func() (bytes int64) {
		table, err := os.ReadFile("/proc/net/dev")
		if err == nil {
			_, counters, _ := strings.Cut(string(table), "lo:")
			_, err = fmt.Sscan(counters, &bytes)
		}
		if err != nil {
			t.Fatal(err)
		}
		return bytes
	}
	before := received()
	eventually(t, "data flows", func() bool { return received() > before+4<<20 })
}

func TestRunsThatAreCutShort(t *testing.T) {
	t.Parallel()
	if !testenv.InNamespace(t) {
		return
	}
	const long = " --size 64k --duration 50s --wait sleep --json"
	for _, test := range []string{"send-bw", "read-lat --domains 2", "rpc --window 4"} {
		client := start(t, "run "+test+long)
		awaitTraffic(t)
		client.signal(os.Interrupt)
		status, stderr := client.wait()
		results, err := result.Read(&client.stdout)
		if status != 130 || err != nil || len(results) != 1 || !results[0].Partial || results[0].Ops == 0 {
			t.Errorf("%s after Ctrl-C: status %d, %+v, %v\n%s", test, status, results, err, stderr)
		}
	}

	server := start(t, "serve")
	address := server.listening()
	killed := start(t, "run write-bw "+address+long)
	awaitTraffic(t)
	killed.signal(os.Kill)
	killed.wait()
	line, _ := server.stderr.ReadString('\n')
	mustContain(t, line, "failed", "write-bw")

	client := start(t, "run send-bw "+address+long)
	awaitTraffic(t)
	server.signal(syscall.SIGTERM)
	client.fails("send-bw 64 KiB", "told to stop")
	server.succeeds()

	server = start(t, "serve")
	client = start(t, "run send-lat --endpoint rdm "+server.listening()+long)
	awaitTraffic(t)
	server.signal(os.Kill)
	client.fails("send-lat 64 KiB")
}
