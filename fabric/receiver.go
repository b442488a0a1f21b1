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
func (r *receiver) PostRecv(p []byte, id uint64) error {
	driver := r.domain.driver
	driver.Lock()
	var err error
	if !r.base.PostRecvFast(p, id, 0, false) {
		err = r.post(&msg.Recv{Bufs: [][]byte{p}, ID: id})
	}
	driver.Unlock()
	return err
}

// PostRecvMsg is the general form of PostRecv.
func (r *receiver) PostRecvMsg(m msg.Recv) error {
	driver := r.domain.driver
	driver.Lock()
	var err error
	if !mayRecvFast(&m) || !r.base.PostRecvFast(m.Bufs[0], m.ID, m.Tag, m.Tagged) {
		err = r.post(&m)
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
	d, call := r.domain, newCall(ctx)
	o := d.begin(xfer.Recv)
	defer d.driver.Unlock()
	o.Blocking = true
	if err = fillRecv(o, m); err == nil {
		err = call.ended
	}
	if err = progress.Cause(r.submit(o, err)); err != nil {
		return op.Completion{Kind: op.Recv, ID: m.ID, Err: err}, err
	}
	if err := d.awaitOp(call.ctx, o); err != nil {
		o.Forgiven = routine
		r.base.Queue.Cancel(o, err)
		o.Err = progress.Cause(o.Err)
	}
	o.Describe(&c)
	d.pool.Put(o)
	return c, c.Err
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
