package fabric

import (
	"context"
	"crypto/tls"

	"github.com/ringfab/ringfab/mr"
	"github.com/ringfab/ringfab/msg"
	"github.com/ringfab/ringfab/op"
	"github.com/ringfab/ringfab/rma"
)

// Link is the way to one peer: that of an [Endpoint], or one of an [RDM]'s. Its methods are
// an Endpoint's, so code that takes a Link works on both. Its receives take only that
// peer's messages, whatever [msg.Recv.From] says, unless they name a claim. On an RDM, an operation
// for a peer that is not connected dials it, a receive too, until the ConnectTimeout.
//
// A Link is a small value that can be copied and compared. It owns nothing, and needs no Close.
// Get one from [Endpoint.Link] or [RDM.Link]: the zero value is as useless as a nil Endpoint.
type Link struct {
	out   *sender
	peer  op.Peer
	from  op.Peer // what its receives name; an Endpoint's hear no other peer anyway
	owner linkOwner
}

// linkOwner has what an Endpoint and an RDM each do in their own way.
type linkOwner interface {
	checkPeer(op.Peer) error
	contextOf(op.Peer) context.Context
	healthOf(op.Peer) Health
	tlsOf(op.Peer) *tls.ConnectionState
}

// Link returns the link to the endpoint's peer.
func (e *Endpoint) Link() Link { return Link{e.out(), e.Peer(), op.AnyPeer, e} }

// Link returns the link to a peer. It does not connect. If the peer is not in the
// address table, the link's operations fail with [op.ErrUnknownPeer].
func (r *RDM) Link(peer op.Peer) Link {
	from := peer
	if peer == op.AnyPeer {
		from = noPeer
	}
	return Link{r.out(), peer, from, r}
}

// noPeer is in no address table. It keeps the link to op.AnyPeer from hearing all of them.
const noPeer = ^op.Peer(0)

// Peer returns the value by which completions name the link's peer.
func (l Link) Peer() op.Peer { return l.peer }

// Context returns a context that ends with the link's connection. [context.Cause] says why.
//
// On an RDM it also ends when the attempts to reach the peer are given up, and when the
// peer is removed. It does not connect. For a peer that is lost it has ended already: ask
// again once that peer is dialled, or has connected anew.
func (l Link) Context() context.Context { return l.owner.contextOf(l.peer) }

// Health is [Endpoint.Health]. It is zero for a peer that is not in an RDM's table.
func (l Link) Health() Health { return l.owner.healthOf(l.peer) }

// TLS is [Endpoint.TLS]. On an RDM it describes the peer's last connection, and is nil until
// there has been one. A peer keeps its identity until it is removed.
func (l Link) TLS() *tls.ConnectionState { return l.owner.tlsOf(l.peer) }

// Register is [Domain.Register] for the link's peer alone.
func (l Link) Register(p []byte, access mr.Access) (*Region, error) {
	return l.RegisterWith(p, access, mr.Options{})
}

// RegisterWith is [Link.Register] with options.
func (l Link) RegisterWith(p []byte, access mr.Access, options mr.Options) (*Region, error) {
	if err := l.owner.checkPeer(l.peer); err != nil {
		return nil, err
	}
	return l.out.domain.register(l.peer, p, access, options)
}

// RegisterFile is [Domain.RegisterFile] for the link's peer alone.
func (l Link) RegisterFile(file mr.FileRange, access mr.Access, options mr.Options) (*Region, error) {
	if err := l.owner.checkPeer(l.peer); err != nil {
		return nil, err
	}
	return l.out.domain.registerFile(l.peer, file, access, options)
}

// PostSend is [Endpoint.PostSend]. The library owns p until the completion with id is read.
func (l Link) PostSend(p []byte, id uint64) error { return l.out.postSend(l.peer, p, id) }

// PostSendMsg is the general form of PostSend.
func (l Link) PostSendMsg(m msg.Send) error { return l.out.postSendMsg(l.peer, &m) }

// PostRecv is [Endpoint.PostRecv]. The library owns p until the completion with id is read.
func (l Link) PostRecv(p []byte, id uint64) error { return l.out.in().postRecv(l.from, p, id) }

// PostRecvMsg is the general form of PostRecv.
func (l Link) PostRecvMsg(m msg.Recv) error {
	m.From = l.from
	return l.out.in().postRecvMsg(&m)
}

// PostWrite is [Endpoint.PostWrite]. The library owns p until the completion with id is read.
func (l Link) PostWrite(p []byte, remote mr.Remote, id uint64) error {
	return l.out.postWrite(l.peer, &rma.Write{Bufs: [][]byte{p}, Remotes: []mr.Remote{remote}, ID: id})
}

// PostWriteMsg is the general form of PostWrite.
func (l Link) PostWriteMsg(w rma.Write) error { return l.out.postWrite(l.peer, &w) }

// PostRead is [Endpoint.PostRead]. The library owns p until the completion with id is read.
func (l Link) PostRead(p []byte, remote mr.Remote, id uint64) error {
	return l.out.postRead(l.peer, &rma.Read{Bufs: [][]byte{p}, Remotes: []mr.Remote{remote}, ID: id})
}

// PostReadMsg is the general form of PostRead.
func (l Link) PostReadMsg(r rma.Read) error { return l.out.postRead(l.peer, &r) }

// PostAtomic is [Endpoint.PostAtomic].
func (l Link) PostAtomic(a rma.Atomic) error { return l.out.postAtomic(l.peer, &a) }

// Send is [Endpoint.Send]. The library owns p until Send returns.
func (l Link) Send(ctx context.Context, p []byte) error {
	return l.out.send(ctx, l.peer, &msg.Send{Bufs: [][]byte{p}})
}

// SendMsg is the general form of Send.
func (l Link) SendMsg(ctx context.Context, m msg.Send) error { return l.out.send(ctx, l.peer, &m) }

// Recv is [Endpoint.Recv]. The library owns p until Recv returns.
func (l Link) Recv(ctx context.Context, p []byte) (int, error) {
	c, err := l.out.in().recv(ctx, &msg.Recv{Bufs: [][]byte{p}, From: l.from}, false)
	return c.Len, err
}

// RecvMsg is the general form of Recv. Its error is also the completion's.
func (l Link) RecvMsg(ctx context.Context, m msg.Recv) (op.Completion, error) {
	m.From = l.from
	return l.out.in().recv(ctx, &m, false)
}

// Peek is [Endpoint.Peek].
func (l Link) Peek(m msg.Recv) (op.Completion, bool) {
	m.From = l.from
	return l.out.in().Peek(m)
}

// Probe is [Endpoint.Probe].
func (l Link) Probe(ctx context.Context, m msg.Recv) (op.Completion, msg.Claim, error) {
	m.From = l.from
	return l.out.in().Probe(ctx, m)
}

// Discard is [Endpoint.Discard].
func (l Link) Discard(m msg.Recv) error {
	m.From = l.from
	return l.out.in().Discard(m)
}

// Write is [Endpoint.Write]. The library owns p until Write returns.
func (l Link) Write(ctx context.Context, p []byte, remote mr.Remote) error {
	return l.out.write(ctx, l.peer, &rma.Write{Bufs: [][]byte{p}, Remotes: []mr.Remote{remote}})
}

// WriteMsg is the general form of Write.
func (l Link) WriteMsg(ctx context.Context, w rma.Write) error { return l.out.write(ctx, l.peer, &w) }

// Read is [Endpoint.Read]. The library owns p until Read returns.
func (l Link) Read(ctx context.Context, p []byte, remote mr.Remote) error {
	return l.out.read(ctx, l.peer, &rma.Read{Bufs: [][]byte{p}, Remotes: []mr.Remote{remote}})
}

// ReadMsg is the general form of Read.
func (l Link) ReadMsg(ctx context.Context, r rma.Read) error { return l.out.read(ctx, l.peer, &r) }

// Atomic is [Endpoint.Atomic].
func (l Link) Atomic(ctx context.Context, a rma.Atomic) (old uint64, err error) {
	return l.out.atomic(ctx, l.peer, &a)
}

// Flush is [Endpoint.Flush], or [RDM.Flush].
func (l Link) Flush(ctx context.Context) error { return l.out.flush(ctx, l.peer) }

// SendSpace is [Endpoint.SendSpace].
func (l Link) SendSpace() int { return l.out.space(l.peer) }

// WaitSendSpace is [Endpoint.WaitSendSpace].
func (l Link) WaitSendSpace(ctx context.Context) error { return l.out.waitSpace(ctx, l.peer) }

// RecvSpace is [Endpoint.RecvSpace]. The links of an RDM share that space.
func (l Link) RecvSpace() int { return l.out.in().RecvSpace() }

// Cancel is [Endpoint.Cancel]. The links of an RDM share their ids, so it looks at the posts of all.
func (l Link) Cancel(id uint64) bool {
	l.out.domain.driver.Lock()
	defer l.out.domain.driver.Unlock()
	return l.out.cancel(id)
}
