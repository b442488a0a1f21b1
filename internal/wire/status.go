package wire

import (
	"errors"
	"fmt"
	"io"
	"math/bits"
	"os"
	"syscall"

	"github.com/ringfab/ringfab/op"
)

// Status is a target's answer to an access.
type Status uint8

// The statuses.
const (
	OK Status = iota
	BadKey
	OutOfBounds
	Denied
	Misaligned
	BadAtomic

	// The rest need FeatureFiles.
	NotDurable // the range is memory
	FileFailed // for a cause that has no status of its own; those in fileCauses follow

	// firstUnaligned refuses a write to a file. The logarithm of its alignment is added.
	firstUnaligned Status = 0x40
	lastUnaligned  Status = firstUnaligned + 30
)

// fileCauses have the statuses after FileFailed. An errno cannot be sent as it is, since processors number them differently.
var fileCauses = [...]error{
	syscall.EIO, syscall.ENOSPC, syscall.EDQUOT, syscall.EFBIG, syscall.EROFS, syscall.EPERM, io.ErrUnexpectedEOF, os.ErrClosed,
}

var errNotDurable = fmt.Errorf("%w: only a write to a file region can be durable (%w)", op.ErrAccess, op.ErrUnsupported)

// FileStatus returns the status for a file's error.
func FileStatus(err error) Status {
	for i, cause := range fileCauses {
		if errors.Is(err, cause) {
			return FileFailed + 1 + Status(i)
		}
	}
	return FileFailed
}

// Unaligned returns the status that names an alignment, which is a power of two.
func Unaligned(align int) Status { return firstUnaligned + Status(bits.TrailingZeros(uint(align))) }

// For returns the nearest status that a peer with these features knows.
func (s Status) For(features Features) Status {
	switch {
	case s < NotDurable || features&FeatureFiles != 0:
		return s
	case s >= firstUnaligned:
		return Misaligned
	}
	return Denied
}

// Err returns the error that an initiator reports for s.
func (s Status) Err() error {
	if s == OK {
		return nil
	}
	return s.failure()
}

func (s Status) failure() error {
	switch cause := int(s) - int(FileFailed+1); {
	case s <= FileFailed:
		return [...]error{
			BadKey: op.ErrBadKey, OutOfBounds: op.ErrOutOfBounds, Denied: op.ErrDenied, Misaligned: op.ErrMisaligned,
			BadAtomic: op.ErrUnsupported, NotDurable: errNotDurable, FileFailed: op.ErrFile,
		}[s]
	case cause < len(fileCauses):
		return fmt.Errorf("%w: %w", op.ErrFile, fileCauses[cause])
	case s >= firstUnaligned && s <= lastUnaligned:
		return unalignedError(1 << (s - firstUnaligned))
	}
	return op.ErrAccess
}

// unalignedError has the alignment. It is an op.ErrMisaligned, whose own text speaks of a word.
type unalignedError int

func (e unalignedError) Error() string {
	return fmt.Sprintf("%v: the region's file has O_DIRECT, so a write's place in it and its length must be multiples of %d", op.ErrAccess, int(e))
}

func (unalignedError) Unwrap() error { return op.ErrMisaligned }
