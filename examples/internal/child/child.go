// Package child lets an example's test run the example as separate processes,
// by running the test's own binary again.
package child

import (
	"bufio"
	"bytes"
	"context"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"testing"
	"time"

	"go.uber.org/goleak"
)

const (
	marker = "RINGFAB_EXAMPLE_CHILD"
	// patience only turns a hang into a failure.
	patience = 5 * time.Minute
)

// Main is a TestMain. In a child it runs the example instead of the tests.
// Either way, a goroutine that is left over is a failure.
func Main(m *testing.M, example func()) {
	if os.Getenv(marker) == "" {
		goleak.VerifyTestMain(m)
		return
	}
	example()
	if err := goleak.Find(); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

// Process is a running example.
type Process struct {
	*os.Process
	Stdout *bufio.Scanner

	command *exec.Cmd
	stderr  bytes.Buffer
}

// Start runs the example with args, at most until the test ends.
func Start(t *testing.T, args ...string) *Process {
	t.Helper()
	return StartUnder(t, nil, args...)
}

// StartUnder is Start with a launcher's command line in front.
func StartUnder(t *testing.T, launcher []string, args ...string) *Process {
	t.Helper()
	self, err := os.Executable()
	if err != nil {
		t.Fatal(err)
	}
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	t.Cleanup(cancel)
	line := slices.Concat(launcher, []string{self}, args)
	p := &Process{command: exec.CommandContext(ctx, line[0], line[1:]...)}
	p.command.Env, p.command.Stderr = append(os.Environ(), marker+"=1"), &p.stderr
	stdout, err := p.command.StdoutPipe()
	if err == nil {
		err = p.command.Start()
	}
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = p.command.Wait() }) // the test has judged it, or has failed already
	p.Process, p.Stdout = p.command.Process, bufio.NewScanner(stdout)
	return p
}

// Scan parses the next line that the process prints.
func (p *Process) Scan(t *testing.T, format string, values ...any) {
	t.Helper()
	if !p.Stdout.Scan() {
		t.Fatalf("got no line like %q: %v", format, p.Finish())
	}
	if _, err := fmt.Sscanf(p.Stdout.Text(), format, values...); err != nil {
		t.Fatalf("got the line %q, want one like %q", p.Stdout.Text(), format)
	}
}

// Finish waits for the process to exit. An error includes what it complained of.
func (p *Process) Finish() error {
	for p.Stdout.Scan() {
	}
	if err := p.command.Wait(); err != nil {
		return fmt.Errorf("%q: %w\n%s", p.command.Args[1:], err, &p.stderr)
	}
	return nil
}
