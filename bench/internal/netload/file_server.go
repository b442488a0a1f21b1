package netload

import (
	"cmp"
	"encoding/binary"
	"fmt"
	"runtime"
	"sync"
	"syscall"

	"golang.org/x/sync/errgroup"

	"github.com/ringfab/ringfab/bench/internal/disk"
	"github.com/ringfab/ringfab/bench/internal/plan"
)

// fileServer answers the requests for the file, on any number of connections.
type fileServer struct {
	plan     plan.Plan
	file     *disk.File
	accesses sync.Pool
	oldProcs int // the GOMAXPROCS to restore; 0 if it is unchanged
}

// access is one request, and its buffer.
type access struct {
	fileRequest
	bytes []byte
}

type fileRequest struct {
	slot, verb uint32
	offset     int64
}

func newFileServer(p plan.Plan, file *disk.File) *fileServer {
	s := &fileServer{plan: p, file: file}
	s.accesses.New = func() any { return &access{bytes: pageAligned(int(p.AccessSize()))} }
	// A goroutine that waits for the disk keeps its P until the runtime notices.
	// With one P for each CPU the disk's queue would stay short, and the network would wait.
	const procs = 64
	if p.File && !usesSendfile(p) {
		s.oldProcs = runtime.GOMAXPROCS(max(procs, runtime.GOMAXPROCS(0)))
	}
	return s
}

func (s *fileServer) close() { runtime.GOMAXPROCS(s.oldProcs) }

func (s *fileServer) serve(c *conn) error {
	if usesSendfile(s.plan) {
		return s.sendInOrder(c)
	}
	return s.serveAtOnce(c)
}

// readRequest returns the slot fenceCaller at the end of the phase.
func (s *fileServer) readRequest(c *conn) (r fileRequest, err error) {
	if r.slot, r.verb, err = c.readHeader(); err != nil || r.slot == fenceCaller {
		return r, err
	}
	if err := c.readFull(c.header[:]); err != nil {
		return r, err
	}
	r.offset = int64(binary.BigEndian.Uint64(c.header[:]))
	if r.offset < 0 || r.offset > s.file.Size-s.plan.AccessSize() {
		return r, fmt.Errorf("a request for offset %d of a file of %d bytes", r.offset, s.file.Size)
	}
	return r, nil
}

func (s *fileServer) sendInOrder(c *conn) error {
	socket, err := c.Conn.(syscall.Conn).SyscallConn()
	for err == nil {
		var r fileRequest
		if r, err = s.readRequest(c); err != nil || r.slot == fenceCaller {
			break
		}
		putHeader(c.header[:], r.slot, fileRead)
		err = s.file.Send(socket, c.header[:], r.offset, s.plan.AccessSize())
	}
	return err
}

// serveAtOnce starts a goroutine for each request. One more sends the replies as they come.
func (s *fileServer) serveAtOnce(c *conn) error {
	finished := make(chan *access, fileWindow(s.plan))
	var handlers, replier errgroup.Group
	handlers.SetLimit(cap(finished))
	replier.Go(func() error {
		err := c.closeOn(s.reply(c, finished))
		for range finished { // so that no handler waits for ever
		}
		return err
	})
	err := c.closeOn(s.receive(c, func(a *access) {
		handlers.Go(func() error {
			err := c.closeOn(s.perform(a))
			if err == nil {
				finished <- a
			}
			return err
		})
	}))
	diskErr := handlers.Wait()
	close(finished)
	return cmp.Or(diskErr, err, replier.Wait())
}

func (s *fileServer) receive(c *conn, handle func(*access)) (err error) {
	for {
		a := s.accesses.Get().(*access)
		if a.fileRequest, err = s.readRequest(c); err != nil || a.slot == fenceCaller {
			return err
		}
		if a.verb != fileRead {
			if err := c.readFull(a.bytes); err != nil {
				return err
			}
		}
		handle(a)
	}
}

func (s *fileServer) perform(a *access) (err error) {
	if a.verb == fileRead {
		_, err = s.file.ReadAt(a.bytes, a.offset)
	} else if _, err = s.file.WriteAt(a.bytes, a.offset); err == nil && s.plan.Level == plan.Durable {
		err = s.file.SyncData()
	}
	return err
}

// reply sends in one batch all that has finished.
func (s *fileServer) reply(c *conn, finished <-chan *access) error {
	var batch []*access
	header := make([]byte, headerSize)
	for first := range finished {
		if len(finished) == 0 && cap(finished) > 1 {
			runtime.Gosched() // lets the handlers that are ready join in
		}
		batch = append(batch[:0], first)
		for range len(finished) {
			batch = append(batch, <-finished)
		}
		for _, a := range batch {
			putHeader(header, a.slot, a.verb)
			err := c.out.write(header)
			if err == nil && a.verb == fileRead {
				err = c.out.write(a.bytes)
			}
			if err != nil {
				return err
			}
		}
		if err := c.out.flush(); err != nil {
			return err
		}
		for _, a := range batch {
			s.accesses.Put(a)
		}
	}
	return nil
}
