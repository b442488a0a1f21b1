package disk

import (
	"os"

	"github.com/ringfab/ringfab/internal/list"
)

const (
	// ChunkSize is the most that a chunk holds in memory, and PipeSize in a pipe.
	ChunkSize = 256 << 10
	PipeSize  = 1 << 20
	// MaxShare is the most that one share holds, and MaxHeld all of them, beyond one chunk each.
	MaxShare = 8 << 20
	MaxHeld  = 64 << 20

	// pageSize is the least that a chunk counts for, and the alignment of memory for O_DIRECT.
	pageSize = 4 << 10
	// maxSector divides the length of every chunk but an extent's last, so that a peer can write each with O_DIRECT.
	maxSector = 64 << 10
	// pipesPerShare are for reads of ChunkSize or more. Smaller ones need more in flight than there are pipes.
	pipesPerShare = 4
)

// Share is the memory that one user may hold in chunks. It can always have one, so a peer that
// sits on its own never stops another. Only a write to a file that lags far behind must wait even then.
type Share struct {
	disk        *Disk
	freed       func()
	node        list.Node[Share]
	held, pipes int
	refused     bool // a chunk, since freed was last due

	awaited *inode // that has refused one, or nil
	inLine  list.Node[Share]
}

// Init has freed called, in a Pass, when a share that has refused a chunk may have room again.
func (s *Share) Init(d *Disk, freed func()) { s.disk, s.freed = d, freed }

// ReadOptions say how a chunk may be read.
type ReadOptions struct {
	MaySplice bool
	// Urgent takes the chunk even if the share is full. It is for the one read that all others wait behind.
	Urgent bool
}

// ForRead returns a chunk for the first bytes of an extent, or nil if the share is full.
// One without a handle is for its owner to fill, and not to Start.
func (s *Share) ForRead(e Extent, owner Owner, options ReadOptions) *Chunk {
	if !options.Urgent && !s.admits() {
		return nil
	}
	align := 1
	switch h := e.Handle; {
	case h == nil:
	case h.Align > 0:
		align = h.Align
	case options.MaySplice && !h.NoSplice && e.Len >= ChunkSize:
		if c := s.takePipe(e, owner); c != nil {
			return c
		}
		if s.pipes > 0 && !options.Urgent { // waiting for one of those costs less than two copies
			s.refused = true
			return nil
		}
	}
	lead := int(e.Offset % int64(align))
	e.Len = cut(e.Len, ChunkSize-lead)
	c := s.take(Read, e, owner)
	c.job.Offset, c.job.Need = e.Offset-int64(lead), lead+e.Len
	s.giveMemory(c, (c.job.Need+align-1)/align*align)
	c.Bytes = c.job.Buf[lead:c.job.Need]
	return c
}

// cut returns how many of n bytes go into a chunk with so much room.
func cut(n, room int) int {
	if n <= room {
		return n
	}
	return room / maxSector * maxSector
}

func (s *Share) takePipe(e Extent, owner Owner) *Chunk {
	if s.pipes == pipesPerShare {
		return nil
	}
	pipe := s.disk.device.GetPipe()
	if pipe == nil {
		return nil
	}
	s.pipes++
	e.Len = cut(e.Len, PipeSize-int(e.Offset%int64(os.Getpagesize()))) // a pipe counts whole pages
	c := s.take(Splice, e, owner)
	c.job.Pipe = pipe
	return c
}

// ForWrite is ForRead for bytes that its owner fills in before Start. The extent is Aligned.
func (s *Share) ForWrite(e Extent, owner Owner) *Chunk {
	if !s.admits() {
		return nil
	}
	if n := e.Handle.inode; s.disk.held >= MaxHeld && n.lags() { // writes outlast their shares, so those are no bound
		s.Leave()
		s.awaited = n
		n.line.Push(&s.inLine, s)
		return nil
	}
	e.Len = min(e.Len, ChunkSize-int(e.Offset%ChunkSize)) // so that it lies in one zone
	c := s.take(Write, e, owner)
	s.giveMemory(c, e.Len)
	c.Bytes = c.job.Buf
	return c
}

// ForSync returns a chunk that is done once the writes that are done by its Start are on stable storage.
// They began at the epoch.
func (s *Share) ForSync(h *Handle, began Epoch, owner Owner) *Chunk {
	c := s.take(Sync, Extent{Handle: h}, owner)
	c.epoch = began
	return c
}

func (s *Share) admits() bool {
	room := s.held == 0 || (s.held < MaxShare && s.disk.held < MaxHeld)
	s.refused = s.refused || !room
	return room
}

func (s *Share) take(kind Kind, e Extent, owner Owner) *Chunk {
	c := s.disk.spares.Get()
	c.become(taken)
	c.Len, c.handle, c.owner, c.share = e.Len, e.Handle, owner, s
	if c.job = (Job{Kind: kind, Offset: e.Offset, Need: e.Len, chunk: c}); e.Handle != nil {
		c.job.File = e.Handle.File
	}
	s.charge(c, 1)
	return c
}

func (s *Share) charge(c *Chunk, sign int) {
	cost := max(c.Len, pageSize)
	if f := c.job.File; f != nil && f.Align > 0 {
		cost = max(cost, f.Align)
	}
	s.disk.held += sign * cost
	if c.job.Kind != Sync { // which must hold up no later write
		s.held += sign * cost
	}
}

func (s *Share) giveMemory(c *Chunk, n int) {
	d := s.disk
	if f := c.job.File; f == nil || f.Align == 0 {
		c.pooled = d.pool.Get(n)
		c.job.Buf = c.pooled
		return
	}
	if d.arena.memory == nil {
		d.arena.init(d.device.Registered())
	}
	if c.job.Buf = d.arena.get(n); c.job.Buf == nil {
		c.job.Buf, c.pooled = d.pool.GetAligned(n, pageSize)
	}
}

// dropPipe follows a splice that has failed, and turns it into a read.
func (s *Share) dropPipe(c *Chunk) {
	s.disk.device.PutPipe(c.job.Pipe)
	s.pipes--
	c.job.Kind, c.job.Pipe, c.job.Err = Read, nil, nil
}

func (s *Share) takeBack(c *Chunk) {
	d := s.disk
	switch {
	case c.stage == free:
		panic("disk: a chunk was released twice")
	case c.job.Pipe != nil:
		s.dropPipe(c)
	case c.pooled != nil:
		d.pool.Put(c.pooled)
	case c.job.Buf != nil:
		d.arena.put(c.job.Buf)
	}
	s.charge(c, -1)
	*c = Chunk{}
	d.spares.Put(c)
	if s.refused {
		s.Wake()
	}
}

// Wake has freed called in any case.
func (s *Share) Wake() {
	s.Leave()
	s.refused = false
	if !s.node.Listed() {
		s.disk.freed.Push(&s.node, s)
	}
}

// Leave says that s waits for no file any more.
func (s *Share) Leave() {
	if s.awaited != nil {
		s.awaited.line.Remove(&s.inLine)
		s.awaited = nil
	}
}
