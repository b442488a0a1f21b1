package fabric

import (
	"cmp"
	"context"
	"errors"

	"github.com/ringfab/ringfab/internal/xfer"
	"github.com/ringfab/ringfab/msg"
	"github.com/ringfab/ringfab/op"
)

// inbox is a receive queue with its bound.
type inbox struct {
	queue   xfer.RecvQueue
	account xfer.Account
	feeders int   // endpoints that can still bring messages
	refusal error // set when a shared one has closed
}

func (d *Domain) newInbox(cq *CQ, depth, maxHeld int) *inbox {
	in := &inbox{account: xfer.Account{CQ: cq.inner(), Depth: cmp.Or(depth, defaultRecvDepth)}}
	in.queue = d.queues.New(&in.account, maxHeld)
	return in
}

func (in *inbox) gauge(s *Stats) {
	messages, bytes := in.queue.Held()
	s.RecvsPosted += in.account.Pending
	s.HeldMessages += messages
	s.HeldBytes += bytes
}

// receiver has the methods that Endpoint, RDM and RecvQueue share.
type receiver struct {
	domain *Domain
	inbox  *inbox
	ledger xfer.Ledger

	// only is the one peer whose messages it takes from a shared inbox.
	only op.Peer
	// direct, if set, checks a directed receive's source and may narrow it. It returns
	// an error if no more messages can come from there.
	direct func(o *xfer.Op) error
	// refusal is why no more messages can come at all. Until the receiver is
	// closed, those that came before can still be received.
	refusal error
	closed  bool
}

// owns reports whether a pending receive was posted here.
func (r *receiver) owns(o *xfer.Op) bool { return o.Ledger == &r.ledger }

func (r *receiver) accept(o *xfer.Op, err error) error {
	dry := r.refusal // why o cannot wait for a message
	if o.Peer|r.only != op.AnyPeer && r.direct != nil && err == nil {
		dry = cmp.Or(r.direct(o), dry)
	}
	if dry != nil {
		if _, held := r.inbox.queue.Peek(o); !held || r.closed || errors.Is(dry, op.ErrUnknownPeer) {
			err = dry
		}
	}
	if err == nil {
		err = r.inbox.account.Admit(o, &r.ledger)
	}
	if err != nil {
		r.domain.pool.Put(o)
		return err
	}
	multi := o.Kind == op.Release
	r.inbox.queue.Post(o)
	if dry != nil && multi { // it has taken all there will ever be; or it is done, and its record reused
		r.inbox.queue.Fail(func(pending *xfer.Op) bool { return pending == o && o.Kind == op.Release }, dry)
	}
	return nil
}

// PostRecv posts p for the next untagged message. The library owns p until the
// completion with id is read.
func (r *receiver) PostRecv(p []byte, id uint64) error {
	driver := r.domain.driver
	driver.Lock()
	var err error
	if !r.takesPlain() || !r.inbox.queue.PostPlain(p, id, 0, false, &r.ledger) {
		err = r.post(&msg.Recv{Bufs: [][]byte{p}, ID: id})
	}
	driver.Unlock()
	return err
}

func (r *receiver) takesPlain() bool { return r.refusal == nil && r.only == op.AnyPeer }

func (r *receiver) post(m *msg.Recv) error {
	o := r.domain.pool.Get()
	return r.accept(o, fillRecv(o, m))
}

// PostRecvMsg is the general form of PostRecv.
func (r *receiver) PostRecvMsg(m msg.Recv) error {
	plain := len(m.Bufs) == 1 && m.From == op.AnyPeer && m.Ignore == 0 && !m.Multi && (m.Tagged || m.Tag == 0)
	driver := r.domain.driver
	driver.Lock()
	var err error
	if !plain || !r.takesPlain() || !r.inbox.queue.PostPlain(m.Bufs[0], m.ID, m.Tag, m.Tagged, &r.ledger) {
		err = r.post(&m)
	}
	driver.Unlock()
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
func (r *receiver) recv(ctx context.Context, m *msg.Recv, routine bool) (op.Completion, error) {
	d := r.domain
	o := d.beginBlocking()
	defer d.driver.Unlock()
	err := fillRecv(o, m)
	if err == nil && ctx.Err() != nil {
		err = context.Cause(ctx)
	}
	if err := r.accept(o, err); err != nil {
		return op.Completion{Kind: op.Recv, ID: m.ID, Err: err}, err
	}
	if err := d.awaitOp(ctx, o); err != nil {
		o.Forgiven = routine
		r.inbox.queue.Cancel(o, err)
	}
	c := o.Completion
	d.pool.Put(o)
	return c, c.Err
}

// Peek describes the message that m would match now, and leaves it in place. It
// ignores m's buffers. It drives the domain once if it finds none.
func (r *receiver) Peek(m msg.Recv) (op.Completion, bool) {
	d := r.domain
	o := d.begin()
	defer d.driver.Unlock()
	defer d.pool.Put(o)
	m.Bufs, m.Multi = nil, false
	if fillRecv(o, &m) != nil || r.closed {
		return op.Completion{}, false
	}
	o.Peer = cmp.Or(r.only, o.Peer)
	if c, found := r.inbox.queue.Peek(o); found {
		return c, true
	}
	d.driver.Poll()
	return r.inbox.queue.Peek(o)
}

// RecvSpace returns how many more receives can be posted now.
func (r *receiver) RecvSpace() int {
	r.domain.driver.Lock()
	defer r.domain.driver.Unlock()
	return r.inbox.account.Free()
}

func postWithID(id uint64) func(*xfer.Op) bool {
	return func(o *xfer.Op) bool { return o.ID == id && !o.Blocking }
}

func (r *receiver) cancelRecv(id uint64) bool {
	isPost := postWithID(id)
	o := r.inbox.queue.Find(func(o *xfer.Op) bool { return r.owns(o) && isPost(o) })
	if o != nil {
		r.inbox.queue.Cancel(o, op.ErrCanceled)
	}
	return o != nil
}
