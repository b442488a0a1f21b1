package xfer

import (
	"github.com/ringfab/ringfab/internal/cq"
	"github.com/ringfab/ringfab/internal/mem"
	"github.com/ringfab/ringfab/internal/progress"
	"github.com/ringfab/ringfab/op"
)

// Pool is where a domain's operations begin and end. It reuses their records and buffers.
type Pool struct {
	Bytes mem.Pool
	// Taken and Returned count the records that have left the pool, and that are back.
	Taken, Returned uint64

	// Stranded holds the operations of that stage. Released is raised when some finish.
	Stranded Queue
	Released progress.Signal

	ops mem.Spares[Op]
}

// Get returns a blank operation.
func (p *Pool) Get(role Role) *Op {
	o := p.ops.Get()
	o.Become(New)
	o.Role = role
	p.Taken++
	return o
}

// GetWithBuffer is Get for a record that has n bytes of its own, until DropBuffer or Put.
func (p *Pool) GetWithBuffer(role Role, n int) *Op {
	o := p.Get(role)
	o.Len, o.copied = n, p.Bytes.Get(n)
	o.Bufs.Add(o.copied)
	return o
}

// DropBuffer takes those back.
func (p *Pool) DropBuffer(o *Op) {
	p.Bytes.Put(o.copied)
	o.Len, o.copied = 0, nil
	o.Bufs.Clear()
}

// Put takes back an operation that is done, or that no caller waits for.
func (p *Pool) Put(o *Op) {
	if o.stage == Free || o.queue != nil || o.list != nil {
		o.misused("cannot go back to the pool")
	}
	if o.copied != nil {
		p.Bytes.Put(o.copied)
	}
	if o.Role == Piece && o.Chunk != nil {
		o.Chunk.Release()
	}
	if o.Trigger != nil {
		o.Trigger.Release()
	}
	o.fields = fields{}
	o.Bufs.Clear()
	p.ops.Put(o)
	p.Returned++
}

// Admit accepts a caller's operation, if its quota has room.
func (o *Op) Admit(quota *cq.Quota, stats *cq.Stats) error {
	switch {
	case o.Blocking:
		quota.Add(1)
	case quota.Admits() && !quota.Shared.IsFull():
		quota.Reserve()
		quota.Shared.Reserve()
	default:
		return quota.WhyNot(stats)
	}
	o.Quota, o.Stats = quota, stats
	return nil
}

// Finish ends an operation that is in no queue, and so gives its buffers back. Unless
// it is a blocking call's, its record is then no longer to be looked at.
func (p *Pool) Finish(o *Op, err error) {
	if o.stage == Free || o.stage == Done || o.queue != nil {
		o.misused("cannot finish")
	}
	if o.stage = Done; o.list != nil {
		o.list.remove(o)
	}
	quota := o.Quota
	if o.Err = err; quota == nil {
		if o.isPart() {
			o.Chunk.Notify()
		} else {
			p.Put(o)
		}
		return
	}
	if o.Role.isCounted() && (err == nil || !o.Forgiven) {
		o.Stats.Record(o.Role.Kind(), o.moved(), err)
	}
	quota.Space.Raise()
	switch {
	case o.Blocking:
		quota.Add(-1)
		o.Signal.Raise()
		return
	case o.Silent && err == nil:
		quota.Release()
	default:
		o.Describe(quota.Commit())
	}
	quota.Shared.Release()
	p.Put(o)
}

// Report ends a part of a multi-receive, whose entry has no slot reserved.
func (p *Pool) Report(part *Op, to *cq.CQ, err error) {
	var entry op.Completion
	part.Err = err
	part.Describe(&entry)
	part.Stats.Record(op.Recv, part.Placed, err)
	to.Report(entry)
	p.Put(part)
}

// copyPayload gives to a copy of from's payload, and reports false if that faults.
func (p *Pool) copyPayload(to, from *Op) bool {
	to.copied = p.Bytes.Get(from.Len)
	ok := from.Bufs.CopyTo(to.copied)
	to.Bufs.Clear()
	to.Bufs.Add(to.copied)
	return ok
}
