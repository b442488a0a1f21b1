//go:build linux

package job

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/ringfab/ringfab/fabric"
	"github.com/ringfab/ringfab/internal/testenv"
)

// roleVariable turns the test binary into a rank, and says what goes wrong at rank 1.
const roleVariable = "RINGFAB_TEST_RANK"

func TestMain(m *testing.M) {
	role := os.Getenv(roleVariable)
	if role == "" {
		os.Exit(m.Run())
	}
	if err := playRank(role); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func playRank(role string) error {
	config, isFaulty := Config{Interface: "lo"}, os.Getenv("PMI_RANK") == "1"
	switch {
	case role == "absent" && isFaulty:
		return nil
	case role == "absent":
		config.JoinTimeout = 100 * time.Millisecond
	case role == "misconfigured" && isFaulty:
		config.Interface = "ib0"
	}
	dom, err := fabric.Open(fabric.Config{})
	if err != nil {
		return err
	}
	defer dom.Close()
	j, err := Join(context.Background(), dom, config)
	if err != nil {
		return err
	}
	defer j.Close()
	if role == "leaves" && isFaulty {
		return errors.New("rank 1 leaves")
	}
	if err := useAndShutDown(context.Background(), j); err != nil {
		return err
	}
	fmt.Printf("rank %d of %d is done\n", j.Rank(), j.Size())
	return nil
}

func mpiexec(t *testing.T, ranks int, role string, flags ...string) (string, error) {
	t.Helper()
	self, err := os.Executable()
	succeed(t, err)
	line := append(append(testenv.Mpiexec(t, ranks), flags...), self)
	cmd := exec.CommandContext(t.Context(), line[0], line[1:]...)
	cmd.Env = append(os.Environ(), roleVariable+"="+role)
	output, err := cmd.CombinedOutput()
	return string(output), err
}

// The manual's program runs with 128 ranks, in test/docs.
func TestMpiexecRunsAJob(t *testing.T) {
	if !testenv.InNamespace(t) {
		return
	}
	const ranks = threeLevels
	output, err := mpiexec(t, ranks, "sound")
	if err != nil || strings.Count(output, "\n") != ranks {
		t.Fatalf("%v\n%s", err, output)
	}
	for rank := range ranks {
		if !strings.Contains(output, fmt.Sprintf("rank %d of %d is done\n", rank, ranks)) {
			t.Errorf("rank %d did not finish", rank)
		}
	}
}

func TestMpiexecJobsFailClearly(t *testing.T) {
	if !testenv.InNamespace(t) {
		return
	}
	for _, tc := range []struct{ role, flags, want string }{
		{"absent", "", "timed out after 100ms"},
		{"misconfigured", "", `rank 1 of 3: invalid argument: no interface that is up has the name or subnet "ib0"`},
		{"leaves", "", "rank 1 "}, // from itself or from another, whichever exits first
		{"sound", "-pmi-port", "without -pmi-port"},
	} {
		output, err := mpiexec(t, 3, tc.role, strings.Fields(tc.flags)...)
		if err == nil || !strings.Contains(output, tc.want) || strings.Contains(output, "is done") {
			t.Errorf("%s: got %v, want a failure with %q:\n%s", tc.role, err, tc.want, output)
		}
	}
}
