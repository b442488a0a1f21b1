//go:build linux

package main

import (
	"math"
	"net"
	"testing"

	"github.com/ringfab/ringfab/bench/internal/plan"
	"github.com/ringfab/ringfab/internal/testenv"
)

func TestBesideReportsBothFigures(t *testing.T) {
	t.Parallel()
	address := serveInProcess(t)
	for name, flags := range map[string]string{
		"send-lat": "--wait spin", "tag-lat": "--endpoint rdm", "write-lat": "--conns 2",
		"read-lat": "--engine epoll", "atomic-lat": "", "rpc": "--window 3",
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test, err := plan.Find(name)
			if err != nil {
				t.Fatal(err)
			}
			r := start(t, "run "+name+" --beside 128k --iters 12 --wait sleep --verify --csv "+flags+" "+address).results(1)[0]
			checkFigures(t, test, r)
			if r.Ops != 12 || r.Beside != 128<<10 || r.BesideBytesPerS == nil {
				t.Fatalf("the result does not match the run: %+v", r)
			}
			if writes := math.Round(*r.BesideBytesPerS * r.Seconds / float64(r.Beside)); int64(writes) < r.Conns*plan.BesideWindow {
				t.Errorf("%v writes are less than a window on each of %d connections", writes, r.Conns)
			}
		})
	}
}

func TestRailsAsFlows(t *testing.T) {
	t.Parallel()
	for _, line := range []string{"write-bw --size 1M", "read-bw --size 1M --conns 2", "send-bw --size 1M --engine epoll", "send-lat --beside 1M"} {
		t.Run(line, func(t *testing.T) {
			t.Parallel()
			r := start(t, "run "+line+" --rails 3 --iters 8 --window 2 --wait sleep --verify --json").results(1)[0]
			if r.Ops != 8 || r.Rails != 3 || r.RailAddresses != "" {
				t.Errorf("the result does not match the run: %+v", r)
			}
		})
	}
}

func TestRailsByAddress(t *testing.T) {
	t.Parallel()
	if !testenv.InNamespace(t) {
		return
	}
	const run = "run write-bw --size 1M --iters 8 --window 2 --wait sleep --verify --csv --rails 127.0.0.1,127.0.0.3=127.0.0.2 "
	_, port, err := net.SplitHostPort(start(t, "serve --listen 0.0.0.0:0").listening())
	if err != nil {
		t.Fatal(err)
	}
	for _, endpoint := range []string{plan.Connected, plan.Connectionless} {
		r := start(t, run+"127.0.0.1:"+port+" --endpoint "+endpoint).results(1)[0]
		if r.Rails != 2 || r.RailAddresses != "127.0.0.1 127.0.0.3=127.0.0.2" {
			t.Errorf("the result does not match the run: %+v", r)
		}
	}

	client := start(t, run+start(t, "serve --listen 127.0.0.1:0").listening())
	if client.fails("of 2 rails are open", "listen on each"); client.stdout.Len() > 0 {
		t.Errorf("a run that lacks a rail printed %s", &client.stdout)
	}
}
