package rpc_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"runtime"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/ringfab/ringfab/mr"
	"github.com/ringfab/ringfab/op"
	"github.com/ringfab/ringfab/rpc"
)

func TestTheCallersEndReachesTheHandler(t *testing.T) {
	for name, tc := range map[string]struct {
		timed bool
		end   func(cancel func(), c client)
		want  error
	}{
		"a cancel":                     {false, func(cancel func(), _ client) { cancel() }, context.Canceled},
		"a cancel before the deadline": {true, func(cancel func(), _ client) { cancel() }, context.Canceled},
		"the client's Close":           {false, func(_ func(), c client) { c.Close() }, op.ErrClosed},
		"its domain's Close":           {false, func(_ func(), c client) { c.domain.Close() }, op.ErrOutcomeUnknown},
	} {
		t.Run(name, func(t *testing.T) {
			g := newGate(t)
			_, c := pair(t, rpc.ServerConfig{Handlers: g.handlers()})
			ctx, cancel := context.WithCancel(t.Context())
			defer cancel()
			if tc.timed {
				var stop func()
				ctx, stop = context.WithTimeout(ctx, time.Hour)
				defer stop()
			}
			result := c.start(ctx, "gate", nil)
			inner := <-g.entered
			ours, _ := ctx.Deadline()
			if theirs, timed := inner.Deadline(); timed != tc.timed || theirs.Before(ours) || theirs.Sub(ours) > patience || inner.Err() != nil {
				t.Errorf("the caller's deadline is %v, and the handler's %v", ours, theirs)
			}
			tc.end(cancel, c)
			wantFailure(t, <-result, tc.want, op.ErrOutcomeUnknown)
			until(t, "the handler's context ends", func() bool { return inner.Err() != nil })
			<-inner.Done()
		})
	}
}

func TestBothSidesSeeADeadlinePass(t *testing.T) {
	seen := make(chan error, 1000)
	_, c := pair(t, rpc.ServerConfig{Handlers: handlers{"wait": doing(func(ctx context.Context, _ *rpc.Request) error {
		<-ctx.Done()
		seen <- ctx.Err()
		return ctx.Err()
	})}})
	for timeout := time.Millisecond; len(seen) < 20; timeout += timeout / 8 { // some pass before their handler starts
		ctx, cancel := context.WithTimeout(t.Context(), timeout)
		wantFailure(t, c.try(ctx, "wait", nil), context.DeadlineExceeded)
		cancel()
	}
	for range 20 {
		if err := <-seen; !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("a handler saw %v", err)
		}
	}
}

// In an errgroup, a call's context ends with the error of another call.
func TestAContextsCauseIsNotTheCallsOutcome(t *testing.T) {
	g := newGate(t)
	_, c := pair(t, rpc.ServerConfig{Handlers: g.handlers()})
	ctx, cancel := context.WithCancelCause(t.Context())
	result := c.start(ctx, "gate", nil)
	<-g.entered
	cancel(c.try(ctx, "missing", nil))
	err := <-result
	if wantFailure(t, err, context.Canceled, op.ErrOutcomeUnknown); !strings.Contains(err.Error(), "missing") {
		t.Errorf("the cause is not told: %v", err)
	}
}

func TestAbandonedCallsLeaveNothing(t *testing.T) {
	replies := pattern(1, 3<<20)
	s, c := pair(t, rpc.ServerConfig{MaxCallsPerClient: 8, Handlers: handlers{"echo": echo, "get": func(ctx context.Context, r *rpc.Request) ([]byte, error) {
		var size int
		if _, err := fmt.Sscan(string(r.Body[:8]), &size); err != nil || size == 1 {
			return nil, errors.New("failed")
		}
		return replies[:size], r.Loan(0).Push(ctx, replies[:100])
	}}})
	c.mustEcho(t)
	before := runtime.NumGoroutine()
	var callers sync.WaitGroup
	for i, size := range []int{0, 1, 100, 100, 20 << 10, 20 << 10, 300 << 10, 300 << 10, len(replies), len(replies)} {
		callers.Go(func() {
			request, room := fmt.Appendf(nil, "%-*d", 8+i%3*20<<10, size), make([]byte, i%2*size)
			timeout := time.Millisecond
			for abandoned := 0; abandoned < 30; {
				ctx, cancel := context.WithCancel(t.Context())
				time.AfterFunc(rand.N(timeout), cancel)
				_, err := c.Call(ctx, "get", request, room, rpc.Lend(make([]byte, 100), mr.RemoteWrite))
				if _, own := errors.AsType[*rpc.Error](err); err == nil || own {
					timeout = timeout/2 + 1
					continue
				}
				if wantFailure(t, err, context.Canceled); errors.Is(err, op.ErrOutcomeUnknown) {
					abandoned++
				}
				timeout += timeout/4 + 1
			}
		})
	}
	callers.Wait()
	until(t, "all is cleared away", func() bool {
		ours, theirs := c.domain.Stats(), s.Stats()
		return ours.HeldMessages+ours.RecvsPosted+ours.Regions+theirs.Calls+theirs.Bytes == 0 && runtime.NumGoroutine() <= before
	})
	if c.mustEcho(t); c.domain.Stats().Dialed != 1 {
		t.Error("the connection has not survived")
	}
}

func TestCallsAbandonedAtAStuckServerAreBounded(t *testing.T) {
	const window = 4
	g := newGate(t)
	s, c := pair(t, rpc.ServerConfig{MaxCallsPerClient: window, Handlers: g.handlers()})
	for range window {
		ctx, cancel := context.WithCancel(t.Context())
		result := c.start(ctx, "gate", nil)
		<-g.entered
		cancel()
		wantFailure(t, <-result, op.ErrOutcomeUnknown)
	}
	for range 200 {
		ctx, cancel := context.WithTimeout(t.Context(), 50*time.Microsecond)
		wantFailure(t, c.try(ctx, "gate", nil), context.DeadlineExceeded, op.ErrNotSent)
		cancel()
	}
	until(t, "the cancels have left", func() bool { return c.domain.Stats().Sends >= 2*window })
	if calls, sends := s.Stats().Calls, c.domain.Stats().Sends; calls != window || sends != 2*window {
		t.Errorf("the server has %d calls, after %d messages", calls, sends)
	}
	waiting := c.start(t.Context(), "echo", nil)
	g.open()
	check(t, <-waiting)
}

// A server that was stalled counts a call's time from when it reads it.
func TestADeadlineThatHasPassedReachesAServerThatLags(t *testing.T) {
	g := newGate(t)
	s := serve(t, rpc.ServerConfig{Handlers: g.handlers()})
	lagging := func(next rpc.Caller) rpc.Caller {
		return func(ctx context.Context, call rpc.Call) ([]byte, error) { return next(expiring{ctx}, call) }
	}
	c := dial(t, s.addr, rpc.ClientConfig{Middleware: []func(rpc.Caller) rpc.Caller{lagging}})
	ctx, expire := context.WithCancel(t.Context())
	result := c.start(ctx, "gate", nil)
	inner := <-g.entered
	expire()
	wantFailure(t, <-result, context.DeadlineExceeded)
	if until(t, "the handler's context ends", func() bool { return inner.Err() != nil }); !errors.Is(inner.Err(), context.DeadlineExceeded) {
		t.Errorf("the handler sees %v", inner.Err())
	}
}

// expiring claims to have an hour left, until it is cancelled.
type expiring struct{ context.Context }

func (expiring) Deadline() (time.Time, bool) { return time.Now().Add(time.Hour), true }

func (c expiring) Err() error {
	if c.Context.Err() != nil {
		return context.DeadlineExceeded
	}
	return nil
}
