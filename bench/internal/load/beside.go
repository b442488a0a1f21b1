package load

import (
	"context"
	"errors"
	"fmt"

	"golang.org/x/sync/errgroup"

	"github.com/ringfab/ringfab/bench/internal/meter"
	"github.com/ringfab/ringfab/bench/internal/plan"
	"github.com/ringfab/ringfab/fabric"
	"github.com/ringfab/ringfab/mr"
	"github.com/ringfab/ringfab/op"
	"github.com/ringfab/ringfab/rma"
)

// bulk is the stream that the client keeps up beside a latency test: writes to memory,
// reads of the file or durable writes to it. They carry no CQ data, so the server's loop never sees them.
type bulk struct {
	offered mr.Remote // by the server
	write   rma.Write
	read    rma.Read
	remotes [1]mr.Remote // of both

	phase    *meter.Phase
	flowing  bool // a completed transfer is followed by another
	inFlight int
}

func (s *Side) allocateBulk(domain *fabric.Domain) error {
	var access mr.Access
	if s.role == Server {
		access = mr.RemoteWrite
	}
	buffer, remote, err := s.register(domain, int(s.plan.Beside), access, s.plan.Pin)
	b := &s.bulk
	b.offered = remote
	b.read = rma.Read{Bufs: [][]byte{buffer}, Remotes: b.remotes[:], Unordered: true}
	// At Delivered the window is what is on its way, however much the sockets buffer.
	b.write = rma.Write{Bufs: [][]byte{buffer}, Remotes: b.remotes[:], Level: op.Delivered, Unordered: true}
	if s.plan.WritesFile() {
		b.write.Level = op.Durable
	}
	return err
}

// BulkTarget returns the server's memory for the writes of --beside, if the plan has any.
func (s *Side) BulkTarget() mr.Remote { return s.bulk.offered }

// AimBulk gives the client the server's [Side.BulkTarget].
func (s *Side) AimBulk(target mr.Remote) error {
	if target.Len != uint64(s.plan.Beside) {
		return fmt.Errorf("the server offers %d bytes for --beside, want %d; its ringbench may be too old", target.Len, s.plan.Beside)
	}
	s.bulk.remotes[0] = target
	return nil
}

// besideBulk runs the test while every link's window of bulk is full, and then waits for the last of them.
func (s *Side) besideBulk(ctx context.Context, phase *meter.Phase) (err error) {
	s.bulk.flowing, s.bulk.phase = true, phase
	for i := range len(s.links) * plan.BesideWindow {
		s.bulk.inFlight++
		if err := s.post(newTicket(bulkTransfer, i%len(s.links), 0)); err != nil {
			return err
		}
	}
	if s.plan.Test.Verb == plan.Call {
		err = s.callWhileStepping(ctx, phase)
	} else {
		err = s.exchange(ctx, phase)
	}
	for s.bulk.flowing = false; s.bulk.inFlight > 0 && err == nil; {
		err = s.step(ctx)
	}
	return err
}

func (s *Side) postBulk(l *link, t ticket) error {
	if s.plan.File {
		s.bulk.remotes[0] = s.file.at(s.file.walk.Next())
	}
	if s.plan.File && !s.plan.WritesFile() {
		s.bulk.read.ID = uint64(t)
		return l.PostReadMsg(s.bulk.read)
	}
	s.bulk.write.ID = uint64(t)
	return l.PostWriteMsg(s.bulk.write)
}

func (s *Side) onBulk(t ticket) error {
	s.bulk.phase.CountBeside(s.plan.Beside)
	if s.bulk.flowing {
		return s.post(t)
	}
	s.bulk.inFlight--
	return nil
}

// pause keeps the bulk flowing between two timed operations.
func (s *Side) pause(ctx context.Context, phase *meter.Phase) (err error) {
	if !s.spins {
		pausing, cancel := context.WithTimeout(ctx, plan.BesidePause)
		defer cancel()
		return s.stepUntil(pausing)
	}
	for end := phase.Now() + plan.BesidePause; err == nil && phase.Now() < end; {
		err = s.step(ctx)
	}
	return err
}

// callWhileStepping keeps the bulk flowing while the callers, who read no completions, are at work.
func (s *Side) callWhileStepping(ctx context.Context, phase *meter.Phase) error {
	group, ctx := errgroup.WithContext(ctx)
	calling, done := context.WithCancel(ctx)
	defer done()
	group.Go(func() error {
		defer done()
		return s.call(ctx, phase)
	})
	group.Go(func() error { return s.stepUntil(calling) })
	return group.Wait()
}

// stepUntil steps until ctx ends, which is no failure.
func (s *Side) stepUntil(ctx context.Context) (err error) {
	for err == nil {
		err = s.step(ctx)
	}
	if errors.Is(err, ctx.Err()) || errors.Is(err, context.Cause(ctx)) {
		return nil
	}
	return err
}
