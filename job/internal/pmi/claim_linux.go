package pmi

import (
	"fmt"
	"os"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/ringfab/ringfab/op"
)

var claiming sync.Mutex

// claim returns a copy of the launcher's socket, and hides the original from child
// processes. That one stays open until the process exits: once it closes, mpiexec
// kills every rank, and this one could no longer say what went wrong.
func claim(fd int) (Conn, error) {
	claiming.Lock()
	defer claiming.Unlock()
	if !isInheritedSocket(fd) {
		return nil, fmt.Errorf("%w: PMI_FD is %d, which is not an unused socket from a launcher; "+
			"a process joins only once, and its child processes cannot", op.ErrInvalid, fd)
	}
	unix.CloseOnExec(fd)
	if err := unix.SetNonblock(fd, true); err != nil { // for deadlines
		return nil, fmt.Errorf("PMI_FD %d: %w", fd, err)
	}
	duplicate, err := unix.FcntlInt(uintptr(fd), unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		return nil, fmt.Errorf("PMI_FD %d: %w", fd, err)
	}
	return os.NewFile(uintptr(duplicate), "PMI_FD"), nil
}

// isInheritedSocket is false for whatever Go has opened, since that closes on exec.
func isInheritedSocket(fd int) bool {
	flags, err := unix.FcntlInt(uintptr(fd), unix.F_GETFD, 0)
	if err != nil || flags&unix.FD_CLOEXEC != 0 {
		return false
	}
	kind, err := unix.GetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_TYPE)
	return err == nil && kind == unix.SOCK_STREAM
}
