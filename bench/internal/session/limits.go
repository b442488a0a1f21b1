package session

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/dustin/go-humanize"
	"golang.org/x/sync/semaphore"

	"github.com/ringfab/ringfab/bench/internal/host"
	"github.com/ringfab/ringfab/bench/internal/parse"
	"github.com/ringfab/ringfab/bench/internal/plan"
)

// Limits bound what one process spends on all its runs together.
type Limits struct {
	Memory      int64 // bytes
	Descriptors int64
}

// HostLimits returns the most that this process can afford. It leaves room for
// the other side of a run on the same machine.
func HostLimits() Limits {
	const ownDescriptors = 16
	limits := host.CurrentLimits()
	return Limits{Memory: limits.Memory / 5 * 2, Descriptors: max(0, limits.Descriptors-ownDescriptors)}
}

// Admit reports a plan that is not valid, or that would not fit even alone.
func (l Limits) Admit(p plan.Plan) error {
	if err := p.Check(); err != nil {
		return err
	}
	alone := p
	alone.Beside = 0
	if p.Memory() > l.Memory && alone.Memory() <= l.Memory {
		return fmt.Errorf("--beside %q: the run needs %s of memory, over the limit of %s",
			parse.FormatSize(p.Beside), humanize.IBytes(uint64(p.Memory())), humanize.IBytes(uint64(l.Memory)))
	}
	if p.Memory() > l.Memory {
		why := fmt.Sprintf("with --conns %d and --window %d it needs %s of memory, over the limit of %s",
			p.Conns, p.Window, humanize.IBytes(uint64(p.Memory())), humanize.IBytes(uint64(l.Memory)))
		return &plan.SizeError{Size: parse.FormatSize(p.Size), Why: why}
	}
	if need := p.Memory() * int64(p.Domains); need > l.Memory {
		return fmt.Errorf(`--domains "%d" needs %s of memory, over the limit of %s`,
			p.Domains, humanize.IBytes(uint64(need)), humanize.IBytes(uint64(l.Memory)))
	}
	if p.Descriptors() > l.Descriptors {
		return fmt.Errorf(`--conns "%d" with --idle "%d" needs %d open files, over the limit of %d; raise ulimit -n`,
			p.Conns, p.Idle, p.Descriptors(), l.Descriptors)
	}
	if need := p.Descriptors() * int64(p.Domains); need > l.Descriptors {
		return fmt.Errorf(`--domains "%d" needs %d open files, over the limit of %d; raise ulimit -n`, p.Domains, need, l.Descriptors)
	}
	return nil
}

// budget shares a server's limits among its runs.
type budget struct {
	Limits
	memory, descriptors *semaphore.Weighted
}

func newBudget(l Limits) budget {
	return budget{l, semaphore.NewWeighted(l.Memory), semaphore.NewWeighted(l.Descriptors)}
}

// roomPatience is how long a run waits for room, since the last run of a sweep may still be closing.
const roomPatience = 5 * time.Second

// reserve takes one domain's share.
func (b budget) reserve(ctx context.Context, p plan.Plan) (release func(), err error) {
	if err := b.Admit(p); err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, roomPatience)
	defer cancel()
	if b.memory.Acquire(ctx, p.Memory()) != nil {
		return nil, errors.New("other runs hold the server's memory; try again later")
	}
	if b.descriptors.Acquire(ctx, p.Descriptors()) != nil {
		b.memory.Release(p.Memory())
		return nil, errors.New("other runs hold the server's open files; try again later")
	}
	return func() {
		b.memory.Release(p.Memory())
		b.descriptors.Release(p.Descriptors())
	}, nil
}
