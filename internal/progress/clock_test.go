package progress_test

import (
	"testing"

	"github.com/ringfab/ringfab/internal/progress"
	"github.com/ringfab/ringfab/internal/testlink"
)

func TestTimerMakesOnlyItsLastCall(t *testing.T) {
	var clock testlink.Clock
	var timer progress.Timer
	calls := 0
	timer.Set(&clock, 1, func() { t.Error("a call that was replaced came") })
	timer.Set(&clock, 10, func() { calls++ })
	if clock.Advance(9); calls != 0 || !timer.Running() {
		t.Fatalf("before it is due: %d calls, running is %v", calls, timer.Running())
	}
	if clock.Advance(100); calls != 1 || timer.Running() {
		t.Errorf("afterwards: %d calls, running is %v", calls, timer.Running())
	}
}

func TestTimerStops(t *testing.T) {
	var clock testlink.Clock
	var timer progress.Timer
	timer.Stop()
	timer.Set(&clock, 1, func() { t.Error("a call that was taken back came") })
	if timer.Stop(); timer.Running() {
		t.Error("a stopped timer is running")
	}
	clock.Advance(100)
}

func TestTimerCanBeSetFromItsOwnCall(t *testing.T) {
	var clock testlink.Clock
	var timer progress.Timer
	timer.Set(&clock, 1, func() {
		if timer.Running() {
			t.Error("the timer is running during its call")
		}
		timer.Set(&clock, 1, func() { t.Error("Stop missed the second call") })
	})
	if clock.Advance(1); !timer.Running() {
		t.Error("the second call was forgotten")
	}
	timer.Stop()
	clock.Advance(100)
}
