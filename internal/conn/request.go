package conn

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"net/netip"

	"github.com/ringfab/ringfab/internal/stream"
	"github.com/ringfab/ringfab/internal/wire"
	"github.com/ringfab/ringfab/op"
)

var errAnswered = fmt.Errorf("%w: the request has been answered", op.ErrInvalid)

// Request is a client's connection until the server answers it.
type Request struct {
	Control       wire.Control
	Local, Remote netip.AddrPort
	// Err is why it can no longer be answered.
	Err error

	acceptor *Acceptor
	stream   *stream.Stream
	waiting
}

// Take returns the connection, for Conn.Accept on any domain.
func (r *Request) Take() stream.Detached {
	r.Err = errAnswered
	r.acceptor.move(r, gone)
	return r.stream.Detach()
}

// Reject sends a Nack and hangs up.
func (r *Request) Reject(nack *wire.Control) {
	r.Err = errAnswered
	r.stream.SendControl(nack)
	r.stream.CloseWrite()
	r.acceptor.move(r, refused)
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
	a.move(r, unanswered)
	a.handler.Requested(r)
}

func (h *handshaker) Ended(end stream.End) {
	r, a := (*Request)(h), h.acceptor
	was := r.stage
	if a.move(r, gone); was != unanswered {
		return
	}
	if r.Err = end.Cause; errors.Is(end.Cause, io.EOF) {
		r.Err = fmt.Errorf("%w: the client has gone", op.ErrReset)
	}
	a.handler.Lapsed(r)
}
