package rma

import (
	"errors"

	"github.com/ringfab/ringfab/internal/disk"
	"github.com/ringfab/ringfab/internal/wire"
	"github.com/ringfab/ringfab/mr"
	"github.com/ringfab/ringfab/op"
)

// files is the part of a channel that only traffic with files needs.
type files struct {
	reader fileReader
	writer fileWriter
	local  localFiles // only the first lane's is used
}

func (c *channel) ownFiles() *files {
	if c.files == nil {
		c.files = new(files)
		c.files.reader.init(c)
		c.files.writer.init(c)
		c.files.local.init(c)
	}
	return c.files
}

// kindsOf reports whether a request names a file region, and whether it names anything else.
func (c *channel) kindsOf(ranges []wire.IOV) (file, other bool) {
	if !c.memory.disk.Attached() {
		return false, len(ranges) > 0
	}
	for _, iov := range ranges {
		isFile := c.memory.regions.IsFile(iov.Key)
		file, other = file || isFile, other || !isFile
	}
	return file, other
}

// stretch is what is left of one range of a request. It holds a file, but of memory only the key.
type stretch struct {
	disk.Extent
	addr, key uint64
}

func (s *stretch) skip(n int) {
	s.Skip(n)
	s.addr += uint64(n)
}

// stretches are those of a request, of which the first are used up.
type stretches struct {
	all          [op.MaxSegments]stretch
	first, count int
}

func (s *stretches) list() []stretch { return s.all[:s.count] }

// next returns the first that has bytes left, or nil.
func (s *stretches) next() *stretch {
	for ; s.first < s.count; s.first++ {
		if s.all[s.first].Len > 0 {
			return &s.all[s.first]
		}
	}
	return nil
}

// find is resolve for ranges that may be in files.
func (c *channel) find(ranges []wire.IOV, n int, right mr.Access, found *stretches) (wire.Status, uint64) {
	for i, iov := range ranges {
		extent, status := c.memory.regions.Find(iov, uint8(right), c.link.Peer)
		if status != wire.OK {
			return status, iov.Key
		}
		extent.Len = min(extent.Len, n)
		n -= extent.Len
		found.all[i], found.count = stretch{extent, iov.Addr, iov.Key}, i+1
	}
	return wire.OK, 0
}

// memoryOf looks up the next n bytes of a stretch that is not in a file.
func (c *channel) memoryOf(s *stretch, n int, right mr.Access) ([]byte, wire.Status) {
	return c.memory.regions.Resolve(wire.IOV{Addr: s.addr, Len: uint64(n), Key: s.key}, uint8(right), c.link.Peer)
}

// statusOf returns what a peer is told of a chunk that is done.
func statusOf(c *disk.Chunk) wire.Status {
	switch err := c.Err(); {
	case err == nil:
		return wire.OK
	case errors.Is(err, disk.ErrRevoked):
		return wire.BadKey
	default:
		return wire.FileStatus(err)
	}
}
