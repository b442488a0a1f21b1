package fabric

import (
	"cmp"

	"github.com/ringfab/ringfab/cm"
	"github.com/ringfab/ringfab/internal/cq"
	"github.com/ringfab/ringfab/internal/endpoint"
	"github.com/ringfab/ringfab/internal/xfer"
)

// This file turns a program's configuration into an endpoint's.

// configure needs the domain's lock.
func (d *Domain) configure(q Queues, options cm.Options) (endpoint.Config, error) {
	setup, err := d.newSetup(options)
	stats := cq.NewStats(&d.totals)
	if err = cmp.Or(err, q.check(d), q.Counters.bind(d, stats)); err != nil {
		return endpoint.Config{}, err
	}
	setup.Window = cmp.Or(q.Backlog, defaultBacklog)
	config := endpoint.Config{
		Setup: setup,
		Stats: stats, SendCQ: q.CQ.inner(), RecvCQ: cmp.Or(q.RecvCQ, q.CQ).inner(),
		SendDepth: cmp.Or(q.SendDepth, defaultSendDepth), SharedDepth: q.SendQueue.inner(),
	}
	if shared := q.RecvQueue; shared != nil {
		config.Rx, config.Window = shared.base.Rx, min(config.Window, shared.maxHeld/xfer.PeersToFill)
		return config, nil
	}
	// A queue of the endpoint's own promises no peer a share, but keeps one free for the others.
	maxHeld := max(defaultMaxHeld, xfer.PeersToFill*config.Window)
	config.Rx = d.newRxQueue(config.RecvCQ, q.RecvDepth, xfer.RecvLimits{MaxHeld: maxHeld, MaxStock: maxHeld - maxHeld/xfer.PeersToFill})
	return config, nil
}

func (d *Domain) newRxQueue(completions *cq.CQ, depth int, limits xfer.RecvLimits) *endpoint.RxQueue {
	return endpoint.NewRxQueue(d.queues, cq.Quota{CQ: completions, Depth: cmp.Or(depth, defaultRecvDepth), Total: &d.totals.Recvs}, limits)
}

// enlist makes the endpoint m one of its domain's members, until resign.
func (r *receiver) enlist(m member) {
	r.domain.members[m] = struct{}{}
	r.base.Rx.Feeders++
}

func (r *receiver) resign(m member) {
	if _, enlisted := r.domain.members[m]; enlisted {
		delete(r.domain.members, m)
		r.base.Rx.Feeders--
	}
}
