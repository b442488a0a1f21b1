package cm

import (
	"time"

	"github.com/ringfab/ringfab/internal/life"
	"github.com/ringfab/ringfab/internal/progress"
)

// contestTime is how long a client waits for a probe that gets no answer.
const contestTime = time.Second

// contest keeps a client waiting while the connection that has its place is probed. If
// that one's process or host has restarted, the probe draws a reset and ends it.
type contest struct {
	rival life.Connection
	alive bool // its host has answered
	timer progress.Timer
}

// contested reports whether p's connection has outlasted a contest with the client. If
// not it begins one, after which the client is ruled on again.
func (r *roster) contested(c *client, p *peer) bool {
	if c.contest != nil && c.contest.rival == p.conn {
		return true
	}
	t := &contest{rival: p.conn}
	c.contest, r.contests[c.Request] = t, t
	answered, waited := t.rival.Probe(), time.Millisecond
	var check func()
	check = func() {
		if t.alive = answered(); !t.alive && p.conn == t.rival && waited < contestTime {
			delay := min(waited, contestTime/16)
			waited += delay
			t.timer.Set(r.Clock, delay, check)
			return
		}
		delete(r.contests, c.Request)
		r.rule(c)
	}
	t.timer.Set(r.Clock, waited, check)
	return false
}

func (r *roster) Lapsed(request life.Request) {
	if t := r.contests[request]; t != nil {
		t.timer.Stop()
		delete(r.contests, request)
	}
}
