package netload

import (
	"cmp"
	"context"
	"crypto/tls"
	"encoding/binary"
	"fmt"
	"io"
	"net"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/ringfab/ringfab/bench/internal/disk"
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
	responders []responder // of the first connections; the others lead to the file
	files      *fileServer
	calls      bool // the test is rpc
}

type responder struct {
	request []byte
	replies [][]byte // none if the test has none, and in rpc one for each caller
}

// Accept takes the run's connections from the listener, and closes it. They have TLS unless config is nil.
// The file, if the plan has one, remains the caller's.
func Accept(ctx context.Context, listener net.Listener, config *tls.Config, p plan.Plan, token uint64, file *disk.File) (*Server, error) {
	stop := func() { _ = listener.Close() }
	defer stop()
	defer context.AfterFunc(ctx, stop)()
	toMemory, toFile := connCounts(p)
	s := &Server{
		conns: make(conns, toMemory+toFile), responders: make([]responder, toMemory),
		files: newFileServer(p, file), calls: p.Test.Verb == plan.Call,
	}
	requestSize, replySize, replies := payloadSizes(p)
	replyFrames := 0
	if s.calls {
		replyFrames = p.Window
	} else if replies {
		replyFrames = 1
	}
	for missing := len(s.conns); missing > 0; {
		socket, err := listener.Accept()
		if err != nil {
			s.Close()
			return nil, err
		}
		if config != nil {
			socket = secure(socket, tls.Server, config, p.NetBuffer()) // the first read shakes hands
		}
		index, ok := readGreeting(socket, token)
		if !ok || index >= uint32(len(s.conns)) || s.conns[index] != nil {
			_ = socket.Close() // a stranger
			continue
		}
		if missing--; int(index) >= toMemory {
			s.conns[index] = newFileConn(socket, int(index), p, p.WritesFile())
			continue
		}
		s.conns[index] = newConn(socket, int(index), p, requestSize)
		r := &s.responders[index]
		r.request = newFrame(requestSize)[headerSize:]
		for range replyFrames {
			r.replies = append(r.replies, newFrame(replySize))
		}
	}
	return s, nil
}

func readGreeting(socket net.Conn, token uint64) (index uint32, ok bool) {
	var greeting [greetingSize]byte
	if socket.SetDeadline(time.Now().Add(greetingTimeout)) != nil {
		return 0, false
	}
	if _, err := io.ReadFull(socket, greeting[:]); err != nil || socket.SetDeadline(time.Time{}) != nil {
		return 0, false
	}
	return binary.BigEndian.Uint32(greeting[8:]), binary.BigEndian.Uint64(greeting[:]) == token
}

// Close ends the run.
func (s *Server) Close() {
	s.conns.Close()
	s.files.close()
}

// Respond serves one phase.
func (s *Server) Respond(ctx context.Context) error {
	return s.each(ctx, func(c *conn) error {
		if err := s.serve(c); err != nil {
			return err
		}
		return c.writeFence()
	})
}

func (s *Server) serve(c *conn) error {
	switch {
	case c.index >= len(s.responders):
		return s.files.serve(c)
	case s.calls:
		return s.responders[c.index].serveCalls(c)
	}
	return s.responders[c.index].serveInOrder(c)
}

// readRequest returns fenceCaller at the end of the phase.
func (r *responder) readRequest(c *conn) (caller, sequence uint32, err error) {
	if caller, sequence, err = c.readHeader(); err == nil && caller != fenceCaller {
		err = c.readPayload(r.request, caller, sequence)
	}
	return caller, sequence, err
}

func (r *responder) serveInOrder(c *conn) error {
	for {
		if err := c.flushBefore(len(r.request)); err != nil {
			return err
		}
		caller, sequence, err := r.readRequest(c)
		if err != nil || caller == fenceCaller {
			return err
		}
		if len(r.replies) > 0 {
			if err := c.send(r.replies[0], caller, sequence); err != nil {
				return err
			}
		}
	}
}

// serveCalls starts a goroutine for each request.
func (r *responder) serveCalls(c *conn) error {
	out := &sharedWriter{out: &c.out}
	var handlers errgroup.Group
	handlers.SetLimit(plan.HandlersPerCaller * len(r.replies))
	for {
		caller, sequence, err := r.readRequest(c)
		if err == nil && caller != fenceCaller && caller >= uint32(len(r.replies)) {
			err = fmt.Errorf("a request from caller %d of %d", caller, len(r.replies))
		}
		if err != nil {
			_ = c.Close() // ends the handlers that are writing
		}
		if err != nil || caller == fenceCaller {
			return cmp.Or(err, handlers.Wait())
		}
		out.calls.Add(1)
		handlers.Go(func() error {
			defer out.calls.Add(-1)
			return out.write(c.stamp(r.replies[caller], caller, sequence))
		})
	}
}
