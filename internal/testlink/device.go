package testlink

import (
	"bytes"
	"slices"

	"github.com/ringfab/ringfab/internal/disk"
)

// File is one in memory.
type File struct {
	*disk.File
	Bytes  []byte
	Stable []byte // what the last sync has covered
}

// Device is a disk.Device on which a job takes effect when the test says so.
type Device struct {
	Running  []*disk.Job
	MaxPipes int
	Memory   []byte // to call registered

	files   []*File
	over    []*disk.Job
	covered map[*disk.Job][]byte
	pipes   map[int][]byte
	lastFD  int
}

// NewFile returns a file that keeps its bytes in p, and cannot grow.
func (d *Device) NewFile(p []byte, align int) *File {
	id := disk.FileID{Inode: uint64(len(d.files))}
	f := &File{Bytes: p, File: &disk.File{Name: "file", ID: id, Size: int64(len(p)), Align: align, Readable: true, Writable: true}}
	d.files = append(d.files, f)
	return f
}

// Start implements disk.Device.
func (d *Device) Start(jobs []*disk.Job) {
	for _, job := range jobs {
		if job.Kind == disk.Sync {
			if d.covered == nil {
				d.covered = map[*disk.Job][]byte{}
			}
			d.covered[job] = bytes.Clone(d.files[job.File.ID.Inode].Bytes)
		} else if !job.File.Aligned(job.Offset, len(job.Buf)) {
			panic("testlink: a job is not aligned")
		}
		d.Running = append(d.Running, job)
	}
}

// Finish does the job that has a place in Running, or fails it.
func (d *Device) Finish(place int, err error) {
	job := d.Running[place]
	d.Running, d.over = slices.Delete(d.Running, place, place+1), append(d.over, job)
	f := d.files[job.File.ID.Inode]
	switch job.Err = err; {
	case err != nil:
	case job.Kind == disk.Sync:
		f.Stable = d.covered[job]
	case job.Offset+int64(job.Need) > int64(len(f.Bytes)):
		job.Err = disk.ErrShort
	case job.Kind == disk.Read:
		copy(job.Buf, f.Bytes[job.Offset:])
	case job.Kind == disk.Splice:
		d.pipes[job.Pipe.Out] = bytes.Clone(f.Bytes[job.Offset:][:job.Need])
	default:
		copy(f.Bytes[job.Offset:], job.Buf)
	}
	delete(d.covered, job)
}

// Ready implements disk.Device.
func (d *Device) Ready() bool { return len(d.over) > 0 }

// Reap implements disk.Device.
func (d *Device) Reap(over []*disk.Job) []*disk.Job {
	over, d.over = append(over, d.over...), nil
	return over
}

// Registered implements disk.Device.
func (d *Device) Registered() []byte { return d.Memory }

// GetPipe implements disk.Device.
func (d *Device) GetPipe() *disk.Pipe {
	if len(d.pipes) == d.MaxPipes {
		return nil
	}
	if d.lastFD++; d.pipes == nil {
		d.pipes = map[int][]byte{}
	}
	d.pipes[d.lastFD] = nil
	return &disk.Pipe{Out: d.lastFD}
}

// PutPipe implements disk.Device.
func (d *Device) PutPipe(p *disk.Pipe) { delete(d.pipes, p.Out) }

// Piped returns the first n bytes in a pipe, and Unpipe drops them.
func (d *Device) Piped(fd, n int) []byte { return d.pipes[fd][:n] }

// Unpipe follows Piped.
func (d *Device) Unpipe(fd, n int) { d.pipes[fd] = d.pipes[fd][n:] }

// Close implements disk.Device.
func (d *Device) Close() error {
	if len(d.Running)+len(d.over)+len(d.pipes) > 0 {
		panic("testlink: a device was closed with jobs or pipes")
	}
	return nil
}
