package conn

import (
	"errors"
	"fmt"
	"net/netip"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/ringfab/ringfab/internal/engine"
	"github.com/ringfab/ringfab/internal/life"
	"github.com/ringfab/ringfab/internal/list"
	"github.com/ringfab/ringfab/internal/progress"
	"github.com/ringfab/ringfab/internal/record"
	"github.com/ringfab/ringfab/op"
)

const (
	firstBackoff   = 5 * time.Millisecond
	longestBackoff = 500 * time.Millisecond
	// nackLinger is how long a refused client gets to read its Nack and hang up.
	nackLinger = 5 * time.Second
	// patience is how long a client may be silent before a newcomer can have its place.
	// A real one speaks at once, but its host may be busy, or lose a packet.
	patience = 2 * time.Second
	// tlsPatience is longer, since both ends must compute, and may have thousands of handshakes to do.
	tlsPatience = 10 * time.Second
	// readingTime is what a pass gets to read a client that has spoken.
	readingTime = 10 * time.Millisecond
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
	Socket *engine.Socket // nil for a further context of a scalable endpoint
	Addr   netip.AddrPort
	Policy life.Policy
	// Further are the acceptors of those, from context 1 on, if this is the first.
	Further []*Acceptor

	tls     *record.Config // or nil
	env     *Env
	limits  Limits
	handler AcceptHandler
	closed  atomic.Bool // the first context looks at it without the lock

	// The first three share Limits.Handshakes. Those that are overdue or refused give way to newcomers.
	silent     list.List[Request]
	overdue    list.List[Request] // silent for longer than patience
	refused    list.List[Request]
	unanswered list.List[Request]

	review  progress.Timer // for findOverdue, while the silent leave no room
	backoff time.Duration
	pause   progress.Timer
}

// NewAcceptor takes over a listening socket, or none. It uses the setup's Env, Policy and TLS.
func NewAcceptor(setup *Setup, socket *engine.Socket, limits Limits, handler AcceptHandler) *Acceptor {
	a := &Acceptor{Socket: socket, Policy: setup.Policy, tls: setup.TLS, env: setup.Env, limits: limits, handler: handler}
	if socket != nil {
		a.Addr, _ = a.env.Engine.Addrs(socket)
		socket.Owner = a
	}
	return a
}

// Start begins to accept. Until then clients wait in the kernel's queue.
func (a *Acceptor) Start() { a.arm() }

// arm asks for as many clients as there is room for. The rest wait in the kernel's queue.
func (a *Acceptor) arm() {
	switch {
	case a.closed.Load():
		return
	case a.pause.Running():
		a.env.Engine.Accept(a.Socket, 0) // the clients before a batch's error have asked for more
		return
	case a.Socket != nil:
		a.env.Engine.Accept(a.Socket, min(a.limits.Handshakes-a.silent.Len(), a.limits.Requests-a.unanswered.Len()))
	}
	if a.full() && !a.review.Running() {
		a.review.Set(a.env.Clock, 0, a.findOverdue)
	}
}

func (a *Acceptor) full() bool { return a.silent.Len() >= a.limits.Handshakes }

func (a *Acceptor) overfull() bool {
	return a.silent.Len()+a.overdue.Len()+a.refused.Len() > a.limits.Handshakes
}

// Handle takes the result of an accept.
func (a *Acceptor) Handle(e engine.Event) {
	switch {
	case e.Err == nil:
		a.backoff = 0
		r := &Request{acceptor: a}
		r.stream = a.env.Mux.Greet(e, (*handshaker)(r))
		r.Local, r.Remote = r.stream.Addrs()
		if a.tls != nil {
			r.stream.Secure(a.tls.Server(r.Local, r.Remote))
		}
		a.move(r, silent)
		a.shed()
	case errors.Is(e.Err, syscall.EAGAIN), errors.Is(e.Err, syscall.EINTR), errors.Is(e.Err, op.ErrReset):
	case !a.pause.Running():
		a.backoff = min(max(2*a.backoff, firstBackoff), longestBackoff)
		a.pause.Set(a.env.Clock, a.backoff, a.arm)
		a.handler.AcceptFailed(fmt.Errorf("accept on %v: %w", a.Addr, e.Err))
	}
	a.arm()
}

// findOverdue makes room, as far as the oldest clients have used up our patience. It runs on
// a timer, since in the middle of a pass a client that has just been read would look silent.
func (a *Acceptor) findOverdue() {
	for r := range a.silent.All {
		if left := a.patienceLeft(r); left > 0 {
			a.review.Set(a.env.Clock, left, a.findOverdue)
			break
		}
		r.relist(&a.overdue)
	}
	if !a.full() {
		a.review.Stop()
	}
	a.arm()
}

func (a *Acceptor) patienceLeft(r *Request) time.Duration {
	health := r.stream.Health()
	if health.Unread > 0 {
		return readingTime
	}
	waited := a.env.Clock.Now().Sub(r.since) // a trickle of bytes wins no time
	if !r.Introduced && !r.stream.BeganTLS() {
		waited = max(waited, health.SinceData) // its time in the kernel's queue counts too
	}
	if a.tls != nil {
		return tlsPatience - waited
	}
	return patience - waited
}

// shed drops those whose places newcomers have taken.
func (a *Acceptor) shed() {
	for r := a.refused.Head(); a.overfull() && r != nil; r = a.refused.Head() {
		if r.stream.Buffered() > 0 {
			return // its Nack leaves in this pass or the next
		}
		r.stream.Abort(op.ErrTimedOut)
	}
	for r := a.overdue.Head(); a.overfull() && r != nil; r = a.overdue.Head() {
		if r.stream.Health().Unread > 0 {
			r.relist(&a.silent) // it has spoken just in time
		} else {
			r.stream.Abort(op.ErrTimedOut)
		}
	}
}

// Close ends the socket and every request that is unanswered.
func (a *Acceptor) Close() {
	if a.closed.Store(true); a.Socket != nil {
		a.env.Engine.CloseSocket(a.Socket)
	}
	a.pause.Stop()
	a.review.Stop()
	for _, requests := range []*list.List[Request]{&a.silent, &a.overdue, &a.refused, &a.unanswered} {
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
	since time.Time // it has been silent
	list  *list.List[Request]
	node  list.Node[Request]
	timer progress.Timer
}

// move lets r wait at another stage, for a limited time.
func (a *Acceptor) move(r *Request, to requestStage) {
	r.timer.Stop()
	timeout, expire := time.Duration(0), func() { r.stream.Abort(op.ErrTimedOut) }
	switch r.stage = to; to {
	case silent:
		r.since, timeout = a.env.Clock.Now(), a.Policy.ConnectTimeout()
		r.relist(&a.silent)
	case unanswered:
		timeout, expire = a.limits.RequestTimeout, r.expire
		r.relist(&a.unanswered)
	case refused:
		timeout = nackLinger
		r.relist(&a.refused)
	case gone:
		r.relist(nil)
	}
	if timeout > 0 {
		r.timer.Set(a.env.Clock, timeout, expire)
	}
	a.arm()
}

func (r *Request) relist(to *list.List[Request]) {
	if r.list != nil {
		r.list.Remove(&r.node)
	}
	if r.list = to; to != nil {
		to.Push(&r.node, r)
	}
}
