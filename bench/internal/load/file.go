package load

import (
	"github.com/ringfab/ringfab/bench/internal/disk"
	"github.com/ringfab/ringfab/mr"
	"github.com/ringfab/ringfab/op"
)

// file is what a client knows of the server's file. The server's loop has no part in it.
type file struct {
	region mr.Remote
	walk   *disk.Walk
	size   uint64 // of an access
}

// AimAtFile gives the client the region of the server's file.
func (s *Side) AimAtFile(region mr.Remote) {
	s.file = file{region, disk.NewWalk(s.plan, int64(region.Len)), uint64(s.plan.AccessSize())}
}

func (f *file) at(offset int64) mr.Remote {
	return mr.Remote{Addr: f.region.Addr + uint64(offset), Len: f.size, Key: f.region.Key}
}

// nextAccess picks the offset for a slot, and in a verified run prepares its buffer.
func (s *Side) nextAccess(t ticket) mr.Remote {
	offset := s.file.walk.Next()
	if s.slots != nil {
		if s.slot(t).offset = offset; s.plan.WritesFile() {
			s.file.walk.Contents.Fill(s.source(t), offset)
		} else {
			clear(s.source(t))
		}
	}
	return s.file.at(offset)
}

func (s *Side) postAccess(l *link, t ticket) error {
	switch {
	case t.purpose() == readBack:
		return l.PostRead(s.source(t), s.file.at(s.slot(t).offset), uint64(t))
	case s.plan.WritesFile():
		s.segment[0], s.remotes[0], s.write.ID = s.source(t), s.nextAccess(t), uint64(t)
		return l.PostWriteMsg(s.write)
	}
	return l.PostRead(s.source(t), s.nextAccess(t), uint64(t))
}

// verifyAccess is verifyTransfer for the file.
func (s *Side) verifyAccess(t ticket, c *op.Completion) (pending bool, err error) {
	if c.Kind == op.Write {
		clear(s.source(t))
		return true, s.post(t.as(readBack))
	}
	return false, s.checkAccess(t)
}

func (s *Side) checkAccess(t ticket) error {
	return s.file.walk.Contents.Check(s.source(t), s.slot(t).offset)
}
