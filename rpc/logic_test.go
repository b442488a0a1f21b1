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
	errLost := errors.New("lost")
	for name, tc := range map[string]struct {
		end        func(c *callContext, lose func(error))
		err, cause error
	}{
		"deadline":   {func(*callContext, func(error)) { time.Sleep(time.Second) }, context.DeadlineExceeded, context.DeadlineExceeded},
		"cancel":     {func(c *callContext, _ func(error)) { c.cancel(errAbandoned) }, context.Canceled, errAbandoned},
		"connection": {func(_ *callContext, lose func(error)) { lose(errLost) }, context.Canceled, errLost},
	} {
		for _, watched := range []bool{false, true} {
			synctest.Test(t, func(t *testing.T) {
				conn, lose := context.WithCancelCause(context.Background())
				defer lose(nil)
				c := &callContext{conn: conn, deadline: time.Now().Add(time.Second)}
				seen := context.Context(c)
				if watched {
					child, cancel := context.WithCancel(c)
					defer cancel()
					seen = child
				}
				if seen.Err() != nil || context.Cause(seen) != nil || seen.Value("key") != nil || (c.full != nil) != watched {
					t.Errorf("%s: it has ended early, or has grown for nothing", name)
				}
				tc.end(c, lose)
				synctest.Wait()
				for range 2 {
					if !errors.Is(seen.Err(), tc.err) || !errors.Is(context.Cause(seen), tc.cause) {
						t.Errorf("%s, watched %t: got %v, %v", name, watched, seen.Err(), context.Cause(seen))
					}
					c.cancel(context.Canceled) // as when the handler returns
				}
				<-seen.Done()
			})
		}
	}
}

func TestAnOverdraftHoldsCallsUntilHalfIsLeft(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		total := &quota{limit: 100}
		b, other := newBudget(total, 20), newBudget(total, 20)
		if !b.takeReply(20) || b.awaitReplies(t.Context()) != nil || !b.takeReply(30) || b.takeReply(1) || !other.takeReply(20) {
			t.Fatal("a client gets its own limit, and then what is left of half of the total")
		}
		passed := make(chan error, 1)
		go func() { passed <- b.awaitReplies(t.Context()) }()
		for _, n := range []int64{39, 1} {
			if synctest.Wait(); len(passed) > 0 {
				t.Fatalf("a call has passed beside %d bytes", b.replies)
			}
			b.giveReply(n)
		}
		if err := <-passed; err != nil || total.used.Load() != 30 {
			t.Errorf("got %v, with %d bytes used", err, total.used.Load())
		}
	})
}
