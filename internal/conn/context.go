package conn

import (
	"fmt"

	"github.com/ringfab/ringfab/internal/engine"
	"github.com/ringfab/ringfab/internal/stream"
	"github.com/ringfab/ringfab/internal/wire"
	"github.com/ringfab/ringfab/op"
)

// This file has the contexts of a scalable endpoint. Each has an acceptor on its own domain, but only
// the first has a socket. It passes a client that names another context on, before anything is answered.

// route takes a request that names a context.
func (r *Request) route() {
	index, further := int(r.Control.Context), r.acceptor.Further
	switch {
	case !r.acceptor.Policy.Extended(): // as libfabric does
		r.stream.Abort(wire.Violation("a request for a context, at an end that withholds the extensions"))
	case index > len(further):
		r.Refuse(wire.NoContext, nil, fmt.Errorf("%w: the client asks for context %d of %d", op.ErrNotOffered, index, len(further)+1))
	case further[index-1].closed.Load():
		r.Refuse(wire.Closing, nil, nil)
	default:
		to, taken := further[index-1], r.Take()
		to.env.Visit(func() { to.adopt(r, taken) })
	}
}

// adopt goes on with a request from the first context.
func (a *Acceptor) adopt(routed *Request, taken stream.Detached) {
	if a.closed.Load() {
		a.env.Mux.Discard(taken)
		return
	}
	r := &Request{acceptor: a, Control: routed.Control, Local: routed.Local, Remote: routed.Remote, Credential: routed.Credential}
	var err error
	if r.stream, err = a.env.Mux.Adopt(taken, engine.Tuning{}, (*handshaker)(r)); err != nil {
		a.handler.AcceptFailed(err)
		return
	}
	if a.full() || a.unanswered.Len() >= a.limits.Requests { // there is no kernel's queue to leave it in
		r.Refuse(wire.Expired, nil, nil)
	} else {
		a.move(r, unanswered)
		a.handler.Requested(r)
	}
	a.shed()
}
