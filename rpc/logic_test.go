package rpc

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"
)

func TestBackoffGrowsUntilAConnectionIsProven(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var r redial
		for i, want := 0, firstBackoff; i < 12; i, want = i+1, min(2*want, longestBackoff) {
			if r.dialed(errors.New("refused")); i%2 == 1 {
				r.lose(errDraining, false)
			}
			if pause := time.Until(r.notBefore); pause < want/2 || pause > want {
				t.Errorf("pause %d is %v, want up to %v", i, pause, want)
			}
		}
		r.dialed(nil)
		if r.lose(errDraining, true); time.Until(r.notBefore) > 0 || r.backoff != 0 {
			t.Errorf("a connection that has worked leaves %+v", r)
		}
	})
}

// A handler's context behaves the same, whenever it is first looked at.
func TestCallContext(t *testing.T) {
	for name, tc := range map[string]struct {
		end  func(c *callContext, lose func())
		want error
	}{
		"its deadline":   {func(*callContext, func()) { time.Sleep(time.Second) }, context.DeadlineExceeded},
		"the caller's":   {func(c *callContext, _ func()) { _ = c.end(context.DeadlineExceeded) }, context.DeadlineExceeded},
		"a cancel":       {func(c *callContext, _ func()) { _ = c.end(context.Canceled) }, context.Canceled},
		"its connection": {func(_ *callContext, lose func()) { lose() }, context.Canceled},
	} {
		for _, watched := range []bool{false, true} {
			synctest.Test(t, func(t *testing.T) {
				conn, lose := context.WithCancel(context.Background())
				defer lose()
				c := &callContext{conn: conn, deadline: time.Now().Add(time.Second)}
				seen := context.Context(c)
				if watched {
					child, cancel := context.WithCancel(c)
					defer cancel()
					seen = child
				}
				if seen.Err() != nil || context.Cause(seen) != nil || (c.watched != nil) != watched {
					t.Errorf("%s: it has ended early, or is watched for nothing", name)
				}
				tc.end(c, lose)
				synctest.Wait()
				for range 2 {
					if !errors.Is(seen.Err(), tc.want) || !errors.Is(context.Cause(seen), tc.want) {
						t.Errorf("%s, watched %t: got %v, %v", name, watched, seen.Err(), context.Cause(seen))
					}
					_ = c.end(context.Canceled) // as when the handler returns
				}
				<-seen.Done()
			})
		}
	}
}

func TestAnOverdraftHoldsUpOnlyItsOwnClient(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, total := t.Context(), &quota{limit: 50}
		b, other := &newBudget(total, 20).replies, newBudget(total, 20)
		if !b.add(20) || b.await(ctx) != nil || !b.add(40) || b.add(1) || total.used.Load() != 20 {
			t.Fatal("a client may overdraw up to the total, which counts only its limit")
		}
		if other.requests.take(ctx, 20) != nil || other.replies.await(ctx) != nil || !other.replies.add(10) {
			t.Fatal("another client has been held up")
		}
		if !errors.Is(other.replies.await(ctx), ErrOverloaded) || !errors.Is(other.buffers.take(ctx, 1), ErrOverloaded) {
			t.Fatal("a full server has let a client have more")
		}
		passed := make(chan error, 1)
		go func() { passed <- b.await(ctx) }()
		for _, n := range []int64{49, 1} {
			if synctest.Wait(); len(passed) > 0 {
				t.Fatalf("a call has passed beside %d bytes", b.bytes.Load())
			}
			b.remove(n)
		}
		if err := <-passed; err != nil || total.used.Load() != 40 {
			t.Errorf("got %v, with %d bytes used", err, total.used.Load())
		}
	})
}
