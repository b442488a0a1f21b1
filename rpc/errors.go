package rpc

import (
	"context"
	"errors"
	"fmt"

	"github.com/ringfab/ringfab/op"
)

// Why a call has failed, besides the causes of package op.
var (
	// ErrUnknownMethod means that the server has no handler of that name.
	ErrUnknownMethod = errors.New("unknown method")
	// ErrOverloaded means that the server has reached its MaxCalls or its MaxBytes, or that a handler has
	// returned this error. Only with [op.ErrNotSent] beside it is the call safe to repeat.
	ErrOverloaded = errors.New("server overloaded")
	// ErrTooLarge means that a request is over the server's MaxRequest, or a reply over the client's MaxReply.
	ErrTooLarge = errors.New("too large")
	// ErrPanic means that the handler has panicked. The server has logged the stack.
	ErrPanic = errors.New("handler panicked")
)

// Error is a handler's own error. If a handler returns one, or an error that wraps one, the caller gets its Code
// and its Text. Any other error arrives with the code 0. A text is cut off after 4 KiB.
type Error struct {
	_ [0]func()

	Code uint32 // the program chooses the meanings
	Text string
}

// Errorf returns an [*Error] with the text that [fmt.Errorf] would give.
func Errorf(code uint32, format string, args ...any) error {
	return &Error{Code: code, Text: fmt.Errorf(format, args...).Error()}
}

func (e *Error) Error() string {
	if e.Code == 0 {
		return e.Text
	}
	return fmt.Sprintf("%s (code %d)", e.Text, e.Code)
}

// Is reports whether target is an *Error with the same code, other than 0. So both
// sides can share one as a sentinel.
func (e *Error) Is(target error) bool {
	other, ok := target.(*Error)
	return ok && other != nil && e.Code != 0 && e.Code == other.Code
}

var (
	errClientClosed = fmt.Errorf("client %w", op.ErrClosed)
	errDraining     = fmt.Errorf("the server is %w", op.ErrDraining)
)

func notSent(cause error) error { return fmt.Errorf("%w (%w)", cause, op.ErrNotSent) }

func outcomeUnknown(cause error) error { return fmt.Errorf("%w (%w)", cause, op.ErrOutcomeUnknown) }

func invalid(format string, args ...any) error {
	return fmt.Errorf("%w: %s", op.ErrInvalid, fmt.Sprintf(format, args...))
}

func violation(format string, args ...any) error {
	return fmt.Errorf("%w: %s", op.ErrProtocol, fmt.Sprintf(format, args...))
}

// contextError says why ctx has ended. It quotes the cause instead of wrapping it: that is
// often another call's error, as in an errgroup, and would pass for this call's outcome.
func contextError(ctx context.Context) error {
	err := ctx.Err()
	if cause := context.Cause(ctx).Error(); cause != err.Error() {
		return fmt.Errorf("%w: %s", err, cause)
	}
	return err
}
