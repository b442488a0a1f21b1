package netconn

import (
	"errors"
	"net"
	"os"
	"syscall"

	"github.com/ringfab/ringfab/op"
)

// errnoError is a fabric error beside the errno that a socket would have given.
type errnoError struct {
	errno syscall.Errno
	cause error
}

func (e *errnoError) Error() string   { return e.errno.Error() + " (" + e.cause.Error() + ")" }
func (e *errnoError) Unwrap() []error { return []error{e.errno, e.cause} }
func (e *errnoError) Timeout() bool   { return e.errno.Timeout() }

// socketError words err as package net would for a system call, and keeps its sentinels.
func socketError(call string, err error) error {
	if errors.Is(err, op.ErrClosed) {
		return net.ErrClosed
	}
	if errno := errnoFor(call, err); errno != 0 {
		return os.NewSyscallError(call, &errnoError{errno, err})
	}
	return err
}

// errnoFor returns 0 if a socket has no such failure.
func errnoFor(call string, err error) syscall.Errno {
	switch {
	case errors.Is(err, op.ErrNoListener), errors.Is(err, op.ErrRejected):
		return syscall.ECONNREFUSED
	case errors.Is(err, op.ErrTimedOut):
		return syscall.ETIMEDOUT
	case errors.Is(err, op.ErrShutdown), call == "write" && errors.Is(err, op.ErrReset) && !errors.Is(err, syscall.ECONNRESET):
		return syscall.EPIPE
	case errors.Is(err, op.ErrReset):
		return syscall.ECONNRESET
	}
	errno, _ := errors.AsType[syscall.Errno](err)
	return errno
}
