package rpc

import (
	"context"
	"errors"
	"fmt"
	"runtime/debug"
	"time"

	"github.com/ringfab/ringfab/mr"
)

// serverCall is one call, from its arrival until its answer has left. It is one allocation,
// and is never reused, since a handler may keep its context.
type serverCall struct {
	request Request
	ctx     callContext

	conn    *serverConn
	next    *serverCall // in the workers' queue
	handler Handler
	id      uint64
	room    int
	lent    mr.Remote // where the request is, if the message did not have it

	// The memory of the message, of a lent request, and from Request.Buffer. The last two may be nil.
	inline, pulled, own *buffer
	// What it holds of the client's budget.
	requestBytes, bufferBytes, replyBytes int64
}

func newServerCall(c *serverConn, method *method, m *message) *serverCall {
	call := &serverCall{
		request: Request{Method: method.name, PeerAddr: c.endpoint.PeerAddr(), TLS: c.tls, loans: m.loans},
		ctx:     callContext{conn: c.life},
		conn:    c, handler: method.handler, id: m.id, room: m.room, lent: m.lent, inline: getBuffer(len(m.meta) + len(m.body)),
	}
	if m.timeout > 0 {
		call.ctx.deadline = time.Now().Add(m.timeout)
	}
	r, p := &call.request, call.inline.bytes
	n := copy(p, m.meta)
	end := n + copy(p[n:], m.body)
	r.call, r.Meta, r.Body = call, p[:n:n], p[n:end:end]
	return call
}

func (call *serverCall) run() {
	a := answer{status: panicked} // until the handler has returned
	defer func() {
		if a.status == panicked {
			call.reportPanic(recover())
		}
		call.finish(a)
	}()
	if err := call.prepare(); err != nil {
		a = call.refuse(err)
		return
	}
	reply, err := call.handler(&call.ctx, &call.request)
	a = call.judge(reply, err)
}

// prepare waits for the client's budget, and reads a request that was lent.
func (call *serverCall) prepare() error {
	c, ctx, size := call.conn, &call.ctx, int64(call.lent.Len)
	if size > 0 {
		if err := c.budget.requests.take(ctx, size); err != nil {
			return err
		}
		call.requestBytes, call.pulled = size, getBuffer(int(size))
		call.request.Body = call.pulled.bytes[:size:size]
		if err := c.endpoint.Read(ctx, call.request.Body, call.lent); err != nil {
			return err
		}
	}
	if err := c.budget.replies.await(ctx); err != nil {
		return err
	}
	return ctx.Err()
}

// refuse takes the error of prepare.
func (call *serverCall) refuse(err error) answer {
	switch s := call.conn.server; {
	case call.ctx.Err() != nil:
		return answer{status: expired}
	case errors.Is(err, ErrOverloaded):
		return explain(overloaded, "it holds its MaxBytes of %d", s.bytes.limit)
	}
	return explain(requestLost, "the server could not read the request: %v", err)
}

// buffer implements Request.Buffer.
func (call *serverCall) buffer(ctx context.Context, n int64) ([]byte, error) {
	s := call.conn.server
	switch {
	case call.own != nil:
		return nil, invalid("a second Buffer for one call")
	case n > int64(max(s.config.MaxBytesPerClient, maxMessage)):
		return nil, fmt.Errorf("%w: a buffer of %d bytes, and the server's MaxBytesPerClient is %d", ErrTooLarge, n, s.config.MaxBytesPerClient)
	case n > maxMessage:
		if err := call.conn.budget.buffers.take(ctx, n); err != nil {
			return nil, fmt.Errorf("a buffer of %d bytes: %w", n, err)
		}
		call.bufferBytes = n
	}
	call.own = getBuffer(int(n))
	return call.own.bytes[:n:n], nil
}

// judge turns what the handler has returned into an answer.
func (call *serverCall) judge(reply []byte, err error) answer {
	c, size := call.conn, int64(len(reply))
	own, isOwn := errors.AsType[*Error](err)
	switch {
	case isOwn:
		return encodeError(own)
	case (err != nil || size > maxMessage) && call.ctx.Err() != nil:
		return answer{status: expired}
	case errors.Is(err, ErrOverloaded):
		return explain(overloadedLate, "%v", err)
	case err != nil:
		return encodeError(&Error{Text: err.Error()})
	case len(reply) > c.maxReply:
		return explain(replyTooLarge, "a reply of %d bytes, and the client's MaxReply is %d", size, c.maxReply)
	case size <= max(maxMessage, call.requestBytes, call.bufferBytes): // it most likely lies in what is counted already
	case c.budget.replies.add(size):
		call.replyBytes = size
	default:
		return explain(overloadedLate, "the replies that wait for this client are over its MaxBytes of %d", c.server.bytes.limit)
	}
	return answer{body: reply}
}

// reportPanic takes nil from a handler that has ended its goroutine.
func (call *serverCall) reportPanic(value any) {
	call.conn.server.config.Logger.Error("rpc: a handler has panicked",
		"method", call.request.Method, "client", call.conn.endpoint.PeerAddr(), "panic", value, "stack", string(debug.Stack()))
}

func (call *serverCall) finish(a answer) {
	c := call.conn
	_ = call.ctx.end(context.Canceled)
	if c.answer(call.id, call.room, a) != nil {
		c.endpoint.Close() // if the connection has outlived the failure, its caller would wait for ever
	}
	call.inline.free()
	call.pulled.free()
	call.own.free()
	c.budget.requests.give(call.requestBytes)
	c.budget.buffers.give(call.bufferBytes)
	c.budget.replies.remove(call.replyBytes)
	c.end(call.id)
}
