package rpc

import (
	"context"
	"crypto/tls"
	"errors"
	"sync"
	"time"

	"github.com/ringfab/ringfab/fabric"
	"github.com/ringfab/ringfab/msg"
	"github.com/ringfab/ringfab/op"
)

// drainTimeout is how long a client that has been answered may take to say that it sends no more.
const drainTimeout = 30 * time.Second

// serverConn is a server's connection to one client. One goroutine reads it, and starts the calls.
//
// A drain has three steps. New calls are turned away, while those that run can still be cancelled. When
// they have been answered, the client is told to send no more. After its last message, the connection is shut down.
type serverConn struct {
	server   *Server
	workers  *workers
	endpoint *fabric.Endpoint
	life     context.Context // the endpoint's
	tls      *tls.ConnectionState
	maxReply int
	budget   *budget

	mu    sync.Mutex
	calls map[uint64]*serverCall // until their answers have left
	ended sync.Cond              // says that the window has room again, or that there are none
}

func newServerConn(s *Server, w *workers, endpoint *fabric.Endpoint, client terms) *serverConn {
	c := &serverConn{
		server: s, workers: w, endpoint: endpoint, life: endpoint.Context(), tls: endpoint.TLS(), maxReply: client.limit,
		budget: newBudget(&s.bytes, int64(s.config.MaxBytesPerClient)),
		calls:  map[uint64]*serverCall{},
	}
	c.ended.L = &c.mu
	return c
}

// serve returns when the connection has ended, and its handlers have returned.
func (c *serverConn) serve() error {
	defer context.AfterFunc(c.server.draining, c.drain)()
	err := c.read()
	if errors.Is(err, op.ErrDraining) {
		_ = c.endpoint.Shutdown(context.Background()) // a client that has its answers may just close
	}
	c.endpoint.Close()
	c.awaitIdle()
	return err
}

func (c *serverConn) drain() {
	c.awaitIdle()
	ctx, cancel := context.WithTimeout(context.Background(), drainTimeout)
	defer cancel()
	if c.endpoint.Drain(ctx) != nil {
		c.endpoint.Close()
	}
}

func (c *serverConn) awaitIdle() {
	c.mu.Lock()
	defer c.mu.Unlock()
	for len(c.calls) > 0 {
		c.ended.Wait()
	}
}

func (c *serverConn) read() error {
	inbox := make([]byte, maxMessage)
	for {
		n, err := c.endpoint.Recv(context.Background(), inbox)
		if errors.Is(err, op.ErrTruncated) {
			return violation("an rpc message of over %d bytes", maxMessage)
		} else if err != nil {
			return err
		}
		var m message
		if err := m.decode(inbox[:n]); err != nil {
			return err
		}
		if m.kind.cancels() {
			c.cancel(&m)
		} else if err := c.begin(&m); err != nil {
			return err
		}
	}
}

func (c *serverConn) cancel(m *message) {
	c.mu.Lock()
	call := c.calls[m.id]
	c.mu.Unlock()
	switch {
	case call == nil: // its answer is on the way
	case m.kind == expireCall: // our own clock lags by as long as the call took to be read
		_ = call.ctx.end(context.DeadlineExceeded)
	default:
		_ = call.ctx.end(context.Canceled)
	}
}

// begin starts a call, or refuses it. It waits only for a client that is beyond its window or does not read.
func (c *serverConn) begin(m *message) error {
	s := c.server
	method := s.methods[string(m.name)]
	switch size := max(uint64(len(m.body)), m.lent.Len); {
	case s.draining.Err() != nil: // first, since a successor may take what we would not
		return c.answer(m.id, 0, answer{status: draining})
	case method == nil:
		return c.answer(m.id, 0, answer{status: unknownMethod})
	case size > uint64(s.config.MaxRequest):
		return c.answer(m.id, 0, explain(requestTooLarge, "a request of %d bytes, and the server's MaxRequest is %d", size, s.config.MaxRequest))
	}
	switch status, err := c.admit(newServerCall(c, method, m)); {
	case err != nil || status == succeeded:
		return err
	case status == overloaded:
		return c.answer(m.id, 0, explain(overloaded, "it has its MaxCalls of %d in flight", s.calls.limit))
	default:
		return c.answer(m.id, 0, answer{status: status})
	}
}

// admit returns succeeded if it has started the call.
func (c *serverConn) admit(call *serverCall) (status, error) {
	s := c.server
	c.mu.Lock()
	defer c.mu.Unlock()
	for len(c.calls) == s.config.MaxCallsPerClient { // an answer can arrive a moment before its call ends here
		c.ended.Wait()
	}
	switch {
	case c.calls[call.id] != nil:
		return 0, violation("two calls with the id %d", call.id)
	case s.draining.Err() != nil:
		return draining, nil
	case !s.calls.take(1):
		return overloaded, nil
	}
	c.calls[call.id] = call
	c.workers.start(call)
	return succeeded, nil
}

// end follows a call's answer.
func (c *serverConn) end(id uint64) {
	c.server.calls.give(1)
	c.mu.Lock()
	defer c.mu.Unlock()
	wasFull := len(c.calls) == c.server.config.MaxCallsPerClient
	if delete(c.calls, id); wasFull || len(c.calls) == 0 {
		c.ended.Broadcast()
	}
}

// answer takes the room in the caller's buffer. It has no deadline, since the client counts on one answer for each call.
func (c *serverConn) answer(id uint64, room int, a answer) error {
	if a.status == overloaded || a.status == overloadedLate {
		c.server.overloads.Add(1)
	}
	if a.status != succeeded || len(a.body) > room {
		notice := msg.Send{Tagged: true, Tag: id, HasData: true, Data: notice{a.status, len(a.body)}.encode()}
		if err := c.endpoint.SendMsg(context.Background(), notice); err != nil || len(a.body) == 0 {
			return err
		}
	}
	return c.endpoint.SendMsg(context.Background(), msg.Send{Bufs: [][]byte{a.body}, Tagged: true, Tag: id})
}
