package session

import (
	"context"
	"errors"
	"fmt"

	"golang.org/x/sync/semaphore"

	"github.com/ringfab/ringfab/bench/internal/disk"
	"github.com/ringfab/ringfab/bench/internal/meter"
	"github.com/ringfab/ringfab/bench/internal/plan"
	"github.com/ringfab/ringfab/mr"
)

// sharedFile lends the server's file to one run at a time. Two would share the
// disk, and spoil each other's cache and contents.
type sharedFile struct {
	path string
	turn *semaphore.Weighted
}

// borrow returns no file for a plan without one.
func (s sharedFile) borrow(ctx context.Context, p plan.Plan) (_ *disk.File, giveBack func(), err error) {
	if !p.File {
		return nil, func() {}, nil
	}
	if s.path == "" {
		return nil, nil, errors.New("this server has no file; start it with ringbench serve --file PATH")
	}
	ctx, cancel := context.WithTimeout(ctx, roomPatience)
	defer cancel()
	if s.turn.Acquire(ctx, 1) != nil {
		return nil, nil, errors.New("another run holds the server's file; try again later")
	}
	file, err := disk.Open(s.path, p)
	if err != nil {
		s.turn.Release(1)
		return nil, nil, fmt.Errorf("the server's --file: %w", err)
	}
	return file, func() {
		_ = file.Close() // its contents are of no use
		s.turn.Release(1)
	}, nil
}

// offerFile returns the region of the run's file. The net baseline needs only its length.
func (r *served) offerFile() (mr.Remote, error) {
	if r.file == nil {
		return mr.Remote{}, nil
	}
	if r.plan.Engine == plan.Net {
		return mr.Remote{Len: uint64(r.file.Size)}, nil
	}
	access := mr.RemoteRead
	if r.plan.WritesFile() {
		access |= mr.RemoteWrite
	}
	region, err := r.domain.RegisterFile(mr.FileRange{File: r.file.File, Len: r.file.Size}, access, mr.Options{})
	if err != nil {
		return mr.Remote{}, err
	}
	return region.Remote(), nil
}

func (c *client) fileSize() int64 { return int64(c.welcome.File.Len) }

func (c *client) checkFileOffer() error {
	if c.plan.File && c.fileSize() < c.plan.AccessSize() {
		return fmt.Errorf("the server offers a file of %d bytes, want %d or more", c.welcome.File.Len, c.plan.AccessSize())
	}
	return nil
}

// keepCold ends the phase before it reads again what it has brought into the page cache.
func (c *client) keepCold(phase *meter.Phase) {
	blocks := c.fileSize() / c.plan.AccessSize()
	if c.plan.OnFile() {
		phase.Quota = min(phase.Quota, blocks)
	} else {
		phase.BesideQuota = (blocks - int64(c.plan.Conns*plan.BesideWindow)) * c.plan.Beside
	}
}
