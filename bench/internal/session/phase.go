package session

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"sync"
	"time"

	"github.com/ringfab/ringfab/bench/internal/host"
	"github.com/ringfab/ringfab/bench/internal/meter"
	"github.com/ringfab/ringfab/bench/internal/plan"
	"github.com/ringfab/ringfab/fabric"
)

// outcome is what one phase measured, on one domain or on all.
type outcome struct {
	phase          *meter.Phase
	began, ended   time.Time
	client, server meter.Usage

	rtts              []time.Duration // of the client's connections
	retransmits       int64
	serverRetransmits *int64

	laneErr, railsErr error
}

func (o *outcome) elapsed() time.Duration { return o.ended.Sub(o.began) }

func (o *outcome) merge(other outcome) {
	o.phase.Merge(other.phase)
	if other.began.Before(o.began) {
		o.began = other.began
	}
	if other.ended.After(o.ended) {
		o.ended = other.ended
	}
	o.client, o.server = o.client.With(other.client), o.server.With(other.server)
	o.rtts, o.retransmits = append(o.rtts, other.rtts...), o.retransmits+other.retransmits
	if o.serverRetransmits != nil && other.serverRetransmits != nil {
		*o.serverRetransmits += *other.serverRetransmits
	}
	o.laneErr, o.railsErr = cmp.Or(o.laneErr, other.laneErr), cmp.Or(o.railsErr, other.railsErr)
}

// runPhase runs all domains at once, until the first of the run's limits or until interrupt ends.
func (cs clients) runPhase(interrupt context.Context, r Run) (outcome, error) {
	phases := cs.newPhases(r.Iters)
	ctx, abort := context.WithCancelCause(context.WithoutCancel(interrupt))
	var watcher, ready sync.WaitGroup
	watcher.Go(func() { abort(cs.watch(ctx, interrupt, phases, r)) })
	defer watcher.Wait()
	defer abort(nil)

	outcomes := make([]outcome, len(cs))
	ready.Add(len(cs))
	err := cs.each(ctx, func(ctx context.Context, i int) (err error) {
		arrive := sync.OnceFunc(ready.Done)
		defer arrive() // a failure must not hold the others up
		outcomes[i], err = cs[i].runPhase(ctx, phases[i], r.Duration, func() { arrive(); ready.Wait() })
		return err
	})
	if err != nil {
		return outcome{}, err
	}
	for _, other := range outcomes[1:] {
		outcomes[0].merge(other)
	}
	return outcomes[0], nil
}

// newPhases shares the operations out. With one count for all, the domains would contend for it.
func (cs clients) newPhases(iters int64) (phases []*meter.Phase) {
	for i, c := range cs {
		phase := meter.NewPhase(meter.Unbounded)
		if iters > 0 {
			phase.Quota = iters / int64(len(cs))
			if int64(i) < iters%int64(len(cs)) {
				phase.Quota++
			}
		}
		if c.plan.Cold {
			c.keepCold(phase)
		}
		phases = append(phases, phase)
	}
	return phases
}

// runPhase is one domain's part. It starts when awaitOthers returns.
func (c *client) runPhase(ctx context.Context, phase *meter.Phase, duration time.Duration, awaitOthers func()) (o outcome, err error) {
	if c.cpu != nil {
		unpin, err := host.PinGoroutine(*c.cpu)
		if err != nil {
			return o, err
		}
		defer unpin()
	}
	tcp := c.tcp.start()
	if err := c.control.send(ctx, message{Kind: kindBegin}); err != nil {
		return o, err
	}
	if _, err := c.control.expect(ctx, kindReady); err != nil {
		return o, err
	}
	timer := time.AfterFunc(math.MaxInt64, phase.Stop) // made early, since that allocates
	defer timer.Stop()
	spent := startMeter(c.domain, c.plan, c.index)
	if awaitOthers(); duration > 0 {
		timer.Reset(duration)
	}

	o.phase, o.began = phase, time.Now()
	if err := c.drive(ctx, phase); err != nil {
		return o, err
	}
	o.ended, o.client = time.Now(), spent()

	// The connections are read now, since the server may not keep them until the slowest domain is done.
	o.rtts, o.retransmits = tcp()
	report, err := c.control.expect(ctx, kindReport)
	o.server, o.serverRetransmits, o.laneErr = report.Usage, report.Retransmits, c.laneErr()
	_, o.railsErr = c.checkRails()
	return o, err
}

// startMeter leaves the run queue to the first domain. The figure is the process's, and reading it
// would count among the allocations of the others.
func startMeter(domain *fabric.Domain, p plan.Plan, index int) (spent func() meter.Usage) {
	return meter.Start(func() uint64 { return domain.Stats().Syscalls }, p.Spins() && index == 0)
}

// watch reports progress until ctx ends, or returns why the phase must be given up.
func (cs clients) watch(ctx, interrupt context.Context, phases []*meter.Phase, r Run) error {
	// The first completion may wait for a whole window to cross a slow network.
	const slowestBytesPerSecond = 10e6
	p := cs[0].plan
	bytesInFlight := float64(p.Size) * float64(p.InFlight())
	bytesInFlight += float64(p.Beside) * float64(p.Conns*plan.BesideWindow)
	stallSeconds := patience.Seconds() + bytesInFlight*float64(len(cs))/slowestBytesPerSecond

	ticker := time.NewTicker(time.Second)
	defer ticker.Stop()
	var giveUp <-chan time.Time
	var seenOps int64
	var seenAt time.Duration
	for interrupted := interrupt.Done(); ; {
		select {
		case <-ctx.Done():
			return nil
		case <-interrupted:
			for _, phase := range phases {
				phase.Stop()
			}
			interrupted, giveUp = nil, time.After(grace)
		case <-giveUp:
			return fmt.Errorf("%w, and the server did not confirm what was in flight", context.Cause(interrupt))
		case <-ticker.C:
			ops, now := int64(0), phases[0].Now()
			for _, phase := range phases {
				ops += phase.Done()
			}
			if ops != seenOps {
				seenOps, seenAt = ops, now
			} else if stalled := now - seenAt; stalled.Seconds() > stallSeconds {
				return fmt.Errorf("nothing has completed for %v", stalled.Round(time.Second))
			}
			if r.OnProgress != nil {
				r.OnProgress(ops, now)
			}
		}
	}
}
