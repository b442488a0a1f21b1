package cm

import (
	"time"

	"github.com/ringfab/ringfab/internal/life"
	"github.com/ringfab/ringfab/internal/progress"
)

// This file keeps a client waiting while we find out whether the place that it claims is another's.

// contestTime is how long a client waits for a probe or a dial that gets no answer.
const contestTime = time.Second

// contest is what has been found out for one client.
type contest struct {
	rival      life.Connection // that was probed last
	alive      bool            // its host has answered
	dialedBack bool
}

// probed reports whether p's connection has outlasted a probe. If not it sends one, and
// rules on the client again after that. If the process or the host at the other end has
// restarted, the probe draws a reset, which ends the connection.
func (r *roster) probed(c *client, p *peer) bool {
	if c.rival == p.conn {
		return true
	}
	c.rival = p.conn
	answered := c.rival.Probe()
	r.adjourn(c, func() bool {
		c.alive = answered()
		return c.alive || p.conn != c.rival
	})
	return false
}

// dialedBack is probed for a dial to p's address, whose Introduction shows who is there.
func (r *roster) dialedBack(c *client, p *peer) bool {
	if c.dialedBack || (p.state == life.Idle && p.Connect() != nil) {
		return true
	}
	c.dialedBack, p.wantedUntil = true, r.Clock.Now().Add(contestTime)
	if p.state == life.Pausing { // it may have come up since the last attempt
		p.timer.Stop()
		p.redial()
	}
	r.adjourn(c, func() bool { return p.state != life.Dialing && p.state != life.Requesting })
	return false
}

// adjourn rules on the client again once the question is settled, or after contestTime.
func (r *roster) adjourn(c *client, settled func() bool) {
	timer, waited := new(progress.Timer), time.Millisecond
	r.adjourned[c.Request] = timer
	var check func()
	check = func() {
		if settled() || waited >= contestTime {
			delete(r.adjourned, c.Request)
			r.rule(c)
			return
		}
		delay := min(waited, contestTime/16)
		waited += delay
		timer.Set(r.Clock, delay, check)
	}
	timer.Set(r.Clock, waited, check)
}

func (r *roster) Lapsed(request life.Request) {
	if timer := r.adjourned[request]; timer != nil {
		timer.Stop()
		delete(r.adjourned, request)
	}
}
