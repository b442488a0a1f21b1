package rpc

import (
	"context"
	"errors"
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
	// What it holds of the client's budget.
	requestBytes, replyBytes int64
}

func newServerCall(c *serverConn, method *method, m *message) *serverCall {
	call := &serverCall{
		request: Request{Method: method.name, PeerAddr: c.endpoint.PeerAddr(), TLS: c.tls, endpoint: c.endpoint, loans: m.loans},
		ctx:     callContext{conn: c.life},
		conn:    c, handler: method.handler, id: m.id, room: m.room, lent: m.lent,
	}
	if m.timeout > 0 {
		call.ctx.deadline = time.Now().Add(m.timeout)
	}
	r := &call.request
	both := r.Buffer(len(m.meta) + len(m.body))
	n := copy(both, m.meta)
	copy(both[n:], m.body)
	r.Meta, r.Body = both[:n:n], both[n:]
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
	if refusal, ok := call.prepare(); !ok {
		a = refusal
		return
	}
	reply, err := call.handler(&call.ctx, &call.request)
	a = call.judge(reply, err)
}

// prepare waits for the client's budget, and reads a request that was lent.
func (call *serverCall) prepare() (refusal answer, ok bool) {
	c, ctx, size := call.conn, &call.ctx, int64(call.lent.Len)
	if size > 0 {
		err := c.budget.takeRequest(ctx, size)
		if errors.Is(err, ErrOverloaded) {
			c.server.overloads.Add(1)
			return explain(overloaded, "a request of %d bytes would take it beyond its MaxBytes of %d", size, c.server.bytes.limit), false
		}
		if err == nil {
			call.requestBytes, call.request.Body = size, call.request.Buffer(int(size))
			err = c.endpoint.Read(ctx, call.request.Body, call.lent)
		}
		if err != nil && ctx.Err() == nil {
			return explain(requestLost, "the server could not read the request: %v", err), false
		}
	}
	if c.budget.awaitReplies(ctx) != nil || ctx.Err() != nil {
		return answer{status: expired}, false
	}
	return answer{}, true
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
	case err != nil:
		return encodeError(&Error{Text: err.Error()})
	case len(reply) > c.maxReply:
		return explain(replyTooLarge, "a reply of %d bytes, and the client's MaxReply is %d", size, c.maxReply)
	case size <= maxMessage:
	case c.budget.takeReply(size):
		call.replyBytes = size
	default:
		c.server.overloads.Add(1)
		return explain(replyDropped, "its MaxBytes of %d left no room for a reply of %d", c.server.bytes.limit, size)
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
	call.ctx.cancel(context.Canceled)
	if c.answer(call.id, call.room, a) != nil {
		c.endpoint.Close() // if the connection has outlived the failure, its caller would wait for ever
	}
	call.request.buffers.free()
	call.request.buffers = nil
	if call.requestBytes > 0 {
		c.budget.giveRequest(call.requestBytes)
	}
	if call.replyBytes > 0 {
		c.budget.giveReply(call.replyBytes)
	}
	c.end(call.id)
}
