package fabric

import (
	"cmp"
	"fmt"

	"github.com/ringfab/ringfab/cm"
	"github.com/ringfab/ringfab/internal/conn"
	"github.com/ringfab/ringfab/internal/engine"
	"github.com/ringfab/ringfab/internal/life"
	"github.com/ringfab/ringfab/internal/xfer"
	"github.com/ringfab/ringfab/op"
)

// errEndpointClosed ends what Close finds pending, and refuses what comes after.
var errEndpointClosed = fmt.Errorf("%w: endpoint %w", op.ErrCanceled, op.ErrClosed)

func newPolicy(options cm.Options) (life.Policy, engine.Tuning, error) {
	policy, err := cm.NewPolicy(options)
	if err != nil {
		return nil, engine.Tuning{}, err
	}
	return policy, engine.Tuning{
		SendBuffer: options.SendBuffer, RecvBuffer: options.RecvBuffer,
		SYNRetries: options.SYNRetries, PeerTimeout: policy.PeerTimeout(),
	}, nil
}

// port is what connected and connectionless endpoints have in common.
type port struct {
	receiver
	setup     conn.Setup
	sendDepth int
	shared    *RecvQueue // nil if the inbox is its own

	// outboxFor finds where operations for a peer go, or says why they cannot.
	outboxFor func(to op.Peer) (*outbox, error)
	lastUsed  *outbox // by postNow; if it is stale, it has no open connection
}

// init needs the domain's lock.
func (p *port) init(d *Domain, q Queues, options cm.Options) error {
	policy, tuning, err := newPolicy(options)
	p.domain = d
	if err = cmp.Or(err, q.check(d), q.Counters.bind(d, &p.ledger)); err != nil {
		return err
	}
	window, recvCQ := cmp.Or(q.Backlog, defaultBacklog), cmp.Or(q.RecvCQ, q.CQ)
	if p.shared = q.RecvQueue; p.shared != nil {
		p.inbox, window = p.shared.inbox, min(window, p.shared.maxHeld/xfer.PeersToFill)
	} else {
		p.inbox = d.newInbox(recvCQ, q.RecvDepth, max(defaultMaxHeld, xfer.PeersToFill*window))
	}
	p.sendDepth = cmp.Or(q.SendDepth, defaultSendDepth)
	p.setup = conn.Setup{
		Env: &d.env, Policy: policy, Tuning: tuning, Queue: p.inbox.queue, Ledger: &p.ledger,
		SendCQ: q.CQ.inner(), RecvCQ: recvCQ.inner(), Window: window,
	}
	return nil
}

// enlist makes the endpoint m one of its domain's members, until resign.
func (p *port) enlist(m member) {
	p.domain.members[m] = struct{}{}
	p.inbox.feeders++
}

func (p *port) resign(m member) {
	if _, enlisted := p.domain.members[m]; enlisted {
		delete(p.domain.members, m)
		p.inbox.feeders--
		p.ledger.Retire(&p.domain.tally)
	}
}

// closeInbox cancels the receives that were posted through this endpoint.
func (p *port) closeInbox() {
	p.refusal, p.closed = errEndpointClosed, true
	p.inbox.queue.Fail(p.owns, errEndpointClosed)
	if p.shared == nil {
		p.inbox.queue.Discard()
	}
}

// finishCancel waits for a post that the cancel, or an earlier abort, has left
// stranded. It reports whether there was a post at all.
func (p *port) finishCancel(id uint64, found bool) bool {
	isPost := postWithID(id)
	return p.domain.awaitStranded(func(o *xfer.Op) bool { return p.owns(o) && isPost(o) }) || found
}

// wakeSenders has those who wait for room in the CQ see that a connection has ended.
func (p *port) wakeSenders() {
	if cq := p.setup.SendCQ; cq != nil {
		cq.Space.Raise()
	}
}

func (p *port) gaugeInbox(s *Stats) {
	if p.shared == nil {
		p.inbox.gauge(s)
	}
}
