package testenv

import (
	"strconv"
	"testing"
)

// Mpiexec returns the start of a command line on which MPICH's launcher runs that many
// ranks on this host. Use it only inside [InNamespace]: the launcher listens on every interface.
func Mpiexec(t *testing.T, ranks int) []string {
	t.Helper()
	// Plain mpiexec may be Open MPI's, and the host's name need not lead to loopback.
	return []string{Tool(t, "mpiexec.hydra"), "-launcher", "fork", "-hosts", "127.0.0.1", "-localhost", "127.0.0.1", "-n", strconv.Itoa(ranks)}
}
