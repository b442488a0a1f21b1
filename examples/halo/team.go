package main

import (
	"context"
	"fmt"
	"net/netip"
	"strings"

	"github.com/ringfab/ringfab/fabric"
	"github.com/ringfab/ringfab/msg"
	"github.com/ringfab/ringfab/op"
)

// A tag's high half says what a message is. A hello has its rank in the low half.
const (
	helloTag uint64 = (iota + 1) << 32
	rosterTag
	rowTag
	partialTag
	totalTag

	rankBits = 1<<32 - 1
)

// maxAddrText is room for an address with a zone, and a space.
const maxAddrText = 80

// team is this process's view of all the ranks. Connections are made as needed.
type team struct {
	rank     int
	peers    []op.Peer // by rank
	endpoint *fabric.RDM
	cq       *fabric.CQ
	rows     [2]struct{ out, in []byte } // for the neighbours above and below
}

// join has every rank greet rank 0, which tells each where all the others are.
func join(ctx context.Context, domain *fabric.Domain, o options) (*team, error) {
	cq, err := domain.NewCQ(fabric.CQConfig{})
	if err != nil {
		return nil, err
	}
	endpoint, err := domain.OpenRDM(o.listen, fabric.RDMConfig{Queues: fabric.Queues{CQ: cq}})
	if err != nil {
		return nil, err
	}
	t := &team{rank: o.rank, peers: make([]op.Peer, o.ranks), endpoint: endpoint, cq: cq}
	if o.rank == 0 {
		fmt.Println("listening on", endpoint.Addr())
		return t, t.gather(ctx)
	}
	return t, t.greet(ctx, o.root)
}

func (t *team) gather(ctx context.Context) error {
	roster := make([]string, len(t.peers))
	for range len(t.peers) - 1 {
		hello, err := t.endpoint.RecvMsg(ctx, msg.Recv{Tag: helloTag, Ignore: rankBits, Tagged: true})
		if err != nil {
			return err
		}
		rank := hello.Tag & rankBits
		addr, known := t.endpoint.Lookup(hello.Peer)
		if !known || rank == 0 || rank >= uint64(len(roster)) || roster[rank] != "" {
			return fmt.Errorf("%v claims rank %d of %d, which is not free", addr, rank, len(roster))
		}
		t.peers[rank], roster[rank] = hello.Peer, addr.String()
	}
	message := []byte(strings.Join(roster[1:], " "))
	for rank := 1; rank < len(t.peers); rank++ {
		if err := t.send(ctx, rank, rosterTag, message); err != nil {
			return err
		}
	}
	return nil
}

func (t *team) greet(ctx context.Context, root netip.AddrPort) (err error) {
	if t.peers[0], err = t.endpoint.Insert(root); err != nil {
		return err
	}
	if err := t.send(ctx, 0, helloTag|uint64(t.rank), nil); err != nil {
		return err
	}
	message, err := t.recv(ctx, 0, rosterTag, make([]byte, len(t.peers)*maxAddrText))
	if err != nil {
		return err
	}
	roster := strings.Fields(string(message))
	if len(roster) != len(t.peers)-1 {
		return fmt.Errorf("rank 0 counts %d ranks, not %d", len(roster)+1, len(t.peers))
	}
	for i, text := range roster {
		addr, err := netip.ParseAddrPort(text)
		if err == nil {
			t.peers[i+1], err = t.endpoint.Insert(addr)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (t *team) send(ctx context.Context, to int, tag uint64, p []byte) error {
	return t.endpoint.SendMsg(ctx, t.peers[to], msg.Send{Bufs: [][]byte{p}, Tag: tag, Tagged: true})
}

// recv returns the part of p that the message filled.
func (t *team) recv(ctx context.Context, from int, tag uint64, p []byte) ([]byte, error) {
	c, err := t.endpoint.RecvMsg(ctx, msg.Recv{Bufs: [][]byte{p}, From: t.peers[from], Tag: tag, Tagged: true})
	return p[:c.Len], err
}
