//go:build linux

package main

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/ringfab/ringfab/bench/internal/plan"
	"github.com/ringfab/ringfab/bench/internal/session"
)

func TestDomainsGiveOneResult(t *testing.T) {
	t.Parallel()
	address := serveInProcess(t)
	for _, line := range []string{
		"send-lat --idle 2", "write-bw --conns 2 --pin", "tag-bw --endpoint rdm --engine epoll", "read-bw --engine net",
		"rpc", "call", "write-bw --rails 2", "read-lat --beside 64k",
	} {
		t.Run(line, func(t *testing.T) {
			t.Parallel()
			if strings.Contains(line, "--pin") {
				if needEngine(t, plan.IOUring); os.Geteuid() != 0 {
					t.Skip("needs root, since the other tests may use up a user's locked memory")
				}
			}
			test, err := plan.Find(strings.Fields(line)[0])
			if err != nil {
				t.Fatal(err)
			}
			r := start(t, "run "+line+" --domains 3 --iters 7 --window 2 --wait sleep --verify --json "+address).results(1)[0]
			if checkFigures(t, test, r); r.Domains != 3 || r.Ops != 7 {
				t.Errorf("the result does not match the run: %+v", r)
			}
		})
	}
}

// pinnedThreads lists the CPUs to which single threads of a process are confined.
func pinnedThreads(p *process) (cpus []string) {
	paths, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/status", p.Process.Pid))
	for _, path := range paths {
		status, _ := os.ReadFile(path) // the thread may have ended
		if match := regexp.MustCompile(`Cpus_allowed_list:\s*(\d+)\n`).FindSubmatch(status); match != nil {
			cpus = append(cpus, string(match[1]))
		}
	}
	slices.Sort(cpus)
	return slices.Compact(cpus)
}

func TestEachDomainHasACPU(t *testing.T) {
	t.Parallel()
	needTwoCPUs(t)
	server := start(t, "serve --listen 127.0.0.1:0")
	client := start(t, "run send-lat --domains 2 --cpus 0,0 --duration 50s --wait sleep "+server.listening())
	for _, side := range []*process{client, server} {
		eventually(t, "a thread is on each CPU", func() bool { return slices.Equal(pinnedThreads(side), []string{"0", "1"}) })
	}
	server.signal(os.Interrupt)
	client.fails("told to stop")
}

func TestLimitsCountEveryDomain(t *testing.T) {
	p := plan.Plan{Test: plan.Tests()[0], Domains: 4}.WithDefaults()
	for want, limits := range map[string]session.Limits{
		"memory":     {Memory: 3 * p.Memory(), Descriptors: 4 * p.Descriptors()},
		"open files": {Memory: 4 * p.Memory(), Descriptors: 3 * p.Descriptors()},
	} {
		mustContain(t, fmt.Sprint(limits.Admit(p)), `--domains "4"`, want)
	}
}

func TestOnlySpinnersAreShortOfCPU(t *testing.T) {
	t.Parallel()
	needTwoCPUs(t)
	const shared = "run send-lat --cpus 0,0 --duration 150ms --json --wait "
	status, stderr := start(t, shared+"spin").wait()
	if mustContain(t, stderr, "short of CPU", "the client on", "the server on", "--wait sleep"); status != 0 {
		t.Errorf("a warning gave status %d", status)
	}
	if _, stderr := start(t, shared+"sleep").wait(); strings.Contains(stderr, "CPU") {
		t.Errorf("a sleeping run was warned: %s", stderr)
	}
}
