package netload

import (
	"context"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/ringfab/ringfab/bench/internal/meter"
	"github.com/ringfab/ringfab/bench/internal/plan"
)

// besideBulk runs the test while every window on the file is full, and then waits for the last access.
func (cl *Client) besideBulk(ctx context.Context, phase *meter.Phase) error {
	group, ctx := errgroup.WithContext(ctx)
	var over atomic.Bool
	group.Go(func() error {
		defer over.Store(true)
		return cl.driveMemory(ctx, phase)
	})
	group.Go(func() error {
		return cl.toFile.each(ctx, func(c *conn) error {
			claims := 0
			claim := func() bool {
				claims++
				return claims <= plan.BesideWindow || !over.Load() // even the shortest test has one window beside it
			}
			return cl.files[c.index].stream(claim, func() { phase.CountBeside(cl.plan.Beside) })
		})
	})
	return group.Wait()
}

// pause precedes each timed operation.
func (cl *Client) pause() {
	if cl.plan.Beside > 0 {
		time.Sleep(plan.BesidePause)
	}
}
