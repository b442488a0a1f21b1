package engine

import (
	"fmt"
	"net/netip"
	"os"
	"reflect"
	"slices"
	"syscall"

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
		return &HookError{fmt.Sprintf("%v: Control: %v", op.ErrInvalid, err), appendTree([]error{op.ErrInvalid}, err)}
	}
	return nil
}

// HookError matches op.ErrInvalid, and the error of a Hook with all that it wraps. Their
// methods are the program's code, so it has called them beforehand, and has no Unwrap.
type HookError struct {
	text    string
	matches []error
}

func appendTree(tree []error, err error) []error {
	if err == nil {
		return tree
	}
	tree = append(tree, err)
	switch err := err.(type) { //nolint:errorlint // this is the unwrapping
	case interface{ Unwrap() error }:
		tree = appendTree(tree, err.Unwrap())
	case interface{ Unwrap() []error }:
		for _, branch := range err.Unwrap() {
			tree = appendTree(tree, branch)
		}
	}
	return tree
}

func (e *HookError) Error() string { return e.text }

func (e *HookError) Is(target error) bool {
	return reflect.ValueOf(target).Comparable() && slices.ContainsFunc(e.matches, func(err error) bool {
		errno, isErrno := err.(syscall.Errno)
		return err == target || (isErrno && errno.Is(target))
	})
}

func (e *HookError) As(target any) bool {
	place := reflect.ValueOf(target).Elem()
	for _, err := range e.matches {
		if value := reflect.ValueOf(err); value.Type().AssignableTo(place.Type()) {
			place.Set(value)
			return true
		}
	}
	return false
}
