package wire_test

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"strings"
	"syscall"
	"testing"

	"github.com/ringfab/ringfab/internal/wire"
	"github.com/ringfab/ringfab/op"
)

func TestTheStatusesOfFilesAreFixed(t *testing.T) {
	for status, cause := range map[wire.Status]error{
		8: syscall.EIO, 9: syscall.ENOSPC, 10: syscall.EDQUOT, 11: syscall.EFBIG, 12: syscall.EROFS, 13: syscall.EPERM,
		14: io.ErrUnexpectedEOF, 15: os.ErrClosed,
	} {
		got := wire.FileStatus(&fs.PathError{Err: cause})
		if err := status.Err(); got != status || !errors.Is(err, cause) || !errors.Is(err, op.ErrFile) || status.For(0) != wire.Denied {
			t.Errorf("%v has the status %d, and %d means %v", cause, got, status, err)
		}
	}
	if other := wire.FileStatus(syscall.EBADF); other != 7 || wire.NotDurable != 6 {
		t.Errorf("another cause has the status %d", other)
	}
	if s := wire.Unaligned(4096); s != 0x4c || !strings.HasSuffix(s.Err().Error(), " 4096") || s.For(0) != wire.Misaligned {
		t.Errorf("the status %#x means %v", s, s.Err())
	}
}

func TestEveryStatusButOKIsAnError(t *testing.T) {
	for s := range 256 {
		if err := wire.Status(s).Err(); (err == nil) != (s == 0) {
			t.Errorf("the status %d means %v", s, err)
		}
	}
}
