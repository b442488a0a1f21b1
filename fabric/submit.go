package fabric

import (
	"context"

	"github.com/ringfab/ringfab/internal/mem"
	"github.com/ringfab/ringfab/internal/xfer"
	"github.com/ringfab/ringfab/msg"
	"github.com/ringfab/ringfab/op"
	"github.com/ringfab/ringfab/rma"
)

// This file takes outgoing operations from either kind of endpoint to their outbox.

func (p *port) postSend(to op.Peer, buf []byte, id uint64) error {
	p.domain.driver.Lock()
	if p.postNow(to, buf, id, 0, false, false) {
		p.domain.driver.Unlock()
		return nil
	}
	o := p.domain.pool.Get()
	return p.postOp(to, o, fillSend(o, &msg.Send{Bufs: [][]byte{buf}, ID: id}))
}

func (p *port) postSendMsg(to op.Peer, m *msg.Send) error {
	p.domain.driver.Lock()
	if isPlain(m) && p.postNow(to, m.Bufs[0], m.ID, m.Tag, m.Tagged, m.Silent) {
		p.domain.driver.Unlock()
		return nil
	}
	o := p.domain.pool.Get()
	return p.postOp(to, o, fillSend(o, m))
}

func (p *port) postWrite(to op.Peer, w *rma.Write) error {
	o := p.domain.begin()
	return p.postOp(to, o, fillWrite(o, w))
}

func (p *port) postRead(to op.Peer, r *rma.Read) error {
	o := p.domain.begin()
	return p.postOp(to, o, fillRead(o, r))
}

func (p *port) postAtomic(to op.Peer, a *rma.Atomic) error {
	o := p.domain.begin()
	return p.postOp(to, o, fillAtomic(o, a))
}

func (p *port) send(ctx context.Context, to op.Peer, m *msg.Send) error {
	d := p.domain
	plain := isPlain(m) && ctx.Err() == nil
	d.driver.Lock()
	if d.env.Mux.Eager() {
		mem.GrowStack()
	}
	if box := p.outboxOf(to); plain && box != nil && box.conn != nil && box.conn.SendNow(m.Bufs[0], m.Tag, m.Tagged) {
		d.posted()
		d.leave()
		return nil
	}
	o := d.pool.Get()
	o.Blocking = true
	_, err := p.call(ctx, to, o, fillSend(o, m))
	return err
}

func (p *port) write(ctx context.Context, to op.Peer, w *rma.Write) error {
	o := p.domain.beginBlocking()
	_, err := p.call(ctx, to, o, fillWrite(o, w))
	return err
}

func (p *port) read(ctx context.Context, to op.Peer, r *rma.Read) error {
	o := p.domain.beginBlocking()
	_, err := p.call(ctx, to, o, fillRead(o, r))
	return err
}

func (p *port) atomic(ctx context.Context, to op.Peer, a *rma.Atomic) (uint64, error) {
	o := p.domain.beginBlocking()
	return p.call(ctx, to, o, fillAtomic(o, a))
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
		if d.pool.Keep(o) {
			box.waiting.Push(o)
			box.connect()
		}
		return box, nil
	}
	box.conn.Link.Post(o)
	d.posted()
	return box, nil
}

// posted follows each outgoing operation that a connection has taken.
func (d *Domain) posted() {
	if d.env.Mux.Posted() {
		d.release()
	}
}

// release sends what has gathered. It stands apart so that posted is inlined.
func (d *Domain) release() {
	if d.env.Mux.Release() {
		d.driver.Touch()
	}
}

// outboxOf is a quicker outboxFor that returns nil for any error.
func (p *port) outboxOf(to op.Peer) *outbox {
	if p.lastUsed == nil || p.lastUsed.peer != to {
		p.lastUsed, _ = p.outboxFor(to)
	}
	return p.lastUsed
}

// isPlain reports whether m is a send that a connection may take with SendNow.
func isPlain(m *msg.Send) bool {
	return len(m.Bufs) == 1 && m.Level <= op.Local && !m.HasData && m.Data == 0 &&
		(m.Tagged || m.Tag == 0) && (!m.Inject || len(m.Bufs[0]) <= msg.MaxInject)
}

// postNow completes a small Local send on the spot, if nothing is in its way. It
// needs the lock, and leaves every error to the general path.
func (p *port) postNow(to op.Peer, payload []byte, id, tag uint64, tagged, silent bool) bool {
	box := p.outboxOf(to)
	if box == nil || box.conn == nil || !box.account.Admits() || !box.conn.SendNow(payload, tag, tagged) {
		return false
	}
	if !silent {
		c := box.account.Complete()
		c.Kind, c.ID, c.Peer, c.Len = op.Send, id, to, len(payload)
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
	defer d.leave()
	if err == nil && ctx.Err() != nil {
		err = context.Cause(ctx)
	}
	box, err := p.submit(to, o, err)
	if err != nil {
		return 0, xfer.NotSent(err)
	}
	if err := d.awaitOp(ctx, o); err != nil {
		box.withdraw(d, o, err)
	}
	data, err := o.Data, o.Err
	d.pool.Put(o)
	return data, err
}

// leave ends a blocking call, and releases the lock. The caller may not come
// back, and its bytes must not wait for the watchdog.
func (d *Domain) leave() {
	switch mux := d.env.Mux; {
	case d.closed || !mux.Gathering():
	case d.manual:
		mux.Flush()
	case !d.driver.Attended():
		mux.FlushLone()
		if mux.Gathering() {
			d.driver.HandOver()
		}
	}
	d.driver.Unlock()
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
	box, err := p.outboxFor(to)
	if err != nil {
		return nil // it has ended since, which the next call reports
	}
	err, box.lost = box.lost, nil
	if err == nil && box.conn != nil {
		err, box.conn.Link.Refused = box.conn.Link.Refused, nil
	}
	return err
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
			return xfer.ErrCQClosed
		}
		signal := &account.Space
		if account.Pending < account.Depth {
			signal = &account.CQ.Space
		}
		pending := account.Pending
		changed := func() bool {
			_, err := p.outboxFor(to)
			return err != nil || account.Free() > 0 || account.Pending != pending || (account.CQ != nil && account.CQ.Closed)
		}
		if err := p.domain.driver.Await(ctx, signal, true, changed); err != nil {
			return err
		}
	}
}
