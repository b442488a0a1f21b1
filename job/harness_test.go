//go:build linux

package job

import (
	"bufio"
	"errors"
	"fmt"
	"net"
	"strings"
	"sync"
	"testing"

	"github.com/ringfab/ringfab/fabric"
	"github.com/ringfab/ringfab/internal/testenv"
	"github.com/ringfab/ringfab/job/internal/pmi"
)

// launcher is a PMI-1 server for ranks that are goroutines.
type launcher struct {
	t    *testing.T
	size int
	// before, if set, sees each request. If it returns false, the launcher hangs up on that rank.
	before func(rank int, request string) bool

	mu        sync.Mutex
	values    map[string]string
	requests  map[string]int // by command
	inBarrier []net.Conn
}

func newLauncher(t *testing.T, size int) *launcher {
	testenv.CheckLeaks(t)
	return &launcher{t: t, size: size, values: map[string]string{}, requests: map[string]int{}}
}

func (l *launcher) connect(rank int) *pmi.Client {
	ours, theirs := net.Pipe()
	go func() {
		defer ours.Close()
		for lines := bufio.NewScanner(ours); lines.Scan() && (l.before == nil || l.before(rank, lines.Text())); {
			l.answer(ours, lines.Text())
		}
	}()
	return pmi.NewClient(theirs, rank, l.size)
}

func (l *launcher) answer(rank net.Conn, request string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	fields := map[string]string{}
	for field := range strings.FieldsSeq(request) {
		key, value, _ := strings.Cut(field, "=")
		fields[key] = value
	}
	l.requests[fields["cmd"]]++
	switch fields["cmd"] {
	case "init":
		fmt.Fprintln(rank, "cmd=response_to_init pmi_version=1 rc=0")
	case "get_my_kvsname":
		fmt.Fprintln(rank, "cmd=my_kvsname kvsname=test")
	case "put":
		l.values[fields["key"]] = fields["value"]
		fmt.Fprintln(rank, "cmd=put_result rc=0")
	case "get":
		fmt.Fprintln(rank, "cmd=get_result rc=0 value="+l.values[fields["key"]])
	case "barrier_in":
		if l.inBarrier = append(l.inBarrier, rank); len(l.inBarrier) == l.size {
			for _, waiter := range l.inBarrier {
				fmt.Fprintln(waiter, "cmd=barrier_out")
			}
			l.inBarrier = nil
		}
	case "finalize":
		fmt.Fprintln(rank, "cmd=finalize_ack")
	}
}

func (l *launcher) count(command string) int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.requests[command]
}

func (l *launcher) card(rank int) (addr, secret string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	addr, secret, _ = strings.Cut(l.values[cardKey(rank)], ",")
	return addr, secret
}

func openDomain(t *testing.T, config fabric.Config) *fabric.Domain {
	t.Helper()
	dom, err := fabric.Open(config)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { dom.Close() })
	return dom
}

// tryJoin joins every rank on loopback, each on a domain of its own.
func (l *launcher) tryJoin(domain fabric.Config, adjust func(rank int, dom *fabric.Domain, config *Config)) ([]*Job, []error) {
	jobs, errs := make([]*Job, l.size), make([]error, l.size)
	var ranks sync.WaitGroup
	for rank := range l.size {
		dom, config := openDomain(l.t, domain), Config{Interface: "lo"}
		if adjust != nil {
			adjust(rank, dom, &config)
		}
		ranks.Go(func() {
			j, err := join(l.t.Context(), dom, config, l.connect(rank))
			if jobs[rank], errs[rank] = j, err; err == nil {
				l.t.Cleanup(func() { j.Close() })
			}
		})
	}
	ranks.Wait()
	return jobs, errs
}

func (l *launcher) join(adjust func(rank int, dom *fabric.Domain, config *Config)) []*Job {
	l.t.Helper()
	jobs, errs := l.tryJoin(fabric.Config{}, adjust)
	succeed(l.t, errs...)
	return jobs
}

// together calls f for all the jobs at once.
func together(jobs []*Job, f func(*Job) error) []error {
	errs := make([]error, len(jobs))
	var ranks sync.WaitGroup
	for i, j := range jobs {
		ranks.Go(func() { errs[i] = f(j) })
	}
	ranks.Wait()
	return errs
}

func succeed(t *testing.T, errs ...error) {
	t.Helper()
	if err := errors.Join(errs...); err != nil {
		t.Fatal(err)
	}
}

func fail(t *testing.T, want error, text string, errs ...error) {
	t.Helper()
	for i, err := range errs {
		if !errors.Is(err, want) || !strings.Contains(err.Error(), text) {
			t.Errorf("error %d is %v, want %v with %q", i, err, want, text)
		}
	}
}
