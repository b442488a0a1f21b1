package conn

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"net/netip"
	"syscall"
	"time"

	"github.com/ringfab/ringfab/internal/engine"
	"github.com/ringfab/ringfab/internal/life"
	"github.com/ringfab/ringfab/internal/list"
	"github.com/ringfab/ringfab/internal/progress"
	"github.com/ringfab/ringfab/internal/stream"
	"github.com/ringfab/ringfab/internal/wire"
	"github.com/ringfab/ringfab/op"
)

const (
	firstBackoff   = 5 * time.Millisecond
	longestBackoff = 500 * time.Millisecond
	// nackLinger is how long a refused client gets to read its Nack and hang up.
	nackLinger = 5 * time.Second
)

var errAnswered = fmt.Errorf("%w: the request has been answered", op.ErrInvalid)

// AcceptHandler hears what comes to an Acceptor.
type AcceptHandler interface {
	Requested(r *Request)
	// Lapsed says that an unanswered request can no longer be answered.
	Lapsed(r *Request)
	// AcceptFailed reports an error, after which the acceptor pauses and goes on.
	AcceptFailed(err error)
}

// Limits bound what strangers can make an Acceptor hold.
type Limits struct {
	Handshakes, Requests int
	RequestTimeout       time.Duration
}

// Acceptor turns the connections at a listening socket into requests.
type Acceptor struct {
	Socket *engine.Socket
	Addr   netip.AddrPort
	Policy life.Policy

	env     *Env
	limits  Limits
	handler AcceptHandler

	handshakes list.List[Request] // not yet heard, or already refused
	unanswered list.List[Request]

	backoff time.Duration
	pause   progress.Timer
}

// NewAcceptor takes over a listening socket.
func NewAcceptor(env *Env, socket *engine.Socket, policy life.Policy, limits Limits, handler AcceptHandler) *Acceptor {
	a := &Acceptor{Socket: socket, Policy: policy, env: env, limits: limits, handler: handler}
	a.Addr, _ = env.Engine.Addrs(socket)
	socket.Owner = a
	a.arm()
	return a
}

// arm leaves clients in the kernel's queue while too many requests are unanswered.
func (a *Acceptor) arm() {
	if a.Socket.Owner != nil && !a.pause.Running() && a.unanswered.Len() < a.limits.Requests {
		a.env.Engine.Arm(a.Socket, engine.Accepted)
	}
}

// Handle takes the result of an accept.
func (a *Acceptor) Handle(e engine.Event) {
	switch {
	case e.Err == nil:
		a.backoff = 0
		r := &Request{acceptor: a}
		r.stream = a.env.Mux.Greet(e.FD, (*handshaker)(r))
		r.waitOn(&a.handshakes, a.Policy.ConnectTimeout(), func() { r.stream.Abort(op.ErrTimedOut) })
	case errors.Is(e.Err, syscall.EAGAIN), errors.Is(e.Err, syscall.EINTR), errors.Is(e.Err, op.ErrReset):
	case !a.pause.Running():
		a.backoff = min(max(2*a.backoff, firstBackoff), longestBackoff)
		a.pause.Set(a.env.Clock, a.backoff, a.arm)
		a.handler.AcceptFailed(fmt.Errorf("accept on %v: %w", a.Addr, e.Err))
	}
	// A real client speaks at once, so the one that has waited longest is least likely one.
	for a.handshakes.Len() > a.limits.Handshakes {
		a.handshakes.Head().stream.Abort(op.ErrTimedOut)
	}
	a.arm()
}

// Close ends the socket and every request that is unanswered.
func (a *Acceptor) Close() {
	a.env.Engine.CloseSocket(a.Socket)
	a.pause.Stop()
	for _, requests := range []*list.List[Request]{&a.handshakes, &a.unanswered} {
		for requests.Len() > 0 {
			requests.Head().stream.Abort(fmt.Errorf("listener %w", op.ErrClosed))
		}
	}
}

// Request is a client's connection until the server answers it.
type Request struct {
	Control       wire.Control
	Local, Remote netip.AddrPort
	// Err is why it can no longer be answered.
	Err error

	acceptor *Acceptor
	stream   *stream.Stream
	list     *list.List[Request]
	node     list.Node[Request]
	timer    progress.Timer
}

// waitOn moves r to a list, or to none, for a limited time.
func (r *Request) waitOn(l *list.List[Request], timeout time.Duration, expire func()) {
	if r.list != nil {
		r.list.Remove(&r.node)
	}
	r.timer.Stop()
	if r.list = l; l != nil {
		l.Push(&r.node, r)
	}
	if timeout > 0 {
		r.timer.Set(r.acceptor.env.Clock, timeout, expire)
	}
	r.acceptor.arm()
}

// Take returns the connection, for Conn.Accept on any domain.
func (r *Request) Take() stream.Detached {
	r.Err = errAnswered
	r.waitOn(nil, 0, nil)
	return r.stream.Detach()
}

// Reject sends a Nack and hangs up.
func (r *Request) Reject(nack *wire.Control) {
	r.Err = errAnswered
	r.stream.SendControl(nack)
	r.stream.CloseWrite()
	r.waitOn(&r.acceptor.handshakes, nackLinger, func() { r.stream.Abort(op.ErrRejected) })
}

func (r *Request) expire() {
	a := r.acceptor
	r.Reject(a.Policy.Nack(&r.Control, wire.Expired, nil))
	r.Err = fmt.Errorf("%w: the request was not answered within %v", op.ErrTimedOut, a.limits.RequestTimeout)
	a.handler.Lapsed(r)
}

// handshaker is a Request as its stream sees it.
type handshaker Request

func (*handshaker) Connected() {}

func (h *handshaker) Handshake(c *wire.Control) {
	r, a := (*Request)(h), h.acceptor
	if c.Type != wire.Request {
		r.stream.Abort(op.ErrProtocol)
		return
	}
	if nack := a.Policy.Screen(c); nack != nil {
		r.Reject(nack)
		return
	}
	r.Control, r.Control.Data = *c, bytes.Clone(c.Data)
	r.Local, r.Remote = r.stream.Addrs()
	r.waitOn(&a.unanswered, a.limits.RequestTimeout, r.expire)
	a.handler.Requested(r)
}

func (h *handshaker) Ended(end stream.End) {
	r, a := (*Request)(h), h.acceptor
	wasUnanswered := r.list == &a.unanswered
	r.waitOn(nil, 0, nil)
	if !wasUnanswered {
		return
	}
	if r.Err = end.Cause; errors.Is(end.Cause, io.EOF) {
		r.Err = fmt.Errorf("%w: the client has gone", op.ErrReset)
	}
	a.handler.Lapsed(r)
}
