package session

import (
	"cmp"
	"context"
	"crypto/tls"
	"fmt"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/ringfab/ringfab/bench/internal/plan"
	"github.com/ringfab/ringfab/bench/internal/result"
	"github.com/ringfab/ringfab/fabric"
)

const longestWarmUp = time.Second

// Run is one measurement against a server.
type Run struct {
	Address string
	Plan    plan.Plan
	Rails   []fabric.Rail // as many as the plan says
	TLS     *tls.Config   // with a ServerName, if the plan has TLS
	Label   string        // for the result

	// These, if set, are the CPUs of the first domain. Each further domain takes the next.
	ServerCPU, ClientCPU *int

	// One of these says how long to measure.
	Iters    int64
	Duration time.Duration

	// OnFallback, if set, is told why the domain does not use io_uring.
	OnFallback func(error)
	// OnNoLane, if set, is told why the writes of --beside had no connection of their own.
	OnNoLane func(error)
	// OnShortOfCPU, if set, is told which side could not spin all the time.
	OnShortOfCPU func(error)
	// OnProgress, if set, is called each second of the measurement.
	OnProgress func(ops int64, elapsed time.Duration)
}

// Measure connects, warms up and measures. If ctx ends on the way, it stops
// early and returns what it has as a partial result.
func (r Run) Measure(ctx context.Context) (*result.Result, error) {
	cs, err := r.connect(ctx)
	defer cs.close()
	if err != nil {
		return nil, err
	}
	warmUp := Run{Iters: r.Iters/10 + int64(len(cs)), Duration: longestWarmUp}
	if r.Iters == 0 {
		warmUp = Run{Duration: min(r.Duration/10+1, longestWarmUp)}
	}
	last, err := cs.runPhase(ctx, warmUp)
	if err == nil {
		err = cs.awaitRails(ctx)
	}
	if err == nil && ctx.Err() == nil {
		last, err = cs.runPhase(ctx, r)
	}
	if err = cmp.Or(err, last.railsErr); err != nil {
		return nil, fmt.Errorf("%v: %w", r.Plan, err)
	}
	summary := cs.summarize(r, last, ctx.Err() != nil)
	tell(r.OnNoLane, last.laneErr)
	if r.Plan.Spins() {
		tell(r.OnShortOfCPU, shortOfCPU(summary, last))
	}
	return summary, nil
}

func tell(listener func(error), why error) {
	if listener != nil && why != nil {
		listener(why)
	}
}

// clients are the client's domains.
type clients []*client

// connect takes the domains in turn, so as not to crowd the server's listen queue.
// The caller closes them, also after an error.
func (r Run) connect(ctx context.Context) (cs clients, err error) {
	for i := range r.Plan.Domains {
		domain, err := OpenDomain(r.Plan.Engine, r.Plan.Wait)
		if err != nil {
			return cs, err
		}
		if r.Plan.Engine == plan.AnyEngine {
			tell(r.OnFallback, domain.Info().Fallback)
		}
		c := &client{plan: r.Plan, rails: r.Rails, tls: r.TLS, index: i, cpu: cpuAfter(r.ClientCPU, i), domain: domain}
		cs = append(cs, c)
		if err := c.connect(ctx, r.Address, cpuAfter(r.ServerCPU, i)); err != nil {
			return cs, c.explain(causeOf(ctx, err))
		}
	}
	return cs, nil
}

func cpuAfter(first *int, n int) *int {
	if first == nil {
		return nil
	}
	return new(*first + n)
}

func (cs clients) close() {
	var closing sync.WaitGroup
	for _, c := range cs {
		closing.Go(c.close)
	}
	closing.Wait()
}

// each gives every domain a goroutine. The first failure ends the others.
func (cs clients) each(ctx context.Context, work func(context.Context, int) error) error {
	group, ctx := errgroup.WithContext(ctx)
	for i, c := range cs {
		group.Go(func() error {
			if err := work(ctx, i); err != nil {
				return c.explain(causeOf(ctx, err))
			}
			return nil
		})
	}
	return group.Wait()
}
