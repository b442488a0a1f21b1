//go:build linux

package main

import (
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/ringfab/ringfab/bench/internal/session"
)

func TestBadInputGetsOneLine(t *testing.T) {
	t.Parallel()
	for line, wants := range map[string][]string{
		"bogus":                                {`"bogus"`},
		"run":                                  {"name a test"},
		"run send":                             {`"send"`, "send-lat"},
		"run rpc --bogus":                      {"--bogus"},
		"run rpc --size 4x":                    {`"4x"`, "unit"},
		"run rpc --size -1":                    {`"-1"`},
		"run rpc --size 64,1000g":              {`"64,1000g"`, "memory"},
		"run rpc --size 9999999999999999999G":  {`"9999999999999999999G"`, "larger"},
		"run atomic-lat --size 1k":             {`"1k"`, "4 or 8"},
		"run rpc --iters 0":                    {`--iters "0"`},
		"run rpc --iters many":                 {`"many"`},
		"run rpc --iters 1 --duration 1s":      {"not both"},
		"run rpc --duration -1s":               {`"-1s"`},
		"run rpc --window 0":                   {`--window "0"`},
		"run rpc --conns 9999999":              {`--conns "9999999"`},
		"run rpc --domains 0":                  {`--domains "0"`},
		"run rpc --domains 65":                 {`--domains "65"`, "to 64"},
		"run rpc --domains 4 -n 3":             {`--iters "3"`, "4 --domains"},
		"run read-bw --domains 2 --file x":     {"no --domains"},
		"run rpc --label \xff":                 {`--label "\xff"`, "UTF-8"},
		"run rpc --level remote":               {`"remote"`, "delivered"},
		"run rpc --cpus 0":                     {`"0"`, "SERVER,CLIENT"},
		"run rpc --cpus 999,0":                 {`CPU "999"`},
		"run rpc --json --csv":                 {"not both"},
		"run rpc 127.0.0.1:99999":              {`"127.0.0.1:99999"`, "65535"},
		"run rpc --cpuprofile /dev/null/x":     {`"/dev/null/x"`, "not a directory"},
		"run rpc --beside 1x":                  {`--beside "1x"`, "unit"},
		"run rpc --beside 0":                   {`--beside "0"`},
		"run rpc --beside 1000g":               {`--beside "1000 GiB"`, "memory"},
		"run rpc --beside 1M --engine net":     {`"net"`, "--beside"},
		"run send-bw --beside 1M":              {`"send-bw"`, "latency test"},
		"run send-bw --rails 0":                {`--rails "0"`},
		"run send-bw --rails eth0":             {`--rails "eth0"`, "IP addresses"},
		"run send-bw --rails 2 --engine net":   {`"net"`, "--rails"},
		"run send-bw --rails 2 --size all":     {`"all"`, "64 KiB or more"},
		"run send-bw --rails 127.0.0.2":        {`"127.0.0.2"`, "local server"},
		"run rpc 127.0.0.1:0 --tls":            {"missing: --cert, --key, --ca"},
		"run rpc 127.0.0.1:0 --cert=":          {"missing: --cert"},
		"run rpc 127.0.0.1:0 --server-name a":  {"missing: --cert"},
		"run rpc --cert a":                     {"--cert", "local run"},
		"run read-bw --direct":                 {"--direct needs --file"},
		"run read-bw --file=":                  {`--file ""`},
		"run read-bw --file /dev/null":         {`"/dev/null"`, "not a regular file"},
		"run read-bw --server-file":            {"address", "--file PATH"},
		"run read-bw 127.0.0.1:0 --file x":     {`"x"`, "cannot name", "--server-file"},
		"run read-bw 127.0.0.1:0 --cold":       {"--cold needs --server-file"},
		"serve --file /dev/null/x":             {`"/dev/null/x"`, "not a directory"},
		"serve --tls":                          {"missing: --cert, --key, --ca"},
		"serve --cert a --ca b":                {"missing: --key"},
		"serve --tls=false --ca a":             {"not both"},
		"serve --max-memory lots":              {`"lots"`},
		"serve --engine net":                   {`"net"`},
		"pingpong --listen 127.0.0.1:0 -S big": {`"big"`},
		"pingpong --listen 127.0.0.1:0 -e rdm": {`"rdm"`},
		"plot /dev/null/x":                     {`"/dev/null/x"`},
		"plot /dev/null":                       {"no results"},
		"plot /dev/null -o x.gif":              {`"x.gif"`},
	} {
		p := start(t, line)
		if p.fails(wants...); p.stdout.Len() > 0 {
			t.Errorf("%s printed results: %s", line, &p.stdout)
		}
	}
}

func TestHelpVersionCompletionAndDoctor(t *testing.T) {
	t.Parallel()
	for line, wants := range map[string][]string{
		"--help":                     {"Examples:", "doctor"},
		"run --help":                 {"Examples:", "atomic-lat", "--size", "DESTROYS"},
		"--version":                  {"ringbench version "},
		"completion bash":            {"__start_ringbench"},
		"__complete run rea":         {"read-lat"},
		"__complete run --engine=io": {"io_uring"},
		"doctor --engine epoll":      {"kernel", "epoll", "locked memory"},
	} {
		mustContain(t, start(t, line).succeeds(), wants...)
	}
}

func TestProgressLine(t *testing.T) {
	mustContain(t, progressLine(&session.Run{Iters: 100}, 25, time.Second, 2500), " 25%", "2.50 k/s")
	mustContain(t, progressLine(&session.Run{Duration: time.Second}, 25, 2*time.Second, 0), "100%")
}

func TestPlotDrawsASweep(t *testing.T) {
	t.Parallel()
	results, image := filepath.Join(t.TempDir(), "sweep.csv"), filepath.Join(t.TempDir(), "sweep.svg")
	sweep := start(t, "run send-bw --size 1k..4k --iters 10 --wait sleep --csv").succeeds()
	if err := os.WriteFile(results, []byte(sweep), 0o600); err != nil {
		t.Fatal(err)
	}
	startProgram(t, nil, self(t), "plot", results, "-o", image).succeeds()
	svg, err := os.ReadFile(image)
	if err != nil {
		t.Fatal(err)
	}
	mustContain(t, string(svg), "<svg", "send-bw", "2 KiB", "bytes per second")
}
