package progress

import "time"

const (
	// longestSpin is a few times what a sleep and its wake-up cost.
	longestSpin = 100 * time.Microsecond
	// sparseFrom is the wait after which the next is expected to be long too.
	sparseFrom = time.Millisecond
)

// A spin that finds work scores a point. One that runs out loses some, and below
// zero the driver rests from spinning.
const (
	timeoutPenalty = 3
	trialScore     = 2 * timeoutPenalty // after a rest
	provenScore    = 50                 // forgets earlier rests
	topScore       = 400

	shortestRest, longestRest = 4, 1024 // waits
)

// A spinner whose thread keeps losing the core is in another's way, however well
// it scores. Once or twice may be the hypervisor, or the collector.
const (
	preemptedFrom    = time.Millisecond // an empty pass is that slow for no other reason
	preemptionsInRow = 3
	preemptionGap    = 25 * time.Millisecond // the most between two of a row
	crowdedFor       = 250 * time.Millisecond
)

// spinPolicy decides how long a driver keeps looking before it sleeps. A wait lasts
// from an empty pass to the next that finds work, whoever drives meanwhile.
type spinPolicy struct {
	fixed time.Duration // 0 to adapt, negative for never

	state    waitState
	since    time.Duration // when this wait began
	lastWait time.Duration

	score    int
	rest     int // the length of the last one, which the next doubles
	restLeft int

	preemptions               int
	preemptedAt, crowdedUntil time.Duration
}

type waitState uint8

const (
	working waitState = iota
	spinning
	sleeping
)

// found follows a pass that found work.
func (p *spinPolicy) found(now time.Duration) {
	p.lastWait = 0
	if p.state != working {
		p.lastWait = now - p.since
	}
	if p.state == spinning {
		if p.score = min(p.score+1, topScore); p.score >= provenScore {
			p.rest = 0
		}
	}
	p.state = working
}

// renew gives a fixed spin its whole time again, for a new waiter or after a sleep.
func (p *spinPolicy) renew() {
	if p.fixed > 0 {
		p.state = working
	}
}

func (p *spinPolicy) adapts() bool { return p.fixed == 0 }

// sparse reports whether work comes so seldom that nobody should spin for it.
func (p *spinPolicy) sparse() bool { return p.fixed <= 0 && p.lastWait > sparseFrom }

// spinOn follows an empty pass, and reports whether to make another instead of sleeping.
func (p *spinPolicy) spinOn(passBegan, now time.Duration) bool {
	if p.state == working {
		p.state, p.since = spinning, now
		if p.restLeft > 0 || p.sparse() || now < p.crowdedUntil {
			p.state, p.restLeft = sleeping, max(p.restLeft-1, 0)
		}
	}
	switch {
	case p.fixed != 0:
		return now-p.since < p.fixed
	case p.state == sleeping:
	case now-passBegan > preemptedFrom:
		p.preempted(now)
	case now-p.since > longestSpin:
		p.timedOut()
	}
	return p.state == spinning
}

func (p *spinPolicy) timedOut() {
	p.state = sleeping
	if p.score -= timeoutPenalty; p.score < 0 {
		p.rest = min(max(2*p.rest, shortestRest), longestRest)
		p.score, p.restLeft = trialScore, p.rest
	}
}

func (p *spinPolicy) preempted(now time.Duration) {
	if now-p.preemptedAt > preemptionGap {
		p.preemptions = 0
	}
	p.state, p.preemptedAt = sleeping, now
	if p.preemptions++; p.preemptions >= preemptionsInRow {
		p.crowdedUntil = now + crowdedFor
	}
}
