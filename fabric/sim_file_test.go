package fabric_test

import (
	"errors"
	"os"
	"syscall"

	"github.com/ringfab/ringfab/internal/disk"
	"github.com/ringfab/ringfab/internal/testlink"
	"github.com/ringfab/ringfab/mr"
	"github.com/ringfab/ringfab/op"
	"github.com/ringfab/ringfab/rma"
)

// simDevice is a disk that does its jobs in any order, and takes its time.
type simDevice struct {
	testlink.Device
	network *simNetwork
	files   map[os.File]*testlink.File
	failing map[disk.FileID]bool
}

func (e *simEngine) Inspect(f *os.File) (*disk.File, error) { return e.device.files[*f].File, nil }
func (e *simEngine) OpenDevice() (disk.Device, error)       { return e.device, nil }

// Ready keeps a call that waits for the disk from sleeping.
func (d *simDevice) Ready() bool { return len(d.Running) > 0 }

func (d *simDevice) Start(jobs []*disk.Job) {
	d.network.moves++
	d.Device.Start(jobs)
}

func (d *simDevice) Reap(over []*disk.Job) []*disk.Job {
	for n := d.network; len(d.Running) > 0 && !n.delays() && (n.calm || n.random.IntN(4) > 0); n.moves++ {
		var err error
		place := n.random.IntN(len(d.Running))
		if d.failing[d.Running[place].File.ID] && n.random.IntN(3) == 0 {
			err = syscall.EIO
		}
		d.Finish(place, err)
	}
	return d.Device.Reap(over)
}

// open returns the whole of a new file that has its bytes in p.
func (d *simDevice) open(p []byte) (mr.FileRange, *testlink.File) {
	name := mereName()
	d.files[*name] = d.NewFile(p, 0)
	return mr.FileRange{File: name, Len: int64(len(p))}, d.files[*name]
}

// mereName returns a file that differs from all others, and has no descriptor.
func mereName() *os.File {
	f := must(os.Open(os.DevNull))
	f.Close()
	return f
}

// failDisk has some of the jobs on a region's file fail from now on.
func (w *simWorld) failDisk() {
	e := w.anyEnd()
	if r := e.regions[len(e.regions)-1]; r.file != nil {
		w.logf("the file of region %d begins to fail", r.Remote().Key)
		r.failing, e.node.engine.device.failing[r.file.ID] = true, true
		e.mayBreak = e.mayBreak || w.Stock
	}
}

func (o *simOp) failedOnDisk() bool {
	return o.region != nil && o.region.failing && errors.Is(o.err, op.ErrFile) && errors.Is(o.err, syscall.EIO)
}

// useFiles may make an access durable, or give it a file as its local side.
func (w *simWorld) useFiles(o *simOp) {
	if !w.Files {
		return
	}
	if o.fromFile = o.size > 0 && o.refusal == nil && w.oneIn(3); o.fromFile {
		o.silent, o.inject = false, false
	}
	if o.fromFile && o.kind == op.Write {
		o.level = op.Delivered
	}
	if o.fromFile && o.kind == op.Read && w.oneIn(2) {
		o.level = op.Durable
	}
	if o.kind == op.Write && o.region.file != nil && o.refusal == nil && !w.Stock && w.oneIn(3) {
		o.level = op.Durable
	}
}

func (w *simWorld) describeWrite(o *simOp, remotes []mr.Remote) rma.Write {
	write := rma.Write{
		Remotes: remotes, ID: o.id, Level: o.level,
		Data: o.data(), HasData: o.hasData, Silent: o.silent, Inject: o.inject, Unordered: o.unordered, Fence: o.fence,
	}
	if write.Bufs, write.File = w.localSide(o); len(write.Bufs) == 1 && w.General {
		write.Bufs = append(write.Bufs, nil)
	}
	return write
}

func (w *simWorld) describeRead(o *simOp, remotes []mr.Remote) rma.Read {
	read := rma.Read{Remotes: remotes, ID: o.id, Unordered: o.unordered, Fence: o.fence, Level: o.level}
	read.Bufs, read.File = w.localSide(o)
	return read
}

func (w *simWorld) localSide(o *simOp) (bufs [][]byte, file mr.FileRange) {
	if o.fromFile {
		file, o.localFile = o.node.engine.device.open(o.buffer)
		return nil, file
	}
	return w.split(o.buffer), file
}
