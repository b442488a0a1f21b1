package progress

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

// countingContext counts who asks for its channel.
type countingContext struct {
	context.Context
	asked *atomic.Int32
}

func (c countingContext) Done() <-chan struct{} { c.asked.Add(1); return c.Context.Done() }

func TestAWaiterInABatchDozes(t *testing.T) {
	now := time.Now()
	for name, tc := range map[string]struct {
		timeout time.Duration
		woken   int
		end     string
		watches bool
		latest  time.Duration
	}{
		"done in time":    {time.Hour, 1, "raise", false, 0},
		"cancelled":       {time.Hour, 1, "cancel", true, 2 * sweepInterval},
		"a far deadline":  {time.Second, 1, "deadline", true, time.Second},
		"a near deadline": {sweepInterval / 2, 1, "deadline", true, sweepInterval / 2},
		"alone":           {time.Hour, 0, "cancel", true, 0},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				time.Sleep(time.Until(now)) // to pass the epoch
				d, _ := startManual(t, -1)
				inner, cancel := context.WithTimeout(t.Context(), tc.timeout)
				defer cancel()
				var f flag
				var asked atomic.Int32
				began, result := time.Now(), make(chan error)
				go func() {
					ctx, _ := NewCallContext(countingContext{inner, &asked})
					d.Lock()
					defer d.Unlock()
					d.woken += tc.woken // as if others were about to run
					err := d.Await(ctx, &f.Signal, true, func() bool { return f.set })
					d.woken -= tc.woken
					result <- err
				}()
				switch synctest.Wait(); tc.end {
				case "raise":
					d.Lock()
					f.raise()
					d.Unlock()
				case "cancel":
					cancel()
				}
				err := <-result
				if took := time.Since(began); took > tc.latest || (asked.Load() > 0) != tc.watches || (tc.end != "raise" && !errors.Is(err, inner.Err())) {
					t.Errorf("it gave %v after %v, and asked for the channel %d times", err, took, asked.Load())
				}
			})
		})
	}
}
