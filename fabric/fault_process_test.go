package fabric_test

import (
	"bytes"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"
)

// ownProcessVariable names the test that a child process was started for.
const ownProcessVariable = "RINGFAB_TEST_PROCESS"

// rerun returns a command that runs t again, alone.
func rerun(t *testing.T, env ...string) *exec.Cmd {
	levels := strings.Split(t.Name(), "/")
	for i, level := range levels {
		levels[i] = "^" + regexp.QuoteMeta(level) + "$"
	}
	args := []string{"-test.v", "-test.run=" + strings.Join(levels, "/")}
	if testing.Short() {
		args = append(args, "-test.short")
	}
	if deadline, ok := t.Deadline(); ok {
		// The child must time out first, for its stacks to be shown.
		args = append(args, "-test.timeout="+(time.Until(deadline)*9/10).String())
	}
	child := exec.CommandContext(t.Context(), must(os.Executable()), args...)
	child.Env = append(os.Environ(), ownProcessVariable+"="+t.Name(), "GORACE=atexit_sleep_ms=0 "+os.Getenv("GORACE"))
	child.Env = append(child.Env, env...)
	return child
}

func isRerun(t *testing.T) bool { return os.Getenv(ownProcessVariable) == t.Name() }

// inOwnProcess is for tests that change or measure the whole process. It returns
// true in a child process, and false in the parent, which takes over the verdict.
func inOwnProcess(t *testing.T, env ...string) bool {
	t.Helper()
	if isRerun(t) {
		return true
	}
	t.Parallel()
	output, err := rerun(t, env...).CombinedOutput()
	switch {
	case err == nil && bytes.Contains(output, []byte("--- SKIP: ")):
		t.Skipf("in its own process:\n%s", output)
	case err != nil || !bytes.Contains(output, []byte("--- PASS: "+t.Name()+" ")):
		t.Fatalf("in its own process: %v\n%s", err, output)
	}
	return false
}

// setSoftLimit changes a resource limit, until restore is called.
func setSoftLimit(t testing.TB, resource int, value uint64) (restore func()) {
	t.Helper()
	var old syscall.Rlimit
	check(t, syscall.Getrlimit(resource, &old))
	check(t, syscall.Setrlimit(resource, &syscall.Rlimit{Cur: min(value, old.Max), Max: old.Max}))
	return func() { check(t, syscall.Setrlimit(resource, &old)) }
}
