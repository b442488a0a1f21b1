package fabric

import (
	"context"

	"github.com/ringfab/ringfab/internal/endpoint"
	"github.com/ringfab/ringfab/internal/progress"
	"github.com/ringfab/ringfab/internal/xfer"
	"github.com/ringfab/ringfab/msg"
	"github.com/ringfab/ringfab/op"
)

// receiver has the methods that Endpoint, RDM and RecvQueue share.
type receiver struct {
	domain *Domain
	base   *endpoint.Base
}

// PostRecv posts p for the next untagged message. The library owns p until the
// completion with id is read.
func (r *receiver) PostRecv(p []byte, id uint64) error { return r.postRecv(op.AnyPeer, p, id) }

// PostRecvMsg is the general form of PostRecv.
func (r *receiver) PostRecvMsg(m msg.Recv) error { return r.postRecvMsg(&m) }

func (r *receiver) postRecv(from op.Peer, p []byte, id uint64) (err error) {
	driver := r.domain.driver
	driver.Lock()
	if !r.base.MayRecvFast(from) || !r.base.Queue.PostFast(p, id, 0, false, from, r.base.Stats) {
		err = r.post(&msg.Recv{Bufs: [][]byte{p}, ID: id, From: from})
	}
	driver.Unlock()
	return err
}

func (r *receiver) postRecvMsg(m *msg.Recv) (err error) {
	driver := r.domain.driver
	driver.Lock()
	if !mayRecvFast(m) || !r.base.MayRecvFast(m.From) || !r.base.Queue.PostFast(m.Bufs[0], m.ID, m.Tag, m.Tagged, m.From, r.base.Stats) {
		err = r.post(m)
	}
	driver.Unlock()
	return err
}

func (r *receiver) post(m *msg.Recv) error {
	o := r.domain.pool.Get(xfer.Recv)
	return r.submit(o, fillRecv(o, m))
}

// submit accepts o, unless filling it has failed. After an error, o is back in the pool.
func (r *receiver) submit(o *xfer.Op, err error) error {
	if err == nil {
		err = r.base.Recv(o)
	}
	if err != nil {
		r.domain.pool.Put(o)
	}
	return err
}

// Recv waits for the next untagged message, and returns how many bytes of p it
// filled. A longer message fills p and gives [op.ErrTruncated]. If ctx ends
// first, the message stays for the next receive. The library owns p until Recv returns.
func (r *receiver) Recv(ctx context.Context, p []byte) (int, error) {
	c, err := r.RecvMsg(ctx, msg.Recv{Bufs: [][]byte{p}})
	return c.Len, err
}

// RecvMsg is the general form of Recv. Its error is also the completion's.
func (r *receiver) RecvMsg(ctx context.Context, m msg.Recv) (op.Completion, error) {
	return r.recv(ctx, &m, false)
}

// recv counts an ended context as a failure, unless that is routine.
func (r *receiver) recv(ctx context.Context, m *msg.Recv, routine bool) (c op.Completion, err error) {
	call := newCall(ctx)
	o := r.domain.begin(xfer.Recv)
	o.Blocking = true
	r.call(call, o, fillRecv(o, m), routine, &c)
	return c, c.Err
}

// call submits an operation from begin, waits for it, describes it in c, and releases the lock.
func (r *receiver) call(call call, o *xfer.Op, err error, routine bool, c *op.Completion) msg.Claim {
	d, id := r.domain, o.ID
	defer d.driver.Unlock()
	if err == nil {
		err = call.ended
	}
	if err = progress.Cause(r.submit(o, err)); err != nil {
		*c = op.Completion{Kind: op.Recv, ID: id, Err: err}
		return 0
	}
	if err := d.awaitOp(call.ctx, o); err != nil {
		o.Forgiven = routine
		r.base.Queue.Cancel(o, err)
		o.Err = progress.Cause(o.Err)
	}
	o.Describe(c)
	claim := msg.Claim(o.Claim)
	d.pool.Put(o)
	return claim
}

// Probe waits for the message that m would match, describes it, and claims it: now only a
// receive or a Discard that names the claim can take it. So any number of goroutines can each
// learn a message's length, and then receive that very message. It ignores m's buffers.
//
// A probe has its turn among the receives, and ends as one would. The message counts against
// the backlog until it is taken, so after a receive that has timed out, try again or Discard it.
// If its bytes never come, because its sender cancels it or goes, the receive fails and does not wait.
func (r *receiver) Probe(ctx context.Context, m msg.Recv) (c op.Completion, claim msg.Claim, err error) {
	call := newCall(ctx)
	o := r.domain.begin(xfer.Probe)
	if o.Blocking, o.ID, err = true, m.ID, fillPattern(o, &m); m.Claim != 0 {
		err = invalid("a probe for a message that is claimed already")
	}
	claim = r.call(call, o, err, false, &c)
	return c, claim, c.Err
}

// Discard drops the message that m would match: now if it has come, and otherwise when
// it does. It is for a reply whose receive has timed out, which would else stay in the
// backlog for good. It ignores m's buffers, never waits, and has no completion.
//
// A discard that waits ends as a receive would, with its connection. Of more than
// 65,536 on one queue, the oldest is forgotten.
func (r *receiver) Discard(m msg.Recv) error {
	d := r.domain
	o := d.begin(xfer.Discard)
	defer d.driver.Unlock()
	err := fillPattern(o, &m)
	if err == nil {
		err = r.base.Discard(o)
	}
	if err != nil {
		d.pool.Put(o)
	}
	return err
}

// Peek describes the message that m would match now, and leaves it in place. It
// ignores m's buffers. It drives the domain once if it finds none.
func (r *receiver) Peek(m msg.Recv) (op.Completion, bool) {
	d := r.domain
	o := d.begin(xfer.Recv)
	defer d.driver.Unlock()
	defer d.pool.Put(o)
	if fillPattern(o, &m) != nil {
		return op.Completion{}, false
	}
	if c, found := r.base.Peek(o); found {
		return c, true
	}
	d.driver.Poll()
	return r.base.Peek(o)
}

// RecvSpace returns how many more receives can be posted now.
func (r *receiver) RecvSpace() int {
	r.domain.driver.Lock()
	defer r.domain.driver.Unlock()
	return r.base.Rx.Quota.Free()
}
