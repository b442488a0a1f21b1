//go:build linux

package main

import (
	"bufio"
	"bytes"
	"context"
	"io"
	"log/slog"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/ringfab/ringfab/bench/internal/result"
	"github.com/ringfab/ringfab/bench/internal/session"
)

// asMain turns the test binary into ringbench, so that the race detector
// watches both the client and the server that it starts.
const asMain = "RINGBENCH_TEST_AS_MAIN"

func TestMain(m *testing.M) {
	if os.Getenv(asMain) != "" {
		main()
	}
	os.Exit(m.Run())
}

// process is a running program. It is killed when its test ends.
type process struct {
	*exec.Cmd
	t      *testing.T
	stdout bytes.Buffer
	stderr *bufio.Reader
}

func self(t *testing.T) string {
	t.Helper()
	path, err := os.Executable()
	if err != nil {
		t.Fatal(err)
	}
	return path
}

func startProgram(t *testing.T, env []string, path string, args ...string) *process {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	p := &process{Cmd: exec.CommandContext(ctx, path, args...), t: t}
	p.Env = append(append(os.Environ(), asMain+"=1", "GORACE=atexit_sleep_ms=0"), env...)
	p.Stdout = &p.stdout
	stderr, err := p.StderrPipe()
	if err == nil {
		err = p.Start()
	}
	if err != nil {
		t.Fatal(err)
	}
	p.stderr = bufio.NewReader(stderr)
	t.Cleanup(func() {
		cancel()
		_ = p.Wait()
	})
	return p
}

// start runs ringbench with the words of line.
func start(t *testing.T, line string) *process {
	t.Helper()
	return startProgram(t, nil, self(t), strings.Fields(line)...)
}

// serveInProcess returns the address of a server that lasts as long as the test. It saves starting a process for each run.
func serveInProcess(t *testing.T) string {
	t.Helper()
	server, err := session.Listen(session.ServerConfig{Address: "127.0.0.1:0", Limits: session.HostLimits(), Log: slog.New(slog.DiscardHandler)})
	if err != nil {
		t.Fatal(err)
	}
	stop := server.Start(t.Context())
	t.Cleanup(func() {
		if err := stop(); err != nil {
			t.Error(err)
		}
	})
	return server.Addr().String()
}

func (p *process) wait() (status int, stderr string) {
	rest, _ := io.ReadAll(p.stderr)
	_ = p.Wait() // the status says it all
	return p.ProcessState.ExitCode(), string(rest)
}

// succeeds returns the standard output.
func (p *process) succeeds() string {
	p.t.Helper()
	if status, stderr := p.wait(); status != 0 {
		p.t.Fatalf("%v: status %d\n%s%s", p.Args[1:], status, &p.stdout, stderr)
	}
	return p.stdout.String()
}

// fails expects one line on standard error, with each of the texts.
func (p *process) fails(texts ...string) {
	p.t.Helper()
	status, stderr := p.wait()
	if status != 1 || strings.Count(stderr, "\n") != 1 {
		p.t.Errorf("%v: status %d, want 1 and one line:\n%s", p.Args[1:], status, stderr)
	}
	mustContain(p.t, stderr, texts...)
}

// results expects n results.
func (p *process) results(n int) []result.Result {
	p.t.Helper()
	results, err := result.Read(strings.NewReader(p.succeeds()))
	if err != nil || len(results) != n {
		p.t.Fatalf("%v: %d results, want %d: %v\n%s", p.Args[1:], len(results), n, err, &p.stdout)
	}
	return results
}

// listening returns the address that a server announces.
func (p *process) listening() string {
	p.t.Helper()
	for said := ""; ; {
		line, err := p.stderr.ReadString('\n')
		if rest, ok := strings.CutPrefix(line, "listening on "); ok {
			return strings.Fields(rest)[0]
		}
		if said += line; err != nil {
			p.t.Fatalf("%v did not listen: %s", p.Args[1:], said)
		}
	}
}

func (p *process) signal(signal os.Signal) {
	p.t.Helper()
	if err := p.Process.Signal(signal); err != nil {
		p.t.Fatal(err)
	}
}

func mustContain(t *testing.T, text string, wants ...string) {
	t.Helper()
	for _, want := range wants {
		if !strings.Contains(text, want) {
			t.Errorf("no %q in:\n%s", want, text)
		}
	}
}

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(30 * time.Second); !holds(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting until %s", what)
		}
	}
}
