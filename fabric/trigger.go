package fabric

import (
	"github.com/ringfab/ringfab/internal/xfer"
	"github.com/ringfab/ringfab/msg"
	"github.com/ringfab/ringfab/op"
	"github.com/ringfab/ringfab/rma"
)

// Trigger makes posts that start when a counter reaches a value, with no help from the program.
//
// Such a post has its place in the send queue and the CQ at once, and the library owns its
// buffers from then on. But it reads them only when it starts, unless it is injected, so whatever
// the counter counts may fill them first. It takes its place in posting order then too.
// Those with the same value start in the order of their posts.
//
// Until it starts, it ends with [op.ErrNotSent] if it is cancelled, or if its connection
// ends or begins to shut down. Flush does not wait for it.
type Trigger struct {
	out     *sender
	to      op.Peer
	counter *Counter
	value   uint64
}

// After returns a trigger that fires once n operations in all have succeeded on a counter
// of the endpoint's domain. Failures do not count, so they never start anything.
func (e *Endpoint) After(counter *Counter, n uint64) Trigger { return e.Link().After(counter, n) }

// After is [Endpoint.After]. On an RDM the trigger's first post connects, without waiting for the counter.
func (l Link) After(counter *Counter, n uint64) Trigger { return Trigger{l.out, l.peer, counter, n} }

// PostSendMsg is [Endpoint.PostSendMsg] that waits for the trigger.
func (t Trigger) PostSendMsg(m msg.Send) error {
	o := t.out.domain.begin(xfer.Send)
	return t.post(o, fillSend(o, &m))
}

// PostWriteMsg is [Endpoint.PostWriteMsg] that waits for the trigger.
func (t Trigger) PostWriteMsg(w rma.Write) error { return t.post(t.out.domain.beginWrite(&w)) }

// PostReadMsg is [Endpoint.PostReadMsg] that waits for the trigger.
func (t Trigger) PostReadMsg(r rma.Read) error { return t.post(t.out.domain.beginRead(&r)) }

// PostAtomic is [Endpoint.PostAtomic] that waits for the trigger.
func (t Trigger) PostAtomic(a rma.Atomic) error {
	o := t.out.domain.begin(xfer.Atomic)
	return t.post(o, fillAtomic(o, &a))
}

func (t Trigger) post(o *xfer.Op, err error) error {
	if t.counter == nil || t.counter.domain != t.out.domain {
		err = invalid("a trigger needs a counter of the endpoint's domain")
	} else {
		o.Trigger = t.counter.counts.NewTrigger(t.value)
	}
	return t.out.post(t.to, o, err)
}
