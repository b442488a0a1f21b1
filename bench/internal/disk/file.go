// Package disk makes and opens the file of a run, and picks the offsets in it.
package disk

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"

	"github.com/ringfab/ringfab/bench/internal/parse"
	"github.com/ringfab/ringfab/bench/internal/pattern"
	"github.com/ringfab/ringfab/bench/internal/plan"
)

// CreatedSize is the size of a file that ringbench makes.
const CreatedSize = 256 << 20

// Prepare makes sure that path is a regular file or a block device. If it is
// missing, Prepare creates it with that many bytes of [pattern.Created].
func Prepare(path string, size int64) error {
	_, err := isDevice(path)
	if errors.Is(err, fs.ErrNotExist) {
		err = create(path, size)
	}
	return withoutPath(err)
}

// isDevice does not open the path, which for a FIFO would wait.
func isDevice(path string) (bool, error) {
	info, err := os.Stat(path)
	if err != nil {
		return false, err
	}
	if kind := info.Mode().Type(); kind != 0 && kind != fs.ModeDevice {
		return false, errors.New("not a regular file or a block device")
	}
	return !info.Mode().IsRegular(), nil
}

// create writes every byte, since reading a hole takes no disk.
func create(path string, size int64) error {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	buffer := make([]byte, 1<<20)
	for offset := int64(0); offset < size && err == nil; offset += int64(len(buffer)) {
		buffer = buffer[:min(int64(len(buffer)), size-offset)]
		pattern.Created.Fill(buffer, offset)
		_, err = file.Write(buffer)
	}
	if err = cmp.Or(err, file.Sync(), file.Close()); err != nil {
		_ = os.Remove(path) // or the next run would take it for whole
	}
	return err
}

// File is the server's file, open for one run.
type File struct {
	*os.File
	Size int64
}

// Open opens the file for writing only if the plan writes. Its errors are for
// the client, and so do not have the path.
func Open(path string, p plan.Plan) (*File, error) {
	device, err := isDevice(path)
	if err != nil {
		return nil, withoutPath(err)
	}
	flags := os.O_RDONLY
	if p.WritesFile() {
		flags = os.O_RDWR
	}
	if p.WritesFile() && device {
		flags |= os.O_EXCL // refuses a device that is mounted
	}
	f := &File{}
	if f.File, err = open(path, flags, p.Direct); err != nil {
		return nil, withoutPath(err)
	}
	f.Size, err = f.Seek(0, io.SeekEnd) // Stat has no size for a device
	if err == nil && f.Size < p.AccessSize() {
		err = fmt.Errorf("it has %s, less than one access of %s", parse.FormatSize(f.Size), parse.FormatSize(p.AccessSize()))
	}
	if err != nil {
		_ = f.Close() // nothing was written
		return nil, withoutPath(err)
	}
	return f, nil
}

// ReadAt fills p, or fails with an error that does not have the path.
func (f *File) ReadAt(p []byte, offset int64) (int, error) {
	n, err := f.File.ReadAt(p, offset)
	return n, accessError("read", offset, err)
}

// WriteAt writes all of p, or fails with an error that does not have the path.
func (f *File) WriteAt(p []byte, offset int64) (int, error) {
	n, err := f.File.WriteAt(p, offset)
	return n, accessError("write", offset, err)
}

func accessError(verb string, offset int64, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%s the file at offset %d: %w", verb, offset, withoutPath(err))
}

func withoutPath(err error) error {
	if pathErr, ok := errors.AsType[*os.PathError](err); ok {
		return pathErr.Err
	}
	return err
}
