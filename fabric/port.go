package fabric

import (
	"cmp"
	"context"
	"fmt"
	"math"

	"github.com/ringfab/ringfab/cm"
	"github.com/ringfab/ringfab/internal/conn"
	"github.com/ringfab/ringfab/internal/engine"
	"github.com/ringfab/ringfab/internal/life"
	"github.com/ringfab/ringfab/internal/wire"
	"github.com/ringfab/ringfab/internal/xfer"
	"github.com/ringfab/ringfab/msg"
	"github.com/ringfab/ringfab/op"
)

const (
	defaultSendDepth = 1024
	defaultRecvDepth = 16384
	defaultBacklog   = 4 << 20
	defaultMaxHeld   = 256 << 20
)

// errEndpointClosed ends what Close finds pending, and refuses what comes after.
var errEndpointClosed = fmt.Errorf("%w: endpoint %w", op.ErrCanceled, op.ErrClosed)

// Queues says where an endpoint's operations wait and complete. The zero value
// serves blocking calls.
type Queues struct {
	_ struct{}

	// CQ takes the completions of posts. RecvCQ, if set, takes those of receives
	// and the [op.RemoteWrite] entries instead. With neither, those entries are
	// only counted.
	CQ, RecvCQ *CQ
	// RecvQueue, if set, is shared with other endpoints in place of a queue of the
	// endpoint's own. Receives then complete on its CQ.
	RecvQueue *RecvQueue
	Counters  Counters

	// SendDepth is how many outgoing posts may be pending, per peer: 1,024 by default.
	SendDepth int
	// RecvDepth is how many receives may be posted: 16,384 by default.
	RecvDepth int
	// Backlog is how many bytes of unmatched messages are held, per peer, before
	// its sends must wait: 4 MiB by default, at least 16 KiB. Each message counts
	// 128 bytes more than its length. Those that cancelled receives leave behind
	// come on top.
	Backlog int
}

func (q *Queues) check(d *Domain) error {
	switch {
	case q.SendDepth < 0 || q.RecvDepth < 0:
		return invalid("queue depths of %d and %d", q.SendDepth, q.RecvDepth)
	case q.Backlog != 0 && (q.Backlog < life.MinWindow || q.Backlog > math.MaxInt32):
		return invalid("a Backlog of %d bytes, want %d to %d", q.Backlog, life.MinWindow, math.MaxInt32)
	case q.CQ.foreignTo(d) || q.RecvCQ.foreignTo(d) || (q.RecvQueue != nil && q.RecvQueue.domain != d):
		return invalid("a queue of another domain")
	case q.RecvQueue != nil && q.RecvQueue.inbox.refusal != nil:
		return q.RecvQueue.inbox.refusal
	}
	return nil
}

func (cq *CQ) foreignTo(d *Domain) bool { return cq != nil && cq.domain != d }

// inner returns nil for a nil CQ.
func (cq *CQ) inner() *xfer.CQ {
	if cq == nil {
		return nil
	}
	return cq.queue
}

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

func (p *port) gaugeInbox(s *Stats) {
	if p.shared == nil {
		p.inbox.gauge(s)
	}
}

// outbox is where the operations for one peer go.
type outbox struct {
	peer    op.Peer
	account xfer.Account
	conn    *conn.Conn // nil while there is none to take them
	// Meanwhile they wait here, and connect is called.
	waiting xfer.Queue
	connect func()
}

func (p *port) newOutbox(peer op.Peer) outbox {
	return outbox{peer: peer, account: xfer.Account{CQ: p.setup.SendCQ, Depth: p.sendDepth}}
}

// unsupported spares the caller a completion for what is known to fail.
func (b *outbox) unsupported(o *xfer.Op) error {
	if (!o.Tagged && o.Kind != op.Atomic) || b.conn == nil || !b.conn.Started {
		return nil
	}
	needed := wire.FeatureTagged
	if o.Kind == op.Atomic {
		needed = wire.FeatureAtomics
	}
	if b.conn.Link.Features&needed == 0 {
		return fmt.Errorf("%w: this peer lacks the capability %q", op.ErrUnsupported, cm.Caps(needed))
	}
	return nil
}

func (b *outbox) cancel(d *Domain, o *xfer.Op, cause error) {
	if o.Queue() == &b.waiting {
		b.waiting.Remove(o)
		d.pool.Finish(o, xfer.NotSent(cause))
	} else {
		b.conn.Cancel(o, cause)
	}
}

func (b *outbox) cancelPost(d *Domain, id uint64) bool {
	var o *xfer.Op
	if b.conn != nil {
		o = b.conn.Link.Find(postWithID(id))
	}
	if o = cmp.Or(o, b.waiting.Find(postWithID(id))); o != nil {
		b.cancel(d, o, op.ErrCanceled)
	}
	return o != nil
}

// submit accepts o, unless filling it has failed.
func (p *port) submit(to op.Peer, o *xfer.Op, err error) (*outbox, error) {
	var box *outbox
	if err == nil {
		box, err = p.outboxFor(to)
	}
	if err == nil {
		err = box.unsupported(o)
	}
	if err == nil {
		err = box.account.Admit(o, &p.ledger)
	}
	d := p.domain
	if err != nil {
		d.pool.Put(o)
		return nil, err
	}
	o.Peer = box.peer
	if box.conn == nil || box.conn.Draining {
		d.pool.Keep(o)
		box.waiting.Push(o)
		box.connect()
		return box, nil
	}
	box.conn.Link.Post(o)
	d.posted()
	return box, nil
}

func (d *Domain) posted() {
	if d.env.Mux.Posted() {
		d.driver.Touch()
	}
}

// isPlain reports whether m is a send that a connection may take with SendNow.
func isPlain(m *msg.Send) bool {
	return len(m.Bufs) == 1 && m.Level <= op.Local && !m.HasData && m.Data == 0 &&
		(m.Tagged || m.Tag == 0) && (!m.Inject || len(m.Bufs[0]) <= msg.MaxInject)
}

// postNow completes a small Local send on the spot, if nothing is in its way. It
// needs the lock, and leaves every error to the general path.
func (p *port) postNow(to op.Peer, payload []byte, id, tag uint64, tagged, silent bool) bool {
	box := p.lastUsed
	if box == nil || box.peer != to {
		box, _ = p.outboxFor(to)
		p.lastUsed = box
	}
	if box == nil || box.conn == nil || !box.account.Admits() || !box.conn.SendNow(payload, tag, tagged) {
		return false
	}
	if !silent {
		box.account.ReportSend(id, to, len(payload))
	}
	p.domain.posted()
	return true
}

// postOp submits an operation from begin, and releases the lock.
func (p *port) postOp(to op.Peer, o *xfer.Op, err error) error {
	_, err = p.submit(to, o, err)
	p.domain.driver.Unlock()
	return err
}

// call submits an operation from beginBlocking, waits for it, and releases the
// lock. It returns the completion's Data.
func (p *port) call(ctx context.Context, to op.Peer, o *xfer.Op, err error) (uint64, error) {
	d := p.domain
	defer d.driver.Unlock()
	if err == nil && ctx.Err() != nil {
		err = context.Cause(ctx)
	}
	box, err := p.submit(to, o, err)
	if err != nil {
		return 0, xfer.NotSent(err)
	}
	if err := d.awaitOp(ctx, o); err != nil {
		box.cancel(d, o, err)
	}
	data, err := o.Data, o.Err
	d.pool.Put(o)
	// The caller may not come back, and must not leave its bytes for the next tick.
	if gathering := !d.closed && d.env.Mux.Gathering(); gathering && d.manual {
		d.env.Mux.Flush()
	} else if gathering {
		d.driver.HandOver()
	}
	return data, err
}

func (d *Domain) awaitOp(ctx context.Context, o *xfer.Op) error {
	return d.driver.Await(ctx, &o.Signal, true, func() bool { return o.Done })
}

// flush is a write of nothing, whose ack follows everything before it.
func (p *port) flush(ctx context.Context, to op.Peer) error {
	o := p.domain.beginBlocking()
	o.Kind, o.Acked, o.Uncounted = op.Write, true, true
	if _, err := p.call(ctx, to, o, nil); err != nil {
		return err
	}
	p.domain.driver.Lock()
	defer p.domain.driver.Unlock()
	var refused error
	if box, _ := p.outboxFor(to); box != nil && box.conn != nil {
		refused, box.conn.Link.Refused = box.conn.Link.Refused, nil
	}
	return refused
}

func (p *port) sendSpace(to op.Peer) int {
	p.domain.driver.Lock()
	defer p.domain.driver.Unlock()
	box, err := p.outboxFor(to)
	if err != nil {
		return 0
	}
	return box.account.Free()
}

func (p *port) waitSendSpace(ctx context.Context, to op.Peer) error {
	p.domain.driver.Lock()
	defer p.domain.driver.Unlock()
	for {
		box, err := p.outboxFor(to)
		if err != nil {
			return err
		}
		account := &box.account
		if account.Free() > 0 {
			return nil
		}
		if account.CQ != nil && account.CQ.Closed {
			return errCQClosed
		}
		signal := &account.Space
		if account.Pending < account.Depth {
			signal = &account.CQ.Space
		}
		pending := account.Pending
		changed := func() bool {
			return account.Free() > 0 || account.Pending != pending || (account.CQ != nil && account.CQ.Closed)
		}
		if err := p.domain.driver.Await(ctx, signal, true, changed); err != nil {
			return err
		}
	}
}
