package cq

import (
	"testing"

	"github.com/ringfab/ringfab/op"
)

func TestCounterRaisesOnlyThresholdsThatAreReached(t *testing.T) {
	var (
		c     Counter
		stats = Stats{Totals: new(Totals)}
	)
	stats.Bind(op.Send, &c)
	counts := []uint64{3, 1, 4, 2, 2}
	var raised []func() bool
	for _, count := range counts {
		raised = append(raised, watch(&c.Watch(count).Reached))
	}
	for _, finish := range []func(){
		func() { stats.Record(op.Recv, 1, nil) }, // not the kind that is bound
		func() { stats.Succeed(op.Send, 1) },
		func() { stats.Record(op.Send, 1, op.ErrReset) },
		func() { stats.Record(op.Send, 1, nil) },
	} {
		finish()
		for i, count := range counts {
			if raised[i]() != (count <= c.Finished()) {
				t.Errorf("at %d, threshold %d raised: %v", c.Finished(), count, raised[i]())
			}
		}
	}
	if c.Succeeded != 2 || c.Failed != 1 {
		t.Errorf("%d succeeded and %d failed, want 2 and 1", c.Succeeded, c.Failed)
	}
}

func TestForgottenThresholdLeavesNothingBehind(t *testing.T) {
	var c Counter
	c.Forget(c.Watch(1))
	raised := watch(&c.Watch(2).Reached) // on the same record
	if c.count(true); raised() {
		t.Error("raised at the forgotten count")
	}
	if c.count(true); !raised() {
		t.Error("not raised at its own count")
	}
}
