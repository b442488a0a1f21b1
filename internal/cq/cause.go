package cq

import (
	"github.com/ringfab/ringfab/internal/progress"
	"github.com/ringfab/ringfab/op"
)

// Cause is a kind of error.
type Cause uint8

// The causes.
const (
	Other Cause = iota
	Shutdown
	Canceled
	Truncated
	Access
	Rejected
	Unreachable
	TimedOut
	Reset
	Protocol
	TLS
	causes
)

// Causes counts errors by kind.
type Causes [causes]uint64

var sentinels = [...]struct {
	err   error
	cause Cause
}{
	{op.ErrTLS, TLS}, {op.ErrShutdown, Shutdown}, {op.ErrCanceled, Canceled}, {op.ErrClosed, Canceled}, {op.ErrTruncated, Truncated},
	{op.ErrAccess, Access}, {op.ErrRejected, Rejected}, {op.ErrNotOffered, Rejected}, {op.ErrNoListener, Unreachable},
	{op.ErrUnreachable, Unreachable}, {op.ErrTimedOut, TimedOut}, {op.ErrReset, Reset}, {op.ErrProtocol, Protocol},
}

// CauseOf returns the kind of the first sentinel that err wraps. Unlike errors.Is it stops at
// a context's cause, whose methods are the program's and must not run under the lock.
func CauseOf(err error) Cause {
	if progress.IsCause(err) {
		return Canceled
	}
	for _, s := range sentinels {
		if err == s.err { //nolint:errorlint // this is the walk
			return s.cause
		}
	}
	switch err := err.(type) { //nolint:errorlint // as above
	case interface{ Unwrap() error }:
		return CauseOf(err.Unwrap())
	case interface{ Unwrap() []error }:
		for _, wrapped := range err.Unwrap() {
			if cause := CauseOf(wrapped); cause != Other {
				return cause
			}
		}
	}
	return Other
}
