package engine

import (
	"cmp"
	"fmt"
	"os"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/ringfab/ringfab/internal/disk"
	"github.com/ringfab/ringfab/op"
)

// safeAlignment suits O_DIRECT on a file system that does not say what it needs.
const safeAlignment = 4 << 10

// withFD runs use on a file's descriptor, which stays valid meanwhile.
func withFD(raw syscall.RawConn, use func(fd int) error) (err error) {
	if raw.Control(func(fd uintptr) { err = use(int(fd)) }) != nil {
		return os.ErrClosed
	}
	return err
}

func (*poller) Inspect(f *os.File) (*disk.File, error) {
	raw, err := f.SyscallConn()
	if err != nil {
		return nil, err
	}
	file := &disk.File{Name: f.Name(), Raw: raw}
	return file, withFD(raw, func(fd int) error { return inspect(fd, file) })
}

func inspect(fd int, file *disk.File) error {
	flags, err := unix.FcntlInt(uintptr(fd), unix.F_GETFL, 0)
	if err != nil {
		return os.NewSyscallError("fcntl", err)
	}
	var stat unix.Statx_t
	const wanted = unix.STATX_TYPE | unix.STATX_INO | unix.STATX_SIZE | unix.STATX_DIOALIGN
	if err := unix.Statx(fd, "", unix.AT_EMPTY_PATH|unix.AT_STATX_DONT_SYNC, wanted, &stat); err != nil {
		return os.NewSyscallError("statx", err)
	}
	mode := flags & unix.O_ACCMODE
	file.Readable = mode != unix.O_WRONLY
	file.Writable = mode != unix.O_RDONLY && flags&unix.O_APPEND == 0 // or else pwrite ignores its offset
	if flags&unix.O_DIRECT != 0 {
		file.Align = cmp.Or(int(stat.Dio_offset_align), safeAlignment)
	}
	switch stat.Mode & unix.S_IFMT {
	case unix.S_IFREG:
		file.ID, file.Size = disk.FileID{Device: unix.Mkdev(stat.Dev_major, stat.Dev_minor), Inode: stat.Ino}, int64(stat.Size)
	case unix.S_IFBLK:
		file.ID, file.IsDevice = disk.FileID{Device: unix.Mkdev(stat.Rdev_major, stat.Rdev_minor)}, true
		if _, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(fd), unix.BLKGETSIZE64, uintptr(unsafe.Pointer(&file.Size))); errno != 0 {
			return os.NewSyscallError("ioctl", errno)
		}
	default:
		return fmt.Errorf("%w: it is neither a regular file nor a block device", op.ErrInvalid)
	}
	return nil
}
