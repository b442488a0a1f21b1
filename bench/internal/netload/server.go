package netload

import (
	"bufio"
	"context"
	"encoding/binary"
	"io"
	"net"
	"time"

	"github.com/ringfab/ringfab/bench/internal/plan"
)

// A connection opens with the run's token and its own index.
const (
	greetingSize    = 12
	greetingTimeout = 2 * time.Second
)

// Server is the answering side of one run.
type Server struct {
	conns
	responders []responder
}

type responder struct {
	out            *bufio.Writer
	request, reply []byte // reply is nil if the test has none
}

// Accept takes the run's connections from the listener, and closes it.
func Accept(ctx context.Context, listener net.Listener, p plan.Plan, token uint64) (*Server, error) {
	stop := func() { _ = listener.Close() }
	defer stop()
	defer context.AfterFunc(ctx, stop)()
	s := &Server{conns: make(conns, p.Conns), responders: make([]responder, p.Conns)}
	requestSize, replySize, replies := payloadSizes(p)
	for missing := p.Conns; missing > 0; {
		socket, err := listener.Accept()
		if err != nil {
			s.Close()
			return nil, err
		}
		index, ok := readGreeting(socket, token)
		if !ok || index >= uint32(p.Conns) || s.conns[index] != nil {
			_ = socket.Close() // a stranger
			continue
		}
		s.conns[index] = newConn(socket, int(index), p.Verify)
		s.responders[index] = responder{out: bufio.NewWriterSize(socket, bufferSize), request: newFrame(requestSize)[headerSize:]}
		if replies {
			s.responders[index].reply = newFrame(replySize)
		}
		missing--
	}
	return s, nil
}

func readGreeting(socket net.Conn, token uint64) (index uint32, ok bool) {
	var greeting [greetingSize]byte
	if socket.SetReadDeadline(time.Now().Add(greetingTimeout)) != nil {
		return 0, false
	}
	if _, err := io.ReadFull(socket, greeting[:]); err != nil || socket.SetReadDeadline(time.Time{}) != nil {
		return 0, false
	}
	return binary.BigEndian.Uint32(greeting[8:]), binary.BigEndian.Uint64(greeting[:]) == token
}

// Respond serves one phase.
func (s *Server) Respond(ctx context.Context) error {
	return s.each(ctx, func(c *conn) error { return s.responders[c.index].serve(c) })
}

func (r *responder) serve(c *conn) error {
	for {
		if c.in.Buffered() < headerSize+len(r.request) {
			if err := r.out.Flush(); err != nil {
				return err
			}
		}
		caller, sequence, err := c.readHeader()
		if err != nil {
			return err
		}
		if caller == fenceCaller {
			if err := r.out.Flush(); err != nil {
				return err
			}
			return c.writeFence()
		}
		if err := c.readPayload(r.request, caller, sequence); err != nil {
			return err
		}
		if r.reply == nil {
			continue
		}
		if _, err := r.out.Write(c.stamp(r.reply, caller, sequence)); err != nil {
			return err
		}
	}
}
