//go:build linux

package main

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/ringfab/ringfab/bench/internal/plan"
	"github.com/ringfab/ringfab/bench/internal/result"
	"github.com/ringfab/ringfab/bench/internal/session"
	"github.com/ringfab/ringfab/internal/testenv"
)

func needEngine(t *testing.T, engine string) {
	t.Helper()
	domain, err := session.OpenDomain(engine, plan.Sleep)
	if err != nil {
		t.Skipf("needs the engine %s: %v", engine, err)
	}
	if err := domain.Close(); err != nil {
		t.Fatal(err)
	}
}

func TestEveryTestVerifies(t *testing.T) {
	t.Parallel()
	address := serveInProcess(t)
	for _, variant := range []struct{ engine, endpoint, level string }{
		{plan.IOUring, "msg", "local"}, {plan.IOUring, "rdm", "delivered"},
		{plan.Epoll, "msg", "delivered"}, {plan.Epoll, "rdm", "local"}, {plan.Net, "msg", "local"},
	} {
		for _, test := range plan.Tests() {
			variant := variant
			if test.UsesRPC() && variant.endpoint != "msg" {
				continue
			} else if test.UsesRPC() {
				variant.level = "local"
			}
			t.Run(variant.engine+"/"+variant.endpoint+"/"+test.Name, func(t *testing.T) {
				t.Parallel()
				needEngine(t, variant.engine)
				sizes := "0,61,300k"
				if test.Verb == plan.Atomic {
					sizes = "4,8"
				}
				line := fmt.Sprintf("run %s %s --size %s --iters 12 --window 4 --conns 2 --wait sleep --verify --json --engine %s --endpoint %s --level %s",
					test.Name, address, sizes, variant.engine, variant.endpoint, variant.level)
				for _, r := range start(t, line).results(strings.Count(sizes, ",") + 1) {
					if r.Test != test.Name || r.Engine != variant.engine || r.ServerEngine != variant.engine || r.Ops != 12 || !r.Verify || r.Partial || r.TLS {
						t.Errorf("the result does not match the run: %+v", r)
					}
					checkFigures(t, test, r)
				}
			})
		}
	}
}

func checkFigures(t *testing.T, test plan.Test, r result.Result) {
	t.Helper()
	wantsRate := test.Streams || test.Verb == plan.Call
	if r.AllocsPerOp == nil || (r.MsgsPerS != nil) != wantsRate || (r.BytesPerS != nil) != wantsRate || (r.P50US == nil) != test.Streams {
		t.Fatalf("the wrong figures: %+v", r)
	}
	if !test.Streams && (*r.MinUS > *r.P50US || *r.P50US > *r.P99US || *r.P99US > *r.P999US || *r.P999US > *r.MaxUS) {
		t.Errorf("the percentiles are out of order: %+v", r)
	}
	if r.RTTUS == nil || *r.RTTUS <= 0 || r.Retransmits == nil || r.ServerRetransmits == nil {
		t.Errorf("nothing from TCP: %+v", r)
	}
	if (r.RoundTrip == result.Half) != (test.PingPongs() && (r.FileSize == 0 || r.Beside > 0)) {
		t.Errorf("round trip %q", r.RoundTrip)
	}
}

func TestShapesOfARun(t *testing.T) {
	t.Parallel()
	address := serveInProcess(t)
	for _, tc := range []struct {
		line  string
		holds func(result.Result) bool
	}{
		{"send-bw --both --iters 200 --size 5k", func(r result.Result) bool { return r.Both && r.Ops > 200 }},
		{"tag-bw --both --iters 20 --size 300k --window 4 --endpoint rdm", func(r result.Result) bool { return r.Ops > 20 }},
		{"write-bw --both --iters 200 --size 5k --conns 3", func(r result.Result) bool { return r.Ops > 200 }},
		{"read-bw --both --iters 200 --size 5k", func(r result.Result) bool { return r.Ops > 200 }},
		{"send-bw --iters 3 --conns 5", func(r result.Result) bool { return r.Ops == 3 }},
		{"send-bw --iters 900 --size 64 --conns 300 --window 2", func(r result.Result) bool { return r.Ops == 900 && r.Conns == 300 }},
		{"write-bw --iters 4000 --size 8 --window 3000", func(r result.Result) bool { return r.Ops == 4000 }},
		{"send-lat --iters 10 --idle 200", func(r result.Result) bool { return r.Idle == 200 && r.BytesPerIdleConn != nil }},
		{"rpc --iters 256 --window 64", func(r result.Result) bool { return r.Ops == 256 && r.Size == 4096 }},
		{"call --iters 384 --window 64 --conns 3 --size 1", func(r result.Result) bool { return r.Ops == 384 && r.Conns == 3 }},
		{"read-lat --duration 20ms", func(r result.Result) bool { return r.Ops > 0 && r.P999US != nil && !r.Partial }},
		{"send-bw --duration 20ms --size 64 --wait spin", func(r result.Result) bool { return r.Ops > 0 && r.Wait == plan.Spin }},
	} {
		t.Run(tc.line, func(t *testing.T) {
			t.Parallel()
			if r := start(t, "run --wait sleep --verify --csv "+tc.line+" "+address).results(1)[0]; !tc.holds(r) {
				t.Errorf("%+v", r)
			}
		})
	}
}

func needTwoCPUs(t *testing.T) {
	t.Helper()
	var allowed unix.CPUSet
	if err := unix.SchedGetaffinity(0, &allowed); err != nil || !allowed.IsSet(0) || !allowed.IsSet(1) {
		t.Skip("needs CPUs 0 and 1")
	}
}

func TestPinnedAndProfiled(t *testing.T) {
	t.Parallel()
	needTwoCPUs(t)
	client, server := filepath.Join(t.TempDir(), "client.prof"), filepath.Join(t.TempDir(), "server.prof")
	table := startProgram(t, nil, self(t), "run", "send-lat", "--size", "4 KiB", "--iters", "20", "--window", "1", "--level", "local",
		"--wait", "spin", "--cpus", "0,1", "--cpuprofile", client, "--server-cpuprofile", server).succeeds()
	mustContain(t, table, "half the round trip", "4 KiB", "p99.9")
	for _, path := range []string{client, server} {
		if profile, err := os.ReadFile(path); err != nil || !strings.HasPrefix(string(profile), "\x1f\x8b") {
			t.Errorf("%s is no profile: %v", path, err)
		}
	}
}

func TestSuite(t *testing.T) {
	t.Parallel()
	plans, err := suitePlans()
	if err != nil {
		t.Fatal(err)
	}
	table := start(t, "--duration 5ms").succeeds()
	mustContain(t, table, "Go net", "half round trip", "whole round trip")
	if rows := regexp.MustCompile(`(?m)^[a-z-]+ .* [\d.]+x `).FindAllString(table, -1); len(rows) != len(plans) {
		t.Errorf("%d rows with a lead, want %d:\n%s", len(rows), len(plans), table)
	}
}

func TestSocketsAreDrivenByTheRingAlone(t *testing.T) {
	t.Parallel()
	needEngine(t, plan.IOUring)
	strace := testenv.Tool(t, "strace")
	onTCP := regexp.MustCompile(`\b(connect|accept4?|send\w*|recv\w*|readv?|writev?)\(\d+<TCP.*`)
	trace := func(line string) string {
		path := filepath.Join(t.TempDir(), "trace")
		args := []string{"-f", "-yy", "-o", path, "-e", "trace=%network,read,readv,write,writev,io_uring_enter", self(t), "run"}
		startProgram(t, nil, strace, append(args, strings.Fields(line+" --iters 10 --wait sleep")...)...).succeeds()
		calls, err := os.ReadFile(path)
		if err != nil {
			t.Fatal(err)
		}
		return string(calls)
	}
	for _, line := range []string{"send-lat", "write-bw --size 1M --window 2", "read-bw --endpoint rdm"} {
		calls := trace(line + " --engine io_uring")
		if found := onTCP.FindString(calls); found != "" || !strings.Contains(calls, "io_uring_enter(") {
			t.Errorf("%s did not keep to the ring: %s", line, found)
		}
	}
	if !onTCP.MatchString(trace("send-lat --engine net")) {
		t.Error("the check overlooks the calls of Go's net")
	}
}
