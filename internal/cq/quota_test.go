package cq

import (
	"errors"
	"testing"

	"github.com/ringfab/ringfab/internal/progress"
	"github.com/ringfab/ringfab/op"
)

func read(c *CQ, n int) []op.Completion {
	out := make([]op.Completion, n)
	return out[:c.Read(out)]
}

// watch returns whether s has been raised since.
func watch(s *progress.Signal) func() bool {
	c := s.Watch(false)
	return func() bool {
		select {
		case <-c:
			return true
		default:
			return false
		}
	}
}

func wantFree(t *testing.T, q *Quota, want int) {
	t.Helper()
	if q.Free() != want || q.Admits() != (want > 0) {
		t.Fatalf("Free is %d and Admits %v, want %d free", q.Free(), q.Admits(), want)
	}
}

func TestDepthBoundsPendingPosts(t *testing.T) {
	q := &Quota{CQ: &CQ{Size: 8}, Depth: 2, Total: new(int)}
	q.Reserve()
	wantFree(t, q, 1)
	q.Reserve()
	wantFree(t, q, 0)
	q.Commit()
	wantFree(t, q, 1)
	q.Pending += 2 // blocking calls may overdraw
	wantFree(t, q, 0)
}

func TestSlotIsTakenUntilItsEntryIsRead(t *testing.T) {
	c := &CQ{Size: 2}
	a, b := &Quota{CQ: c, Depth: 8, Total: new(int)}, &Quota{CQ: c, Depth: 8, Total: new(int)}
	arrived, space := watch(&c.Arrival), watch(&c.Space)
	a.Reserve()
	b.ReserveAndCommit().ID = 1
	a.Commit().ID = 2
	wantFree(t, a, 0)
	wantFree(t, b, 0)
	if !arrived() || space() {
		t.Errorf("arrival raised: %v, space raised: %v", arrived(), space())
	}
	if got := read(c, 1); got[0].ID != 1 || !space() {
		t.Errorf("read %+v, space raised: %v", got, space())
	}
	wantFree(t, a, 1)
}

func TestReleaseFreesASlotWithNoEntry(t *testing.T) {
	q := &Quota{CQ: &CQ{Size: 1}, Depth: 1, Total: new(int)}
	q.Reserve()
	space := watch(&q.CQ.Space)
	q.Release()
	wantFree(t, q, 1)
	if q.CQ.Len() != 0 || !space() {
		t.Errorf("%d entries, space raised: %v", q.CQ.Len(), space())
	}
}

func TestRefuseSaysWhy(t *testing.T) {
	for _, c := range []struct {
		cq      *CQ
		want    error
		counted uint64
	}{
		{nil, op.ErrInvalid, 0},
		{&CQ{Size: 1, Closed: true}, op.ErrClosed, 0},
		{&CQ{Size: 1, reserved: 1}, op.ErrQueueFull, 1},
	} {
		stats := Stats{Totals: new(Totals)}
		q := Quota{CQ: c.cq, Depth: 1, Total: new(int)}
		if err := q.WhyNot(&stats); q.Admits() || !errors.Is(err, c.want) || stats.Counts.Of[QueueFull] != c.counted {
			t.Errorf("Admits is %v, with %v counted %d times; want %v", q.Admits(), err, stats.Counts.Of[QueueFull], c.want)
		}
	}
}
