package main

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/netip"

	"github.com/ringfab/ringfab/fabric"
	"github.com/ringfab/ringfab/msg"
	"github.com/ringfab/ringfab/op"
)

// network carries one rank's messages, in order between each pair of ranks.
type network interface {
	send(ctx context.Context, to int, p []byte) error
	recv(ctx context.Context, from int, p []byte) error
}

type rdm struct {
	*fabric.RDM
	peers []op.Peer
}

func (r *rdm) send(ctx context.Context, to int, p []byte) error { return r.Send(ctx, r.peers[to], p) }

func (r *rdm) recv(ctx context.Context, from int, p []byte) error {
	_, err := r.RecvMsg(ctx, msg.Recv{Bufs: [][]byte{p}, From: r.peers[from]})
	return err
}

// mesh has a connection to each other rank. The one goroutine reads and writes
// them itself, with one system call for a message.
type mesh []net.Conn

func (m mesh) send(_ context.Context, to int, p []byte) error {
	_, err := m[to].Write(p)
	return err
}

func (m mesh) recv(_ context.Context, from int, p []byte) error {
	_, err := io.ReadFull(m[from], p)
	return err
}

// join prints this rank's addresses, reads everyone's, and connects both networks.
func join(ctx context.Context, domain *fabric.Domain) (*rdm, mesh, error) {
	endpoint, err := domain.OpenRDM("127.0.0.1:0", fabric.RDMConfig{})
	if err != nil {
		return nil, nil, err
	}
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", "127.0.0.1:0")
	if err != nil {
		return nil, nil, err
	}
	defer listener.Close()
	fmt.Println(endpoint.Addr(), listener.Addr())

	ours, theirs := &rdm{endpoint, make([]op.Peer, *size)}, make(mesh, *size)
	for other := range *size {
		var rdmAddr, tcpAddr string
		if _, err := fmt.Scanln(&rdmAddr, &tcpAddr); err != nil {
			return nil, nil, err
		}
		if ours.peers[other], err = endpoint.Insert(netip.MustParseAddrPort(rdmAddr)); err == nil && other < *rank {
			err = theirs.dial(ctx, other, tcpAddr)
		}
		if err != nil {
			return nil, nil, err
		}
	}
	for range *size - *rank - 1 {
		if err := theirs.accept(listener); err != nil {
			return nil, nil, err
		}
	}
	return ours, theirs, nil
}

func (m mesh) dial(ctx context.Context, other int, addr string) (err error) {
	if m[other], err = new(net.Dialer).DialContext(ctx, "tcp", addr); err != nil {
		return err
	}
	return m.send(ctx, other, []byte{byte(*rank)})
}

func (m mesh) accept(listener net.Listener) error {
	conn, err := listener.Accept()
	if err != nil {
		return err
	}
	var other [1]byte
	if _, err := io.ReadFull(conn, other[:]); err != nil {
		return err
	}
	if int(other[0]) >= len(m) {
		return fmt.Errorf("a connection from rank %d of %d", other[0], len(m))
	}
	m[other[0]] = conn
	return nil
}
