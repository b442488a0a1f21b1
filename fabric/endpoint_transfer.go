package fabric

import (
	"context"

	"github.com/ringfab/ringfab/mr"
	"github.com/ringfab/ringfab/msg"
	"github.com/ringfab/ringfab/rma"
)

// PostSend posts p as one message, at the Local level. The library owns p until
// the completion with id is read. A full queue gives [op.ErrQueueFull].
func (e *Endpoint) PostSend(p []byte, id uint64) error { return e.out().postSend(e.Peer(), p, id) }

// PostSendMsg is the general form of PostSend.
func (e *Endpoint) PostSendMsg(m msg.Send) error { return e.out().postSendMsg(e.Peer(), &m) }

// PostWrite posts a write of p to the start of a remote range, at the Delivered
// level. The library owns p until the completion with id is read.
func (e *Endpoint) PostWrite(p []byte, remote mr.Remote, id uint64) error {
	return e.Link().PostWrite(p, remote, id)
}

// PostWriteMsg is the general form of PostWrite.
func (e *Endpoint) PostWriteMsg(w rma.Write) error { return e.out().postWrite(e.Peer(), &w) }

// PostRead posts a read that fills p from the start of a remote range. The
// library owns p until the completion with id is read.
func (e *Endpoint) PostRead(p []byte, remote mr.Remote, id uint64) error {
	return e.Link().PostRead(p, remote, id)
}

// PostReadMsg is the general form of PostRead.
func (e *Endpoint) PostReadMsg(r rma.Read) error { return e.out().postRead(e.Peer(), &r) }

// PostAtomic posts an atomic operation. Its completion's Data is the old value.
func (e *Endpoint) PostAtomic(a rma.Atomic) error { return e.out().postAtomic(e.Peer(), &a) }

// Send sends p as one message, at the Local level. The library owns p until Send
// returns, but the message may not have left yet: Flush or Shutdown before closing.
//
// If ctx or the connection ends first, the error wraps [op.ErrNotSent] or
// [op.ErrOutcomeUnknown], as it does for the other blocking calls. An ended ctx
// acts as [Endpoint.Cancel], so a message that has begun to leave goes on and succeeds.
//
// While a blocking call of 128 KiB or more is pending, other goroutines' operations may pass it.
func (e *Endpoint) Send(ctx context.Context, p []byte) error {
	return e.out().send(ctx, e.Peer(), &msg.Send{Bufs: [][]byte{p}})
}

// SendMsg is the general form of Send.
func (e *Endpoint) SendMsg(ctx context.Context, m msg.Send) error {
	return e.out().send(ctx, e.Peer(), &m)
}

// Write writes p to the start of a remote range, and waits until it is in place.
// The library owns p until Write returns.
func (e *Endpoint) Write(ctx context.Context, p []byte, remote mr.Remote) error {
	return e.Link().Write(ctx, p, remote)
}

// WriteMsg is the general form of Write.
func (e *Endpoint) WriteMsg(ctx context.Context, w rma.Write) error {
	return e.out().write(ctx, e.Peer(), &w)
}

// Read fills p from the start of a remote range. The library owns p until Read
// returns. After an error p may hold anything.
func (e *Endpoint) Read(ctx context.Context, p []byte, remote mr.Remote) error {
	return e.Link().Read(ctx, p, remote)
}

// ReadMsg is the general form of Read.
func (e *Endpoint) ReadMsg(ctx context.Context, r rma.Read) error {
	return e.out().read(ctx, e.Peer(), &r)
}

// Atomic carries out an atomic operation, and returns the word's old value.
func (e *Endpoint) Atomic(ctx context.Context, a rma.Atomic) (old uint64, err error) {
	return e.out().atomic(ctx, e.Peer(), &a)
}

// Flush waits until every earlier send and write, Unordered or not, has reached the peer's library.
// A write to a file is then in the file, and synced if it is Durable.
// On an endpoint with no CQ, it also reports a Local write that the peer refused.
func (e *Endpoint) Flush(ctx context.Context) error { return e.out().flush(ctx, e.Peer()) }

// Cancel takes back a pending post with id, a receive before any other, and
// reports whether there was one. Its completion is ready when Cancel returns,
// with [op.ErrCanceled]; but a Local send or write that has begun goes on from a
// copy, and succeeds. If more than 64 MiB of a frame are unsent, or the kernel
// holds it for a zero-copy send, the connection is aborted as by [Endpoint.Close].
// A message has begun, for this, once it has been announced to libfabric.
func (e *Endpoint) Cancel(id uint64) bool { return e.Link().Cancel(id) }

// SendSpace returns how many more outgoing operations can be posted now.
func (e *Endpoint) SendSpace() int { return e.out().space(e.Peer()) }

// WaitSendSpace waits until SendSpace is not zero. If the CQ is what is full,
// another goroutine must read it.
func (e *Endpoint) WaitSendSpace(ctx context.Context) error { return e.out().waitSpace(ctx, e.Peer()) }
