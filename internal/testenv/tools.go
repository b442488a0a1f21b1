package testenv

import (
	"os/exec"
	"strings"
	"testing"
)

// Tool returns the path of a program, and skips the test if it is not installed.
func Tool(t *testing.T, name string) string {
	t.Helper()
	path, err := exec.LookPath(name)
	if err != nil {
		t.Skipf("needs the tool %s: %v", name, err)
	}
	return path
}

// IP runs each line as the arguments of iproute2's ip. Call it only inside [InNamespace].
func IP(t *testing.T, lines ...string) {
	t.Helper()
	for _, line := range lines {
		output, err := exec.CommandContext(t.Context(), Tool(t, "ip"), strings.Fields(line)...).CombinedOutput()
		if err != nil {
			t.Fatalf("ip %s: %v: %s", line, err, output)
		}
	}
}
