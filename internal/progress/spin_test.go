package progress

import (
	"testing"
	"time"
)

const emptyPass = 2 * time.Microsecond

// timeline plays waits to a policy, on a clock of its own.
type timeline struct {
	spinPolicy
	now time.Duration
}

// wait has work come after a delay, and returns how long the policy spun for it.
func (l *timeline) wait(delay time.Duration) (spun time.Duration) {
	for spun < delay && l.spinOn(l.now+spun-emptyPass, l.now+spun) {
		spun += emptyPass
	}
	l.now += delay
	l.found(l.now)
	return spun
}

// share returns the part of n waits that was spent spinning.
func (l *timeline) share(n int, delay func(i int) time.Duration) float64 {
	var spun, waited time.Duration
	for i := range n {
		spun, waited = spun+l.wait(delay(i)), waited+delay(i)
	}
	return float64(spun) / float64(waited)
}

func always(delay time.Duration) func(int) time.Duration {
	return func(int) time.Duration { return delay }
}

func TestSpinningFollowsWhatPays(t *testing.T) {
	const quick, slow = 20 * time.Microsecond, 400 * time.Microsecond
	oneSlowIn := func(n int) func(int) time.Duration {
		return func(i int) time.Duration {
			if i%n == n-1 {
				return slow
			}
			return quick
		}
	}
	for _, tc := range []struct {
		name        string
		fixed       time.Duration
		delay       func(int) time.Duration
		least, most float64
	}{
		{"quick answers", 0, always(quick), 1, 1},
		{"quick answers with a hiccup now and then", 0, oneSlowIn(20), 0.6, 1},
		{"every other answer is slow", 0, oneSlowIn(2), 0, 0.01},
		{"slow answers", 0, always(slow), 0, 0.01},
		{"sparse work", 0, always(2 * sparseFrom), 0, 0.0001},
		{"a set time is honoured", slow / 2, always(slow), 0.5, 0.5},
		{"also when work is sparse", time.Second, always(2 * sparseFrom), 1, 1},
		{"a negative one never spins", -1, always(quick), 0, 0},
	} {
		t.Run(tc.name, func(t *testing.T) {
			l := timeline{spinPolicy: spinPolicy{fixed: tc.fixed}}
			if share := l.share(5000, tc.delay); share < tc.least || share > tc.most {
				t.Errorf("it spun for %.4f of the time, want %v to %v", share, tc.least, tc.most)
			}
		})
	}
}

func TestSpinningResumesOnceItWouldPay(t *testing.T) {
	var l timeline
	l.share(10_000, always(4*longestSpin))
	l.share(longestRest, always(longestSpin/4))
	if share := l.share(100, always(longestSpin/4)); share < 1 {
		t.Errorf("after its longest rest it spins for %.2f of the time", share)
	}
}

func TestSpinningStopsWhenOthersKeepTakingTheCore(t *testing.T) {
	const waits, quick, slice = 100_000, 20 * time.Microsecond, 3 * time.Millisecond
	for every, wantSpinning := range map[time.Duration]bool{slice: false, 2 * preemptionGap: true} {
		var l timeline
		var spun time.Duration
		for i := range waits {
			if spun += l.wait(quick); i%int(every/quick) == 0 {
				l.spinOn(l.now, l.now+slice)
				l.now += slice
				l.found(l.now)
			}
		}
		if share := float64(spun) / float64(waits*quick); share < 0.9 && wantSpinning || share > 0.1 && !wantSpinning {
			t.Errorf("preempted every %v, it spun for %.2f of the time", every, share)
		}
	}
}
