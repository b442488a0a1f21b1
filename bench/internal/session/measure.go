package session

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"time"

	"github.com/ringfab/ringfab/bench/internal/meter"
	"github.com/ringfab/ringfab/bench/internal/plan"
	"github.com/ringfab/ringfab/bench/internal/result"
	"github.com/ringfab/ringfab/fabric"
)

const longestWarmUp = time.Second

// Run is one measurement against a server.
type Run struct {
	Address   string
	Plan      plan.Plan
	ServerCPU *int
	ClientCPU *int
	Rails     []fabric.Rail // as many as the plan says
	TLS       *tls.Config   // with a ServerName, if the plan has TLS
	Label     string        // for the result

	// One of these says how long to measure.
	Iters    int64
	Duration time.Duration

	// OnFallback, if set, is told why the domain does not use io_uring.
	OnFallback func(error)
	// OnNoLane, if set, is told why the writes of --beside had no connection of their own.
	OnNoLane func(error)
	// OnProgress, if set, is called each second of the measurement.
	OnProgress func(ops int64, elapsed time.Duration)
}

// outcome is what one phase measured.
type outcome struct {
	phase          *meter.Phase
	began          time.Time
	elapsed        time.Duration
	client, server meter.Usage
}

// Measure connects, warms up and measures. If ctx ends on the way, it stops
// early and returns what it has as a partial result.
func (r Run) Measure(ctx context.Context) (*result.Result, error) {
	domain, err := OpenDomain(r.Plan.Engine, r.Plan.Wait)
	if err != nil {
		return nil, err
	}
	c := &client{plan: r.Plan, rails: r.Rails, tls: r.TLS, domain: domain}
	defer c.close()
	if why := domain.Info().Fallback; why != nil && r.OnFallback != nil && r.Plan.Engine == plan.AnyEngine {
		r.OnFallback(why)
	}
	if err := c.connect(ctx, r.Address, r.ServerCPU); err != nil {
		return nil, c.explain(causeOf(ctx, err))
	}
	warmUp := Run{Iters: r.Iters/10 + 1, Duration: longestWarmUp}
	if r.Iters == 0 {
		warmUp = Run{Duration: min(r.Duration/10+1, longestWarmUp)}
	}
	last, err := c.runPhase(ctx, warmUp)
	if err == nil {
		err = c.awaitRails(ctx)
	}
	if err == nil && ctx.Err() == nil {
		last, err = c.runPhase(ctx, r)
	}
	if err == nil {
		_, err = c.checkRails()
	}
	if err != nil {
		return nil, fmt.Errorf("%v: %w", r.Plan, c.explain(err))
	}
	if why := c.laneErr(); why != nil && r.OnNoLane != nil {
		r.OnNoLane(why)
	}
	return c.summarize(r, last, ctx.Err() != nil), nil
}

// explain prefers the server's reason for a failure to its symptom here.
func (c *client) explain(err error) error {
	if c.control == nil || errors.Is(err, errServer) {
		return err
	}
	const briefly = 200 * time.Millisecond // a reason is sent before the connections close
	ctx, cancel := context.WithTimeout(context.Background(), briefly)
	defer cancel()
	if _, reason := c.control.expect(ctx, kindFailure); errors.Is(reason, errServer) {
		return reason
	}
	return err
}

// runPhase runs until the first of the run's limits, or until interrupt ends.
func (c *client) runPhase(interrupt context.Context, r Run) (o outcome, err error) {
	ctx, abort := context.WithCancelCause(context.WithoutCancel(interrupt))
	o.phase = meter.NewPhase(meter.Unbounded)
	if r.Iters > 0 {
		o.phase.Quota = r.Iters
	}
	if c.plan.Cold {
		c.keepCold(o.phase)
	}
	watched := make(chan struct{})
	go func() {
		defer close(watched)
		abort(c.watch(ctx, interrupt, o.phase, r))
	}()
	defer func() {
		err = causeOf(ctx, err)
		abort(nil)
		<-watched
	}()

	if err := c.control.send(ctx, message{Kind: kindBegin}); err != nil {
		return o, err
	}
	if _, err := c.control.expect(ctx, kindReady); err != nil {
		return o, err
	}
	if r.Duration > 0 {
		defer time.AfterFunc(r.Duration, o.phase.Stop).Stop()
	}
	before := meter.CurrentUsage(c.domain.Stats().Syscalls)
	o.began = time.Now()
	start := o.phase.Now()
	if err := c.drive(ctx, o.phase); err != nil {
		return o, err
	}
	o.elapsed = o.phase.Now() - start
	o.client = meter.CurrentUsage(c.domain.Stats().Syscalls).Since(before)
	report, err := c.control.expect(ctx, kindReport)
	o.server = report.Usage
	return o, err
}

// watch reports progress until ctx ends, or returns why the phase must be given up.
func (c *client) watch(ctx, interrupt context.Context, phase *meter.Phase, r Run) error {
	// The first completion may wait for a whole window to cross a slow network.
	const slowestBytesPerSecond = 10e6
	bytesInFlight := float64(c.plan.Size) * float64(c.plan.InFlight())
	bytesInFlight += float64(c.plan.Beside) * float64(c.plan.Conns*plan.BesideWindow)
	stallSeconds := patience.Seconds() + bytesInFlight/slowestBytesPerSecond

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
			phase.Stop()
			interrupted, giveUp = nil, time.After(grace)
		case <-giveUp:
			return fmt.Errorf("%w, and the server did not confirm what was in flight", context.Cause(interrupt))
		case <-ticker.C:
			ops, now := phase.Done(), phase.Now()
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
