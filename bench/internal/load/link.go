package load

import (
	"context"

	"github.com/ringfab/ringfab/fabric"
	"github.com/ringfab/ringfab/mr"
	"github.com/ringfab/ringfab/msg"
	"github.com/ringfab/ringfab/op"
	"github.com/ringfab/ringfab/rma"
)

// Path leads to the other side: a connected endpoint, or else a connectionless
// one and its peer. It is no interface, so that the hot loops make direct calls.
type Path struct {
	Endpoint *fabric.Endpoint
	RDM      *fabric.RDM
	Peer     op.Peer
}

// link is one measured connection.
type link struct {
	Path
	tally
	// Payloads of a verified run are numbered across its phases.
	nextOut, nextIn uint64
}

// tally is a link's state within one phase.
type tally struct {
	streaming bool  // a completed transfer is followed by another
	inFlight  int   // our transfers that have not completed
	started   int64 // our transfers
	arrived   int64 // the peer's transfers, of the kinds that we see

	sentFence, gotFence, finished bool
	peerStarted                   int64 // as the peer's fence says
}

// Health describes the path's connection.
func (p *Path) Health() fabric.Health {
	if p.Endpoint != nil {
		return p.Endpoint.Health()
	}
	health, _ := p.RDM.Health(p.Peer) // an unknown peer is one that is not connected
	return health
}

func (p *Path) postSend(buf []byte, id uint64) error {
	if p.Endpoint != nil {
		return p.Endpoint.PostSend(buf, id)
	}
	return p.RDM.PostSend(p.Peer, buf, id)
}

func (p *Path) postSendMsg(m *msg.Send) error {
	if p.Endpoint != nil {
		return p.Endpoint.PostSendMsg(*m)
	}
	return p.RDM.PostSendMsg(p.Peer, *m)
}

func (p *Path) postTaggedSend(buf []byte, tag, id uint64, level op.Level) error {
	if p.Endpoint != nil {
		return p.Endpoint.PostSendMsg(msg.Send{Bufs: [][]byte{buf}, Tagged: true, Tag: tag, ID: id, Level: level})
	}
	return p.RDM.PostSendMsg(p.Peer, msg.Send{Bufs: [][]byte{buf}, Tagged: true, Tag: tag, ID: id, Level: level})
}

func (p *Path) postTaggedRecv(buf []byte, tag, id uint64) error {
	if p.Endpoint != nil {
		return p.Endpoint.PostRecvMsg(msg.Recv{Bufs: [][]byte{buf}, Tagged: true, Tag: tag, ID: id})
	}
	return p.RDM.PostRecvMsg(msg.Recv{Bufs: [][]byte{buf}, Tagged: true, Tag: tag, ID: id})
}

func (p *Path) postRecv(buf []byte, id uint64) error {
	if p.Endpoint != nil {
		return p.Endpoint.PostRecv(buf, id)
	}
	return p.RDM.PostRecv(buf, id)
}

func (p *Path) postRecvMsg(m *msg.Recv) error {
	if p.Endpoint != nil {
		return p.Endpoint.PostRecvMsg(*m)
	}
	return p.RDM.PostRecvMsg(*m)
}

func (p *Path) postWriteMsg(w *rma.Write) error {
	if p.Endpoint != nil {
		return p.Endpoint.PostWriteMsg(*w)
	}
	return p.RDM.PostWriteMsg(p.Peer, *w)
}

func (p *Path) postRead(buf []byte, remote mr.Remote, id uint64) error {
	if p.Endpoint != nil {
		return p.Endpoint.PostRead(buf, remote, id)
	}
	return p.RDM.PostRead(p.Peer, buf, remote, id)
}

func (p *Path) postReadMsg(r *rma.Read) error {
	if p.Endpoint != nil {
		return p.Endpoint.PostReadMsg(*r)
	}
	return p.RDM.PostReadMsg(p.Peer, *r)
}

func (p *Path) postAtomic(a *rma.Atomic) error {
	if p.Endpoint != nil {
		return p.Endpoint.PostAtomic(*a)
	}
	return p.RDM.PostAtomic(p.Peer, *a)
}

func (p *Path) sendMsg(ctx context.Context, m *msg.Send) error {
	if p.Endpoint != nil {
		return p.Endpoint.SendMsg(ctx, *m)
	}
	return p.RDM.SendMsg(ctx, p.Peer, *m)
}

func (p *Path) writeMsg(ctx context.Context, w *rma.Write) error {
	if p.Endpoint != nil {
		return p.Endpoint.WriteMsg(ctx, *w)
	}
	return p.RDM.WriteMsg(ctx, p.Peer, *w)
}

func (p *Path) read(ctx context.Context, buf []byte, remote mr.Remote) error {
	if p.Endpoint != nil {
		return p.Endpoint.Read(ctx, buf, remote)
	}
	return p.RDM.Read(ctx, p.Peer, buf, remote)
}

func (p *Path) recvMsg(ctx context.Context, m *msg.Recv) (op.Completion, error) {
	if p.Endpoint != nil {
		return p.Endpoint.RecvMsg(ctx, *m)
	}
	return p.RDM.RecvMsg(ctx, *m)
}
