package disk

import (
	"cmp"
	"errors"
	"io"
	"os"
	"syscall"

	"golang.org/x/sys/unix"
)

func open(path string, flags int, direct bool) (*os.File, error) {
	if direct {
		flags |= unix.O_DIRECT
	}
	file, err := os.OpenFile(path, flags, 0)
	if direct && errors.Is(err, unix.EINVAL) {
		return nil, errors.New("its file system has no O_DIRECT")
	}
	return file, err
}

// SyncData puts what has been written on stable storage.
func (f *File) SyncData() error { return os.NewSyscallError("fdatasync", unix.Fdatasync(int(f.Fd()))) }

// Evict drops the file from the page cache. It also turns read-ahead off, by
// which one access would warm the next.
func (f *File) Evict() error {
	advise := func(advice int) error { return os.NewSyscallError("fadvise", unix.Fadvise(int(f.Fd()), 0, 0, advice)) }
	return cmp.Or(f.SyncData(), advise(unix.FADV_DONTNEED), advise(unix.FADV_RANDOM)) // dirty pages would stay
}

// Send writes a header and a range of the file to a socket, with sendfile. Package net
// would need a seek for each range, and would give the header a packet of its own.
func (f *File) Send(socket syscall.RawConn, header []byte, offset, size int64) error {
	var err error
	end := offset + size
	waitErr := socket.Write(func(fd uintptr) (done bool) {
		for err = nil; offset < end && (err == nil || errors.Is(err, unix.EINTR)); {
			var n int
			if len(header) > 0 {
				n, err = unix.SendmsgN(int(fd), header, nil, nil, unix.MSG_MORE|unix.MSG_NOSIGNAL)
				header = header[n:]
			} else if n, err = unix.Sendfile(int(fd), int(f.Fd()), &offset, int(end-offset)); n == 0 {
				err = io.EOF
			}
		}
		return !errors.Is(err, unix.EAGAIN)
	})
	return accessError("send", offset, cmp.Or(waitErr, err))
}
