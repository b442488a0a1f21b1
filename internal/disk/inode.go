package disk

import "github.com/ringfab/ringfab/internal/list"

// maxRunning is how many jobs of one file the device has at a time. The rest wait here, where they can still be
// taken back, and so a file that hangs leaves the device to the others.
const maxRunning = 64

// inode orders the chunks of one file, through whichever handles they come. A read or a write waits for the
// earlier writes that it overlaps, and for nothing else.
type inode struct {
	disk    *Disk
	id      FileID
	handles int

	starts  uint64
	writes  list.Groups[int64, Chunk] // that are not done, by their zone: their offset in units of ChunkSize
	writing int
	ready   list.List[Chunk]
	running int
	syncs

	line list.List[Share] // that wait to write, since it lags
}

// owed counts the writes and syncs that are not done.
func (n *inode) owed() int { return n.writing + n.covered.Len() + n.next.Len() }

func (n *inode) lags() bool { return n.owed() >= maxRunning }

// callNext follows the end of one of those.
func (n *inode) callNext() {
	for more := true; more && n.line.Len() > 0; more = n.owed() == 0 {
		n.line.Head().Wake()
	}
}

func (n *inode) leave() {
	if n.handles--; n.handles == 0 {
		delete(n.disk.inodes, n.id)
	}
}

func zoneOf(offset int64) int64 { return offset / ChunkSize }

func (n *inode) add(c *Chunk) {
	if c.job.Kind == Sync {
		n.addSync(c)
		return
	}
	n.starts++
	if c.number = n.starts; c.job.Kind == Write {
		n.writes.Push(zoneOf(c.job.Offset), &c.ofZone, c)
		n.writing++
	}
	n.place(c)
	n.runReady()
}

// place has c wait for one write that it must follow, or else for the device.
func (n *inode) place(c *Chunk) {
	if write := n.latestUnder(c); write != nil {
		c.waitIn(&write.followers)
	} else {
		c.waitIn(&n.ready)
	}
}

// latestUnder returns an earlier write that c overlaps, or nil.
func (n *inode) latestUnder(c *Chunk) *Chunk {
	for zone := zoneOf(c.job.Offset); n.writing > 0 && zone <= zoneOf(c.end()-1); zone++ {
		write := c.ofZone.Prev()
		if !c.ofZone.Listed() {
			writes := n.writes.Get(zone)
			write = writes.Tail()
		}
		for ; write != nil; write = write.ofZone.Prev() {
			if write.number < c.number && write.overlaps(c) {
				return write
			}
		}
	}
	return nil
}

func (n *inode) runReady() {
	for ; n.running < maxRunning && n.ready.Len() > 0; n.running++ {
		c := n.ready.Head().leaveQueue()
		c.become(running)
		n.disk.starting = append(n.disk.starting, &c.job)
	}
}

// reaped follows the end of c's job.
func (n *inode) reaped(c *Chunk) {
	job := &c.job
	switch {
	case job.Kind == Sync:
		n.synced(job.Err)
		return
	case job.Kind != Write && c.handle.closed:
		job.Err = ErrRevoked
	case job.Kind == Splice && job.Err != nil: // not every file can be spliced, and a read tells the cause better
		c.share.dropPipe(c)
		c.share.giveMemory(c, c.Len)
		c.Bytes = job.Buf
		n.disk.starting = append(n.disk.starting, job)
		return
	}
	n.running--
	n.end(c, job.Err)
}

// withdraw fails a chunk that waits.
func (n *inode) withdraw(c *Chunk) { n.end(c.leaveQueue(), ErrRevoked) }

func (n *inode) end(c *Chunk, err error) {
	if c.ofZone.Listed() {
		n.writes.Remove(zoneOf(c.job.Offset), &c.ofZone)
		n.writing--
		n.callNext()
	}
	for c.followers.Len() > 0 {
		n.place(c.followers.Head().leaveQueue())
	}
	c.finish(err)
	n.runReady()
}
