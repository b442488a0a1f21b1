package stream

import (
	"testing"
	"time"

	"github.com/ringfab/ringfab/op"
)

func TestASilentHostHasItsWholeTimeoutAndNoMore(t *testing.T) {
	r := newRig(t)
	c := r.unacked()
	const heardBefore = peerTimeout / 5
	for silence := heardBefore; !c.net.closed; silence += sweepSlack {
		if silence > peerTimeout+2*sweepSlack {
			t.Fatalf("the host has been silent for %v", silence)
		}
		c.net.health.Unanswered = silence + sweepSlack
		r.clock.advance(sweepSlack)
	}
	if c.wantEnd(t, End{Cause: op.ErrTimedOut}); c.net.health.Unanswered < peerTimeout {
		t.Errorf("the host was given up after %v", c.net.health.Unanswered)
	}
}

func TestOnlyAnIdleStreamWithAShortTimeoutProbes(t *testing.T) {
	for name, test := range map[string]struct {
		timeout, sinceData time.Duration
		unacked, unread    int
		want               bool
	}{
		"idle":               {timeout: 3 * time.Second, sinceData: time.Second, want: true},
		"receiving":          {timeout: 3 * time.Second},
		"sending":            {timeout: 3 * time.Second, sinceData: time.Second, unacked: 1},
		"slow to read":       {timeout: 3 * time.Second, sinceData: time.Second, unread: 1},
		"keepalive suffices": {timeout: keepaliveSuffices, sinceData: time.Second},
	} {
		r := newRig(t)
		c := r.connect(false)
		c.peerTimeout, c.net.health.SinceData, c.net.health.Unacked = test.timeout, test.sinceData, test.unacked
		c.net.health.Unread = test.unread
		c.queue("x")
		r.settle()
		if r.clock.advance(test.timeout); (c.app.probes > 4) != test.want || (c.app.probes > 0) != test.want {
			t.Errorf("%s: %d probes", name, c.app.probes)
		}
	}
}
