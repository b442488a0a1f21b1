package disk

import (
	"fmt"
	"io/fs"

	"github.com/ringfab/ringfab/internal/list"
)

// Owner hears, in a Pass, that a chunk is done.
type Owner interface{ Done(c *Chunk) }

type stage uint8

const (
	free    stage = iota
	taken         // its owner may fill it
	waiting       // for another chunk, or for room at the device
	running       // at the device, or covered by a sync that is
	done
)

// Chunk is a run of bytes on its way from or to a file, or a request for a sync.
type Chunk struct {
	Len   int
	Bytes []byte // nil if they are in a pipe

	job    Job
	stage  stage
	handle *Handle
	owner  Owner // nil if it has released the chunk, which is still running
	share  *Share
	pooled []byte // that job.Buf lies in, unless that is in the arena
	number uint64 // in the order of its inode's starts
	epoch  Epoch  // of a sync

	queue                  *list.List[Chunk] // that it waits in
	followers              list.List[Chunk]  // that wait for this write
	node, ofZone, ofHandle list.Node[Chunk]
	news                   list.Node[Chunk]
}

// Pipe returns the descriptor from which the bytes can be spliced, if there are no Bytes.
func (c *Chunk) Pipe() int { return c.job.Pipe.Out }

// Handle returns the one that c was taken for.
func (c *Chunk) Handle() *Handle { return c.handle }

// Busy reports whether c is started and not done.
func (c *Chunk) Busy() bool { return c.stage == waiting || c.stage == running }

// Err returns why c has failed, or nil.
func (c *Chunk) Err() error {
	if c.job.Err == nil {
		return nil
	}
	return &fs.PathError{Op: c.job.Kind.String(), Path: c.job.File.Name, Err: c.job.Err}
}

func (c *Chunk) become(to stage) {
	if to <= c.stage {
		panic(fmt.Sprintf("disk: a chunk at stage %d cannot reach %d", c.stage, to))
	}
	c.stage = to
}

// Start has the file read or written. That follows the earlier writes that it overlaps.
func (c *Chunk) Start() {
	h := c.handle
	if h.closed {
		c.become(done)
		c.job.Err = ErrRevoked
		c.Notify()
		return
	}
	c.become(waiting)
	c.share.disk.busy++
	h.chunks.Push(&c.ofHandle, c)
	h.inode.add(c)
}

func (c *Chunk) finish(err error) {
	c.become(done)
	c.job.Err = err
	c.share.disk.busy--
	if c.handle.forget(c); c.owner == nil {
		c.share.takeBack(c)
	} else {
		c.Notify()
	}
}

// Notify has the owner's Done called, as the end of a job does.
func (c *Chunk) Notify() {
	if !c.news.Listed() {
		c.share.disk.news.Push(&c.news, c)
	}
}

// Forget takes that call back, for an owner who has seen for itself that c is done.
func (c *Chunk) Forget() {
	if c.news.Listed() {
		c.share.disk.news.Remove(&c.news)
	}
}

// Release ends the owner's use of c, at any stage. A write or a sync that has been started goes on.
func (c *Chunk) Release() {
	c.Forget()
	c.owner = nil
	switch {
	case !c.Busy():
		c.share.takeBack(c)
	case c.stage == waiting && (c.job.Kind == Read || c.job.Kind == Splice):
		c.handle.inode.withdraw(c)
	}
}

func (c *Chunk) end() int64 { return c.job.Offset + int64(c.job.Need) }

func (c *Chunk) overlaps(other *Chunk) bool {
	return c.job.Offset < other.end() && other.job.Offset < c.end()
}

func (c *Chunk) waitIn(queue *list.List[Chunk]) {
	c.queue = queue
	queue.Push(&c.node, c)
}

func (c *Chunk) leaveQueue() *Chunk {
	c.queue.Remove(&c.node)
	c.queue = nil
	return c
}
