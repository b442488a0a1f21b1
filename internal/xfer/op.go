// Package xfer holds what messages and RMA share: the pooled record of an
// operation, its queues, and the link that orders one connection's frames.
// The domain's lock guards all of it.
package xfer

import (
	"github.com/ringfab/ringfab/internal/mem"
	"github.com/ringfab/ringfab/internal/progress"
	"github.com/ringfab/ringfab/internal/wire"
	"github.com/ringfab/ringfab/op"
)

// Op is a caller's operation, from its post until it finishes. With
// no Account it is the library's own: a reply, or the orphan that keeps a
// cancelled operation's place.
type Op struct {
	op.Completion
	state
	Bufs   Span
	Signal progress.Signal // raised when a blocking operation is done

	ranges [op.MaxSegments]wire.IOV
}

// state is the part of an Op that reuse must zero.
type state struct {
	prev, next *Op
	queue      *Queue

	Account *Account
	Ledger  *Ledger

	// Position is where its frame ends in the stream; while it waits for an ack, how
	// many Local operations went before it; for a receive, its place in posting order.
	Position uint64
	Mask     uint64 // a receive's Ignore, or an atomic's Compare
	owned    []byte // the pooled copy of an injected payload

	MinFree int32 // not 0 for a multi-receive
	Carved  int32 // its messages that are still arriving

	Frame      wire.Op // what a reply is
	Flags      wire.Flags
	Code       uint8
	rangeCount uint8
	Trailer    [wire.TrailerSize]byte

	Tagged, Acked, Silent, Inject bool
	Blocking, Done, Uncounted     bool
	Forgiven                      bool // a failure is not counted
	// Lasting makes a send complete only once it would arrive even if the process exited.
	Lasting bool
}

// Ranges returns the remote ranges.
func (o *Op) Ranges() []wire.IOV { return o.ranges[:o.rangeCount] }

// AddRange appends a remote range.
func (o *Op) AddRange(iov wire.IOV) {
	o.ranges[o.rangeCount] = iov
	o.rangeCount++
}

// Pool reuses a domain's operations and buffers.
type Pool struct {
	Bytes mem.Pool
	ops   mem.Spares[Op]

	// Stranded are the operations whose connection has ended while the kernel holds
	// their buffers for a zero-copy send. Released is raised when some finish.
	Stranded Queue
	Released progress.Signal
}

// Get returns a blank operation.
func (p *Pool) Get() *Op { return p.ops.Get() }

// Put takes back an operation that is in no queue.
func (p *Pool) Put(o *Op) {
	if o.owned != nil {
		p.Bytes.Put(o.owned)
	}
	o.Completion = op.Completion{} // one by one: a tuple would go through temporaries
	o.state = state{}
	o.Bufs.Clear()
	p.ops.Put(o)
}

// Keep prepares o to outlive its post: an injected payload is copied. If that
// faults, it finishes o and reports false.
func (p *Pool) Keep(o *Op) bool {
	if !o.Inject || o.owned != nil {
		return true
	}
	o.owned = p.Bytes.Get(o.Len)
	if !o.Bufs.CopyTo(o.owned) {
		p.Finish(o, NotSent(ErrFault))
		return false
	}
	o.Bufs.Clear()
	o.Bufs.Add(o.owned)
	return true
}

// Finish ends an operation that is in no queue, and so gives its buffers back.
func (p *Pool) Finish(o *Op, err error) {
	account := o.Account
	if account == nil {
		p.Put(o)
		return
	}
	o.Err, o.Done = err, true
	if !o.Uncounted && (err == nil || !o.Forgiven) {
		o.Ledger.Record(o.Kind, o.Len, err)
	}
	account.Pending--
	account.Space.Raise()
	switch {
	case o.Blocking:
		o.Signal.Raise()
		return
	case o.Silent && err == nil:
		account.CQ.release()
	default:
		*account.CQ.push() = o.Completion
	}
	p.Put(o)
}
