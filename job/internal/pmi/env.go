package pmi

import (
	"fmt"
	"math"
	"os"
	"strconv"

	"github.com/ringfab/ringfab/op"
)

// maxSize keeps a wrong PMI_SIZE from taking all memory.
const maxSize = 1 << 20

// Open returns a client of the launcher that started this process, or nil if none did.
func Open() (*Client, error) {
	if os.Getenv("PMI_FD") == "" {
		return nil, checkAlone()
	}
	size, err := number("PMI_SIZE", 1, maxSize)
	if err != nil {
		return nil, err
	}
	rank, err := number("PMI_RANK", 0, size-1)
	if err != nil {
		return nil, err
	}
	fd, err := number("PMI_FD", 0, math.MaxInt32)
	if err != nil {
		return nil, err
	}
	conn, err := claim(fd)
	if err != nil {
		return nil, err
	}
	return NewClient(conn, rank, size), nil
}

func number(name string, least, most int) (int, error) {
	text := os.Getenv(name)
	n, err := strconv.Atoi(text)
	if err != nil || n < least || n > most {
		return 0, fmt.Errorf("%w: %s is %q, want a number from %d to %d", op.ErrInvalid, name, text, least, most)
	}
	return n, nil
}

// otherLaunchers are the signs of launchers that give no PMI_FD, the most telling first.
// SLURM_NTASKS is not one: a batch script has it too, and may well run one process.
var otherLaunchers = []struct {
	variable string
	isSize   bool
	remedy   string
}{
	{"OMPI_COMM_WORLD_SIZE", true, "use MPICH's mpiexec, since Open MPI's has no PMI-1"},
	{"PMI_PORT", false, "run mpiexec without -pmi-port"},
	{"SLURM_STEP_NUM_TASKS", true, "run srun with --mpi=pmi2"},
	{"PMI_SIZE", true, "use MPICH's mpiexec, or srun --mpi=pmi2"},
	{"PMIX_RANK", false, "use MPICH's mpiexec, or srun --mpi=pmi2"},
}

// checkAlone keeps the processes of such a launcher from each running as a job of one.
func checkAlone() error {
	for _, sign := range otherLaunchers {
		switch value := os.Getenv(sign.variable); {
		case value == "":
		case sign.isSize && value == "1":
			return nil
		default:
			return fmt.Errorf("%w: %s is %q, but the launcher gave no PMI_FD; %s", op.ErrUnsupported, sign.variable, value, sign.remedy)
		}
	}
	return nil
}
