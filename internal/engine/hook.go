package engine

import (
	"fmt"
	"net/netip"
	"os"
	"syscall"

	"github.com/ringfab/ringfab/internal/progress"
	"github.com/ringfab/ringfab/op"
)

// Hook is a program's function that sets a socket's options.
type Hook func(network, address string, c syscall.RawConn) error

// Run gives the hook a copy of a socket, and then closes that. It is called without the
// domain's lock, but its error is safe under it.
func (hook Hook) Run(socket *os.File, addr netip.AddrPort) error {
	defer socket.Close()
	raw, err := socket.SyscallConn()
	if err != nil {
		return err
	}
	network := "tcp6"
	if addr.Addr().Unmap().Is4() {
		network = "tcp4"
	}
	if err := hook(network, addr.String(), raw); err != nil {
		return &HookError{fmt.Errorf("%w: Control: %w", op.ErrInvalid, progress.Inert(err))}
	}
	return nil
}

// HookError matches op.ErrInvalid, and the error of a Hook.
type HookError struct{ error }

func (e *HookError) Unwrap() error { return e.error }
