//go:build linux

package main

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/ringfab/ringfab/bench/internal/result"
	"github.com/ringfab/ringfab/internal/testenv"
)

// meshOfThree makes the namespaces host0 to host2, with a veth pair between each two.
// HostN has the address 192.0.2.1N, and the device toM leads to hostM.
func meshOfThree(t *testing.T) {
	if err := syscall.Mount("tmpfs", "/run", "tmpfs", 0, ""); err != nil { // ip keeps the names there
		t.Fatal(err)
	}
	for a := range 3 {
		testenv.IP(t, fmt.Sprint("netns add host", a), fmt.Sprintf("-n host%d link set lo up", a), fmt.Sprintf("-n host%d addr add 192.0.2.1%[1]d dev lo", a))
		for b := range a {
			testenv.IP(t, fmt.Sprintf("link add to%d netns host%d type veth peer name to%[2]d netns host%[1]d", b, a))
			for _, ends := range [][]any{{a, b}, {b, a}} {
				testenv.IP(t, fmt.Sprintf("-n host%d link set to%d up", ends...), fmt.Sprintf("-n host%d route add 192.0.2.1%d dev to%[2]d", ends...))
			}
		}
	}
}

// startMatrix runs a rank in each namespace of the mesh.
func startMatrix(t *testing.T, args string) *process {
	line := slices.Concat(testenv.Mpiexec(t, 3), []string{"sh", "-c", `exec ip netns exec host$PMI_RANK "$0" "$@"`, self(t)},
		strings.Fields("matrix --interface 192.0.2.0/24 --wait sleep "+args))
	return startProgram(t, nil, line[0], line[1:]...)
}

// pairsIn lists the results as "client>server", in order.
func pairsIn(t *testing.T, output string) string {
	t.Helper()
	results, err := result.Read(strings.NewReader(output))
	if err != nil {
		t.Fatalf("%v:\n%s", err, output)
	}
	var pairs []string
	for _, r := range results {
		pairs = append(pairs, fmt.Sprint(*r.ClientRank, ">", *r.ServerRank))
		if r.ClientAddress != fmt.Sprint("192.0.2.1", *r.ClientRank) || r.ServerAddress != fmt.Sprint("192.0.2.1", *r.ServerRank) || r.Ops == 0 {
			t.Errorf("the result does not match its ranks: %+v", r)
		}
	}
	slices.Sort(pairs)
	return strings.Join(pairs, " ")
}

func TestMatrixAcrossNamespaces(t *testing.T) {
	t.Parallel()
	if !testenv.InNamespace(t) {
		return
	}
	meshOfThree(t)

	t.Run("a throttled link is named and drawn", func(t *testing.T) {
		tc := "netns exec host2 " + testenv.Tool(t, "tc")
		testenv.IP(t, tc+" qdisc add dev to0 root tbf rate 4mbit burst 4k limit 1m")
		defer testenv.IP(t, tc+" qdisc del dev to0 root")
		results, image := filepath.Join(t.TempDir(), "links.csv"), filepath.Join(t.TempDir(), "links.svg")
		status, stderr := startMatrix(t, "write-bw --size 16k --iters 10 --csv -o "+results).wait()
		written, _ := os.ReadFile(results)
		if got := pairsIn(t, string(written)); status != 0 || got != "0>1 0>2 1>0 1>2 2>0 2>1" {
			t.Fatalf("status %d, and results for %s:\n%s", status, got, stderr)
		}
		name, _ := os.Hostname()
		mustContain(t, stderr, fmt.Sprintf("\n  rank 2 (%s, 192.0.2.12) to rank 0 (%[1]s, 192.0.2.10), 16 KiB: ", name))

		start(t, "plot "+results+" -o "+image).succeeds()
		svg, err := os.ReadFile(image)
		if err != nil {
			t.Fatal(err)
		}
		mustContain(t, string(svg), "Worst, from client to server:", ">2 → 0: ")
	})

	t.Run("an interruption ends all ranks in order", func(t *testing.T) {
		before := packetsSent(t, "host0", "to1")
		p := startMatrix(t, "send-lat --size 1 --duration 10m")
		eventually(t, "rank 0 measures", func() bool { return packetsSent(t, "host0", "to1") > before+500 })
		p.signal(os.Interrupt)
		_, stderr := p.wait()
		mustContain(t, p.stdout.String(), " client server ", "\n      0      1 ", "(partial)")
		if strings.Count(stderr, "interrupted") != 1 || strings.Contains(stderr, "job:") {
			t.Errorf("the ranks said:\n%s", stderr)
		}
	})

	t.Run("a broken link loses no other results", func(t *testing.T) {
		testenv.IP(t, "-n host0 link del to1")
		p := startMatrix(t, "send-lat --size 1,2 --iters 5 --parallel --tls --json")
		status, stderr := p.wait()
		if got := pairsIn(t, p.stdout.String()); status != 1 || got != "0>2 0>2 1>2 1>2 2>0 2>0 2>1 2>1" || strings.Count(stderr, "failed: ") != 2 {
			t.Errorf("status %d, and results for %s:\n%s", status, got, stderr)
		}
		mustContain(t, stderr, "failed: rank 0 ", "failed: rank 1 ", "unreachable", "2 of 6 pairs failed")
		mustContain(t, p.stdout.String(), `"tls":true`)
	})
}

func packetsSent(t *testing.T, namespace, device string) (packets int) {
	out := startProgram(t, nil, "ip", "netns", "exec", namespace, "cat", "/sys/class/net/"+device+"/statistics/tx_packets").succeeds()
	if _, err := fmt.Sscan(out, &packets); err != nil {
		t.Fatal(err)
	}
	return packets
}

func TestMatrixExplainsBadUsage(t *testing.T) {
	t.Parallel()
	for args, want := range map[string]string{
		"send-lat":                             "mpiexec -n N",
		"send-lat node1":                       `"node1"`,
		"send-lat --interface nowhere":         `"nowhere"; available: `,
		"send-lat -o /nowhere/links.csv":       "/nowhere/links.csv: no such",
		"send-lat --slow 1":                    `--slow "1"`,
		"read-bw --server-file":                "--file PATH",
		"write-bw --size 1M --rails 127.0.0.1": "a number of flows",
	} {
		start(t, "matrix "+args).fails(want)
	}
}
