package fabric

import (
	"context"

	"github.com/ringfab/ringfab/internal/cq"
	"github.com/ringfab/ringfab/internal/endpoint"
	"github.com/ringfab/ringfab/internal/mem"
	"github.com/ringfab/ringfab/internal/progress"
	"github.com/ringfab/ringfab/internal/wire"
	"github.com/ringfab/ringfab/internal/xfer"
	"github.com/ringfab/ringfab/msg"
	"github.com/ringfab/ringfab/op"
	"github.com/ringfab/ringfab/rma"
)

// sender has the outgoing calls that Endpoint and RDM share. It takes the lock, and waits.
type sender receiver

func (r *receiver) out() *sender { return (*sender)(r) }
func (s *sender) in() *receiver  { return (*receiver)(s) }

func (s *sender) postSend(to op.Peer, buf []byte, id uint64) error {
	d := s.domain
	d.driver.Lock()
	if s.base.PostFast(to, buf, id, 0, false, false) {
		d.posted()
		d.driver.Unlock()
		return nil
	}
	o := d.pool.Get(xfer.Send)
	return s.post(to, o, fillSend(o, &msg.Send{Bufs: [][]byte{buf}, ID: id}))
}

func (s *sender) postSendMsg(to op.Peer, m *msg.Send) error {
	d := s.domain
	d.driver.Lock()
	if maySendFast(m) && s.base.PostFast(to, m.Bufs[0], m.ID, m.Tag, m.Tagged, m.Silent) {
		d.posted()
		d.driver.Unlock()
		return nil
	}
	o := d.pool.Get(xfer.Send)
	return s.post(to, o, fillSend(o, m))
}

func (s *sender) postWrite(to op.Peer, w *rma.Write) error {
	if mayWriteFast(w) && s.postWriteFast(to, w) {
		return nil
	}
	o, err := s.domain.beginWrite(w)
	return s.post(to, o, err)
}

// postWriteFast reports false if w must take the general path.
func (s *sender) postWriteFast(to op.Peer, w *rma.Write) (posted bool) {
	d, payload, remote := s.domain, w.Bufs[0], wire.IOV(w.Remotes[0])
	remote.Len = uint64(len(payload))
	d.driver.Lock()
	if posted = s.base.PostWriteFast(to, payload, remote, w.ID, w.Silent); posted {
		d.posted()
	}
	d.driver.Unlock()
	return posted
}

func (s *sender) postRead(to op.Peer, r *rma.Read) error {
	o, err := s.domain.beginRead(r)
	return s.post(to, o, err)
}

func (s *sender) postAtomic(to op.Peer, a *rma.Atomic) error {
	o := s.domain.begin(xfer.Atomic)
	return s.post(to, o, fillAtomic(o, a))
}

// post submits an operation from begin, and releases the lock.
func (s *sender) post(to op.Peer, o *xfer.Op, err error) error {
	_, err = s.submit(to, o, err)
	s.domain.driver.Unlock()
	return err
}

// submit accepts o, unless filling it has failed. After an error, o is back in the pool.
func (s *sender) submit(to op.Peer, o *xfer.Op, err error) (tx *endpoint.TxQueue, _ error) {
	// If each of many callers made a long pass here, the goroutines behind them would wait for all.
	leavePass := o.Blocking && o.Len >= wire.BulkFrom && s.domain.driver.Attended()
	hasFile := o.Local != nil
	if err == nil {
		tx, err = s.base.Submit(to, o)
	}
	if err != nil {
		s.domain.pool.Put(o)
		return nil, err
	}
	if hasFile {
		s.domain.disk.Pass()
	}
	if !leavePass {
		s.domain.posted()
	}
	return tx, nil
}

func (s *sender) send(ctx context.Context, to op.Peer, m *msg.Send) error {
	if maySendFast(m) && len(m.Bufs[0]) <= wire.CopyLimit && ctx.Err() == nil && s.sendFast(to, m) {
		return nil
	}
	return s.sendAndWait(ctx, to, m)
}

// sendFast reports false if m must take the general path.
func (s *sender) sendFast(to op.Peer, m *msg.Send) bool {
	d := s.domain
	d.driver.Lock()
	if d.env.Mux.Eager() {
		mem.GrowStack()
	}
	if !s.base.SendFast(to, m.Bufs[0], m.Tag, m.Tagged) {
		d.driver.Unlock()
		return false
	}
	d.posted()
	d.leave()
	return true
}

// sendAndWait stands apart to keep its frame off the stack of a new goroutine that only replies.
func (s *sender) sendAndWait(ctx context.Context, to op.Peer, m *msg.Send) error {
	call := newCall(ctx)
	o := s.domain.begin(xfer.Send)
	_, err := s.call(call, to, o, fillSend(o, m))
	return err
}

func (s *sender) write(ctx context.Context, to op.Peer, w *rma.Write) error {
	call := newCall(ctx)
	o, err := s.domain.beginWrite(w)
	_, err = s.call(call, to, o, err)
	return err
}

func (s *sender) read(ctx context.Context, to op.Peer, r *rma.Read) error {
	call := newCall(ctx)
	o, err := s.domain.beginRead(r)
	_, err = s.call(call, to, o, err)
	return err
}

func (s *sender) atomic(ctx context.Context, to op.Peer, a *rma.Atomic) (uint64, error) {
	call := newCall(ctx)
	o := s.domain.begin(xfer.Atomic)
	return s.call(call, to, o, fillAtomic(o, a))
}

func (s *sender) flush(ctx context.Context, to op.Peer) error {
	call := newCall(ctx)
	o := s.domain.begin(xfer.Flush)
	o.WantsAck = true
	_, err := s.call(call, to, o, nil)
	return err
}

// call submits an operation from begin, waits for it, and releases the lock. It returns
// an atomic's result.
func (s *sender) call(c call, to op.Peer, o *xfer.Op, err error) (uint64, error) {
	d := s.domain
	defer d.leave()
	if o.Blocking = true; err == nil {
		err = c.ended
	}
	tx, err := s.submit(to, o, err)
	if err != nil {
		return 0, xfer.NotSent(err)
	}
	if err := d.awaitOp(c.ctx, o); err != nil {
		d.withdraw(o, err)
	}
	old, err := o.Old, o.Err
	if err == nil && o.Role == xfer.Flush {
		err = tx.TakeLoss(o.Link())
	}
	d.pool.Put(o)
	return old, err
}

// withdraw cancels a blocking operation, and returns once it is done.
func (d *Domain) withdraw(o *xfer.Op, cause error) {
	o.Link().Cancel(o, cause)
	d.awaitStranded(func(stranded *xfer.Op) bool { return stranded == o })
}

// cancel takes back a post, and reports whether there was one. It needs the lock.
func (s *sender) cancel(id uint64) bool {
	if s.base.CancelRecv(id) {
		return true
	}
	o := s.base.FindSend(id)
	if o == nil {
		return false
	}
	o.Link().Cancel(o, op.ErrCanceled)
	s.domain.awaitStranded(func(o *xfer.Op) bool { return s.base.Owns(o) && o.ID == id && !o.Blocking })
	return true
}

// posted follows each outgoing operation that has been accepted.
func (d *Domain) posted() {
	if d.env.Mux.Posted() {
		d.release()
	}
}

// release sends what has gathered. It stands apart so that posted is inlined.
func (d *Domain) release() {
	if d.env.Mux.Release() {
		d.driver.NotePass()
	}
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

func (s *sender) space(to op.Peer) int {
	s.domain.driver.Lock()
	defer s.domain.driver.Unlock()
	tx, err := s.base.Tx(to)
	if err != nil {
		return 0
	}
	return tx.Quota.Free()
}

func (s *sender) waitSpace(ctx context.Context, to op.Peer) error {
	wait := progress.NewContext(ctx)
	s.domain.driver.Lock()
	defer s.domain.driver.Unlock()
	for {
		tx, err := s.base.Tx(to)
		if err != nil {
			return err
		}
		quota := &tx.Quota
		if quota.Free() > 0 {
			return nil
		}
		if quota.CQ != nil && quota.CQ.Closed {
			return cq.ErrClosed
		}
		signal := quota.Obstacle()
		changed := func() bool {
			_, err := s.base.Tx(to)
			return err != nil || quota.Free() > 0 || quota.Obstacle() != signal || (quota.CQ != nil && quota.CQ.Closed)
		}
		err = s.domain.await(wait, signal, changed)
		if quota.Shared.PassOn(); err != nil {
			return err
		}
	}
}
