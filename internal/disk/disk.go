// Package disk moves chunks between files and memory that the library owns. It bounds that memory,
// keeps accesses that overlap in order, and shares syncs. A Device does the waiting, so that no
// call here does. The domain's lock guards all of it.
package disk

import (
	"github.com/ringfab/ringfab/internal/list"
	"github.com/ringfab/ringfab/internal/mem"
	"github.com/ringfab/ringfab/internal/progress"
)

// Disk is one domain's way to all of its files. Whatever has happened to a chunk, its owner hears
// of it only in Pass, and so never in the middle of a call of its own.
type Disk struct {
	// Settled is raised when a handle has no more work.
	Settled progress.Signal

	device Device // nil until Attach
	pool   *mem.Pool
	arena  arena
	inodes map[FileID]*inode
	spares mem.Spares[Chunk]
	held   int // bytes, by all shares
	busy   int // chunks that are started and not done

	starting, over []*Job
	news           list.List[Chunk] // for their owners
	freed          list.List[Share] // that have more room
}

// Attach comes before the first Open. The disk takes its heap buffers from pool.
func (d *Disk) Attach(device Device, pool *mem.Pool) {
	d.device, d.pool, d.inodes = device, pool, map[FileID]*inode{}
}

// Attached reports whether the domain has ever had a file.
func (d *Disk) Attached() bool { return d.device != nil }

// Held returns how many bytes are on their way from or to files.
func (d *Disk) Held() int { return d.held }

// Idle reports whether all work is done, and its owners know.
func (d *Disk) Idle() bool { return d.busy == 0 && !d.hasNews() }

// Close frees a disk that is Idle.
func (d *Disk) Close() error {
	if d.device == nil {
		return nil
	}
	return d.device.Close()
}

func (d *Disk) hasNews() bool { return d.news.Len()|d.freed.Len() != 0 }

// Pending reports whether Pass has work.
func (d *Disk) Pending() bool {
	return d.hasNews() || len(d.starting) > 0 || (d.busy > 0 && d.device.Ready())
}

// Delegating reports whether the device has work.
func (d *Disk) Delegating() bool { return d.busy > 0 }

// Pass tells owners what is done, and starts what can start. It reports whether there was anything.
func (d *Disk) Pass() bool {
	if !d.Pending() {
		return false
	}
	d.over = d.device.Reap(d.over[:0])
	for _, job := range d.over {
		job.chunk.handle.inode.reaped(job.chunk)
	}
	for d.hasNews() {
		if c := d.news.Head(); c != nil {
			d.news.Remove(&c.news)
			c.owner.Done(c)
		} else {
			s := d.freed.Head()
			d.freed.Remove(&s.node)
			s.freed()
		}
	}
	if len(d.starting) > 0 {
		d.device.Start(d.starting)
		d.starting = d.starting[:0]
	}
	if d.busy == 0 {
		d.Settled.Raise()
	}
	return true
}
