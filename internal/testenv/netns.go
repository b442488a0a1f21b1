package testenv

import (
	"bytes"
	"flag"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"testing"
	"time"
)

// namespaceVariable tells a child process which test it was started for.
const namespaceVariable = "RINGFAB_TEST_NAMESPACE"

// InNamespace runs the calling test again, in a child process with a fresh
// network namespace that has only loopback, and with mounts of its own. It returns true in the child. In
// the parent it takes over the child's verdict and returns false:
//
//	if !testenv.InNamespace(t) {
//		return
//	}
//
// Without root it skips the test. Whatever precedes the call runs twice.
func InNamespace(t *testing.T) bool {
	t.Helper()
	if name := os.Getenv(namespaceVariable); name != "" && strings.HasPrefix(t.Name()+"/", name+"/") {
		if err := raiseLoopback(); err != nil {
			t.Fatalf("bring loopback up: %v", err)
		}
		return true
	}
	if os.Geteuid() != 0 {
		t.Skip("needs root, to make a network namespace")
	}
	self, err := os.Executable()
	if err != nil {
		t.Fatal(err)
	}
	child := exec.CommandContext(t.Context(), self, childFlags(t)...)
	// The race detector otherwise sleeps for a second at exit.
	child.Env = append(os.Environ(), namespaceVariable+"="+t.Name(), "GORACE=atexit_sleep_ms=0 "+os.Getenv("GORACE"))
	child.WaitDelay = 5 * time.Second // in case a grandchild keeps the output open
	output, err := runInNamespace(child)

	switch {
	case os.IsPermission(err):
		t.Skipf("needs root with CAP_SYS_ADMIN, to make a network namespace: %v", err)
	case err != nil:
		t.Fatalf("in its namespace: %v\n%s", err, output)
	case bytes.Contains(output, []byte("--- SKIP: "+t.Name()+" ")):
		t.Skipf("in its namespace:\n%s", output)
	case !bytes.Contains(output, []byte("--- PASS: "+t.Name()+" ")):
		t.Fatalf("the test did not run in its namespace:\n%s", output)
	case bytes.Contains(output, []byte("--- SKIP: ")):
		t.Run("in part", func(t *testing.T) { t.Skipf("in its namespace:\n%s", output) })
	default:
		t.Logf("in its namespace:\n%s", output)
	}
	return false
}

// childFlags selects t alone, keeping any choice among its subtests.
func childFlags(t *testing.T) []string {
	levels := strings.Split(t.Name(), "/")
	for i, level := range levels {
		levels[i] = "^" + regexp.QuoteMeta(level) + "$"
	}
	if asked := flag.Lookup("test.run").Value.String(); !strings.Contains(asked, "|") {
		if deeper := strings.Split(asked, "/"); len(deeper) > len(levels) {
			levels = append(levels, deeper[len(levels):]...)
		}
	}
	flags := []string{"-test.v", "-test.run=" + strings.Join(levels, "/")}
	if testing.Short() {
		flags = append(flags, "-test.short")
	}
	if deadline, ok := t.Deadline(); ok {
		// The child must time out first, for its stacks to be shown.
		flags = append(flags, "-test.timeout="+(time.Until(deadline)*9/10).String())
	}
	return flags
}
