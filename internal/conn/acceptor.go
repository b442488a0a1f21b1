package conn

import (
	"errors"
	"fmt"
	"net/netip"
	"syscall"
	"time"

	"github.com/ringfab/ringfab/internal/engine"
	"github.com/ringfab/ringfab/internal/life"
	"github.com/ringfab/ringfab/internal/list"
	"github.com/ringfab/ringfab/internal/progress"
	"github.com/ringfab/ringfab/op"
)

const (
	firstBackoff   = 5 * time.Millisecond
	longestBackoff = 500 * time.Millisecond
	// nackLinger is how long a refused client gets to read its Nack and hang up.
	nackLinger = 5 * time.Second
)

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
		a.move(r, silent)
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

// requestStage is how far a client has got with its listener.
type requestStage uint8

const (
	silent     requestStage = iota // we wait for it to speak
	unanswered                     // it waits for us
	refused                        // it may read its Nack and hang up
	gone                           // it was taken, or has ended
)

// waiting is a Request's place at its acceptor.
type waiting struct {
	stage requestStage
	list  *list.List[Request]
	node  list.Node[Request]
	timer progress.Timer
}

// move lets r wait at another stage, for a limited time.
func (a *Acceptor) move(r *Request, to requestStage) {
	if r.list != nil {
		r.list.Remove(&r.node)
	}
	r.timer.Stop()
	timeout, expire := time.Duration(0), func() { r.stream.Abort(op.ErrTimedOut) }
	switch r.stage = to; to {
	case silent:
		r.list, timeout = &a.handshakes, a.Policy.ConnectTimeout()
	case unanswered:
		r.list, timeout, expire = &a.unanswered, a.limits.RequestTimeout, r.expire
	case refused:
		r.list, timeout = &a.handshakes, nackLinger
	case gone:
		r.list = nil
	}
	if r.list != nil {
		r.list.Push(&r.node, r)
	}
	if timeout > 0 {
		r.timer.Set(a.env.Clock, timeout, expire)
	}
	a.arm()
}
