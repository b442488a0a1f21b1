package rpc

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/ringfab/ringfab/fabric"
	"github.com/ringfab/ringfab/mr"
	"github.com/ringfab/ringfab/msg"
	"github.com/ringfab/ringfab/op"
)

// exchange is one try at a call, on one connection. The caller receives its own answer by the
// call's id, so a reply lands in its buffer, and no goroutine stands between it and the ring.
type exchange struct {
	conn    *clientConn
	id      uint64
	regions []*fabric.Region

	awaits     awaited
	cancel     kind // that tells the server why the caller has left
	served     bool // the server has dealt with the call
	repeatable bool // the call has had no effect, and the connection is retired
}

// awaited is what the server still owes for a call.
type awaited uint8

const (
	nothing awaited = iota
	replyOrNotice
	body // that a notice has announced
)

func (x *exchange) run(ctx context.Context, call *Call) ([]byte, error) {
	defer x.end()
	room := call.Reply[:min(len(call.Reply), x.conn.client.maxReply)]
	if err := x.send(ctx, call, len(room)); err != nil {
		return nil, err
	}
	a, err := x.receive(ctx, room)
	if err != nil {
		if x.cancel = cancelCall; errors.Is(err, context.DeadlineExceeded) {
			x.cancel = expireCall
		}
		return nil, outcomeUnknown(err)
	}
	if x.served = a.status != draining; !x.served {
		x.retire(errDraining)
		x.repeatable = true
	}
	return a.body, a.err()
}

func (x *exchange) end() {
	for _, region := range x.regions {
		region.Close()
	}
	x.conn.leave(x)
}

func (x *exchange) send(ctx context.Context, call *Call, room int) error {
	m := message{kind: inlineCall, id: x.id, room: room, method: call.Method, meta: call.Meta, body: call.Request}
	err := x.lend(&m, call.Loans)
	if err != nil {
		return notSent(err)
	}
	if deadline, ok := ctx.Deadline(); ok {
		if m.timeout = time.Until(deadline); m.timeout <= 0 {
			return notSent(context.DeadlineExceeded)
		}
	}
	switch err = x.conn.send(ctx, &m); {
	case err == nil:
		x.awaits = replyOrNotice
		return nil
	case ctx.Err() != nil && x.conn.endpoint.Context().Err() == nil: // such a send is all or nothing
		return notSent(contextError(ctx))
	case ctx.Err() == nil && errors.Is(err, op.ErrNotSent):
		x.repeatable = true
		return x.fail(err)
	}
	return outcomeUnknown(x.fail(err))
}

// lend makes a region of each loan, and of a request that is too large for the message.
func (x *exchange) lend(m *message, loans []Loan) error {
	if len(loans) > 0 {
		m.loans, x.regions = make([]grant, len(loans)), make([]*fabric.Region, 0, len(loans)+1)
	}
	for i, loan := range loans {
		region, err := loan.register(x.conn.endpoint)
		if err != nil {
			return fmt.Errorf("loan %d: %w", i, err)
		}
		m.loans[i], x.regions = grant{region.Remote(), loan.access}, append(x.regions, region)
	}
	if m.inlineSize() <= maxMessage {
		return nil
	}
	region, err := x.conn.endpoint.Register(m.body, mr.RemoteRead)
	if err != nil {
		return err
	}
	m.kind, m.lent, m.body, x.regions = lentCall, region.Remote(), nil, append(x.regions, region)
	return nil
}

func (conn *clientConn) send(ctx context.Context, m *message) error {
	b := getBuffer(m.inlineSize() + mr.RemoteSize)
	defer b.free()
	return conn.endpoint.Send(ctx, m.append(b.bytes[:0]))
}

func (x *exchange) receive(ctx context.Context, room []byte) (answer, error) {
	got, err := x.recv(ctx, room)
	if err != nil || !got.HasData {
		return answer{body: room[:got.Len]}, err
	}
	n, err := x.note(&got)
	if err != nil || n.length == 0 {
		return answer{status: n.status}, err
	}
	a := answer{n.status, make([]byte, n.length)}
	if got, err = x.recv(ctx, a.body); err == nil && (got.Len != n.length || got.HasData) {
		err = x.abort(violation("an rpc answer of %d bytes after the notice of %d", got.Len, n.length))
	}
	return a, err
}

// note takes a notice.
func (x *exchange) note(got *op.Completion) (notice, error) {
	n, err := decodeNotice(got.Data, x.conn.client.maxReply)
	if err != nil {
		return n, x.abort(err)
	}
	if n.length > 0 {
		x.awaits = body
	}
	return n, nil
}

// recv takes the call's next message.
func (x *exchange) recv(ctx context.Context, p []byte) (op.Completion, error) {
	got, err := x.conn.endpoint.RecvMsg(ctx, msg.Recv{Bufs: [][]byte{p}, Tagged: true, Tag: x.id})
	switch {
	case err == nil:
		x.awaits = nothing
		return got, nil
	case ctx.Err() != nil:
		if errors.Is(err, op.ErrTruncated) && !errors.Is(context.Cause(ctx), err) { // it was too large to be kept
			x.awaits = nothing
		}
		return got, contextError(ctx)
	case errors.Is(err, op.ErrInvalid): // p is a mapping that has faulted
		x.awaits = nothing
		return got, err
	case errors.Is(err, op.ErrTruncated):
		return got, x.abort(violation("an rpc answer of %d bytes, where %d were allowed", got.Len+got.Excess, len(p)))
	}
	return got, x.fail(err)
}

// fail follows an error after which the connection takes no more calls, and returns the cause.
func (x *exchange) fail(err error) error {
	cause := x.conn.cause(err)
	x.retire(cause)
	return cause
}

// abort ends the connection to a server that has broken the protocol.
func (x *exchange) abort(cause error) error {
	x.retire(cause)
	x.conn.endpoint.Close()
	return cause
}

func (x *exchange) retire(cause error) {
	mu := &x.conn.client.mu
	mu.Lock()
	defer mu.Unlock()
	x.conn.retire(cause)
	x.awaits = nothing
}

// discard drops the answer to a call that was abandoned.
func (x *exchange) discard() {
	if x.awaits == replyOrNotice {
		// If this fails, the handler is done or the connection has ended.
		_ = x.conn.send(context.Background(), &message{kind: x.cancel, id: x.id})
	}
	for x.awaits != nothing {
		mayBeNotice := x.awaits == replyOrNotice
		got, _ := x.conn.endpoint.RecvMsg(context.Background(), msg.Recv{Tagged: true, Tag: x.id}) // any error ends the wait too
		if x.awaits = nothing; got.HasData && mayBeNotice {
			_, _ = x.note(&got) // there is nobody to tell
		}
	}
}
