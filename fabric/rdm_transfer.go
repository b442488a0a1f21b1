package fabric

import (
	"context"

	"github.com/ringfab/ringfab/mr"
	"github.com/ringfab/ringfab/msg"
	"github.com/ringfab/ringfab/op"
	"github.com/ringfab/ringfab/rma"
)

// PostSend is [Endpoint.PostSend] to a peer. The library owns p until the
// completion with id is read.
func (r *RDM) PostSend(to op.Peer, p []byte, id uint64) error { return r.out().postSend(to, p, id) }

// PostSendMsg is the general form of PostSend.
func (r *RDM) PostSendMsg(to op.Peer, m msg.Send) error { return r.out().postSendMsg(to, &m) }

// PostWrite is [Endpoint.PostWrite] to a peer. The library owns p until the
// completion with id is read.
func (r *RDM) PostWrite(to op.Peer, p []byte, remote mr.Remote, id uint64) error {
	return r.Link(to).PostWrite(p, remote, id)
}

// PostWriteMsg is the general form of PostWrite.
func (r *RDM) PostWriteMsg(to op.Peer, w rma.Write) error { return r.out().postWrite(to, &w) }

// PostRead is [Endpoint.PostRead] from a peer. The library owns p until the
// completion with id is read.
func (r *RDM) PostRead(from op.Peer, p []byte, remote mr.Remote, id uint64) error {
	return r.Link(from).PostRead(p, remote, id)
}

// PostReadMsg is the general form of PostRead.
func (r *RDM) PostReadMsg(from op.Peer, read rma.Read) error { return r.out().postRead(from, &read) }

// PostAtomic is [Endpoint.PostAtomic] at a peer.
func (r *RDM) PostAtomic(at op.Peer, a rma.Atomic) error { return r.out().postAtomic(at, &a) }

// Send is [Endpoint.Send] to a peer. The library owns p until Send returns.
func (r *RDM) Send(ctx context.Context, to op.Peer, p []byte) error {
	return r.out().send(ctx, to, &msg.Send{Bufs: [][]byte{p}})
}

// SendMsg is the general form of Send.
func (r *RDM) SendMsg(ctx context.Context, to op.Peer, m msg.Send) error {
	return r.out().send(ctx, to, &m)
}

// Recv waits for the next untagged message from any peer, and returns how many
// bytes of p it filled and who sent it. The library owns p until Recv returns.
func (r *RDM) Recv(ctx context.Context, p []byte) (int, op.Peer, error) {
	c, err := r.RecvMsg(ctx, msg.Recv{Bufs: [][]byte{p}})
	return c.Len, c.Peer, err
}

// Write is [Endpoint.Write] to a peer. The library owns p until Write returns.
func (r *RDM) Write(ctx context.Context, to op.Peer, p []byte, remote mr.Remote) error {
	return r.Link(to).Write(ctx, p, remote)
}

// WriteMsg is the general form of Write.
func (r *RDM) WriteMsg(ctx context.Context, to op.Peer, w rma.Write) error {
	return r.out().write(ctx, to, &w)
}

// Read is [Endpoint.Read] from a peer. The library owns p until Read returns.
func (r *RDM) Read(ctx context.Context, from op.Peer, p []byte, remote mr.Remote) error {
	return r.Link(from).Read(ctx, p, remote)
}

// ReadMsg is the general form of Read.
func (r *RDM) ReadMsg(ctx context.Context, from op.Peer, read rma.Read) error {
	return r.out().read(ctx, from, &read)
}

// Atomic is [Endpoint.Atomic] at a peer.
func (r *RDM) Atomic(ctx context.Context, at op.Peer, a rma.Atomic) (old uint64, err error) {
	return r.out().atomic(ctx, at, &a)
}

// Flush is [Endpoint.Flush] for one peer. If an earlier connection to it broke while
// Local operations may have been on their way, it fails once with [op.ErrOutcomeUnknown].
func (r *RDM) Flush(ctx context.Context, to op.Peer) error { return r.out().flush(ctx, to) }

// Cancel is [Endpoint.Cancel], over all peers.
func (r *RDM) Cancel(id uint64) bool { return r.Link(op.AnyPeer).Cancel(id) }

// SendSpace is [Endpoint.SendSpace] for one peer.
func (r *RDM) SendSpace(to op.Peer) int { return r.out().space(to) }

// WaitSendSpace is [Endpoint.WaitSendSpace] for one peer.
func (r *RDM) WaitSendSpace(ctx context.Context, to op.Peer) error { return r.out().waitSpace(ctx, to) }
