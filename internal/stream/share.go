package stream

import (
	"cmp"
	"time"
)

// This file shares bytes out among rails. The next stripe goes where it would arrive first.

const (
	// A stripe takes its rail about stripeTime. So that bytes are shared out late, a rail has only
	// unsentTime of them waiting, which is still enough to outlast a pause of the program's.
	stripeTime                 = time.Millisecond
	shortStripe, longestStripe = 16 << 10, 1 << 20
	unsentTime, leastUnsent    = 16 * time.Millisecond, 64 << 10

	// A rail's rate is taken from busyPeriod of backlog, and its load from loadPeriod of any kind.
	busyPeriod, loadPeriod  = 2 * time.Millisecond, 16 * time.Millisecond
	leastRate, greatestRate = 64 << 10, 64 << 30
	// For this long it counts as all that the rail can do.
	limitLasts = time.Second

	// A transfer that the sockets take whole would go unmeasured, so a timer looks too.
	lookInterval, looksAfterWrite = time.Millisecond, 16
)

// share is what a rail can carry.
type share struct {
	gauge
	rate, load  float64 // bytes a second
	ranDry      bool    // between the last two looks
	limitUntil  time.Duration
	unsentLimit int
	full        bool
}

func (r *rail) measure(now time.Duration) {
	hadBacklog := r.backlog > 0
	r.look(r.stream.mux.engine.Unacked(r.socket), now)
	r.ranDry = hadBacklog && r.backlog == 0
	if rate, ok := r.busy.take(busyPeriod); ok {
		if now < r.limitUntil {
			rate = (3*r.rate + rate) / 4
		}
		r.rate, r.limitUntil = rate, now+limitLasts
	}
	if load, ok := r.all.take(loadPeriod); ok {
		r.load = load
	}
}

// measure reports whether any rail has a backlog.
func (rs *rails) measure(now time.Duration) (busy bool) {
	var best float64
	for _, r := range rs.all {
		r.measure(now)
		busy, best = busy || r.backlog > 0, max(best, r.rate)
	}
	for _, r := range rs.all {
		if r.limitUntil == 0 { // it has never had a backlog for long, so it is hardly the slowest
			r.rate = max(best, r.load)
		}
		if r.ranDry && busy { // it has finished early, and with so little it could never show its limit
			r.rate = min(1.25*max(r.rate, leastRate), greatestRate)
		}
	}
	return busy
}

// arrival estimates in how many seconds one more stripe would have arrived. A rail that
// has not shown its limit gets one whenever it is empty.
func (r *rail) arrival(now time.Duration) float64 {
	if r.backlog == 0 && now >= r.limitUntil {
		return 0
	}
	return float64(r.backlog+shortStripe) / max(r.rate, leastRate)
}

func (r *rail) stripeLimit() int {
	return min(max(int(r.load*stripeTime.Seconds()), shortStripe), longestStripe)
}

// chooseRail reports false if the best one is full.
func (s *Stream) chooseRail() bool {
	now := s.mux.elapsed()
	s.rails.measure(now)
	var best *rail
	for _, r := range s.rails.all {
		if r.usable && (best == nil || cmp.Or(cmp.Compare(r.arrival(now), best.arrival(now)), cmp.Compare(r.written, best.written)) < 0) {
			best = r
		}
	}
	if want := min(max(int(best.load*unsentTime.Seconds()), leastUnsent), railBuffer); want > 2*best.unsentLimit || want < best.unsentLimit/2 {
		best.unsentLimit = want
		s.mux.engine.LimitUnsent(best.socket, want)
	}
	s.rails.to = best
	return !best.full
}

// watchRails measures them so many times more, as long as one has a backlog.
func (s *Stream) watchRails(looks int) {
	rails := s.rails
	if rails.looksLeft = looks; looks == 0 || rails.watch.Running() {
		return
	}
	rails.watch.Set(s.mux.options.Clock, lookInterval, func() {
		if rails.measure(s.mux.elapsed()) {
			s.watchRails(rails.looksLeft - 1)
		}
	})
}
