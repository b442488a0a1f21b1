package conn

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"net/netip"
	"os"

	"github.com/ringfab/ringfab/internal/life"
	"github.com/ringfab/ringfab/internal/stream"
	"github.com/ringfab/ringfab/internal/wire"
	"github.com/ringfab/ringfab/op"
)

var errAnswered = fmt.Errorf("%w: the request has been answered", op.ErrInvalid)

// Request is a client's connection until the server answers it.
type Request struct {
	Control       wire.Control
	Local, Remote netip.AddrPort
	Credential    *life.Credential
	// Introduced says that Control is its second.
	Introduced bool
	// Err is why it can no longer be answered.
	Err error

	acceptor *Acceptor
	stream   *stream.Stream
	waiting
}

// File returns a copy of the descriptor of a request that has no Err.
func (r *Request) File() (*os.File, error) { return r.stream.File() }

// Recheck sets Err if the client has gone since the last pass.
func (r *Request) Recheck() {
	if r.stage == unanswered {
		r.stream.CheckHangUp()
	}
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

// Refuse is Reject on the library's own account. A cause is counted and logged.
func (r *Request) Refuse(reason wire.Reason, data []byte, cause error) {
	if r.Reject(r.acceptor.Policy.Nack(&r.Control, reason, data)); cause != nil {
		r.acceptor.env.Log.Refused(r.Remote, cause)
	}
}

// Introduce answers with an Introduction, and waits for the client's second request.
func (r *Request) Introduce(data []byte) {
	r.Introduced = true
	r.stream.SendControl(&wire.Control{Type: wire.Introduction, Features: wire.FeatureExtended, Data: data})
	r.stream.ExpectControl()
	r.acceptor.move(r, silent)
}

func (r *Request) expire() {
	a := r.acceptor
	cause := fmt.Errorf("%w: the request was not answered within %v", op.ErrTimedOut, a.limits.RequestTimeout)
	r.Refuse(wire.Expired, nil, cause)
	r.Err = cause
	a.handler.Lapsed(r)
}

// handshaker is a Request as its stream sees it.
type handshaker Request

func (*handshaker) Connected() {}

func (h *handshaker) Handshake(c *wire.Control) {
	r, a := (*Request)(h), h.acceptor
	r.Credential = r.stream.Credential()
	if c.Type == wire.Join && !r.Introduced {
		r.join(c)
		return
	}
	if c.Type != wire.Request {
		r.stream.Abort(wire.Violation("the client sent a handshake message of type %d", c.Type))
		return
	}
	if nack := a.Policy.Screen(c); nack != nil {
		r.Reject(nack)
		a.env.Log.Refused(r.Remote, fmt.Errorf("%w: the client lacks one that this end requires", op.ErrNotOffered))
		return
	}
	if r.Control, r.Control.Data = *c, bytes.Clone(c.Data); c.Context != 0 && !r.Introduced {
		r.route()
		return
	}
	a.move(r, unanswered)
	a.handler.Requested(r)
}

func (h *handshaker) Ended(end stream.End) {
	r, a := (*Request)(h), h.acceptor
	was := r.stage
	a.move(r, gone)
	if was == silent {
		r.noteSilentEnd(end)
	}
	if was != unanswered {
		return
	}
	if r.Err = end.Cause; errors.Is(end.Cause, io.EOF) {
		r.Err = fmt.Errorf("%w: the client has gone", op.ErrReset)
	}
	a.handler.Lapsed(r)
}

// noteSilentEnd passes over those that hang up without a word, as health checks do.
func (r *Request) noteSilentEnd(end stream.End) {
	switch log := r.acceptor.env.Log; {
	case errors.Is(end.Cause, op.ErrProtocol), errors.Is(end.Cause, op.ErrTLS):
		log.Refused(r.Remote, end.Cause)
	case errors.Is(end.Cause, op.ErrTimedOut):
		log.Refused(r.Remote, fmt.Errorf("%w: the client sent no request", op.ErrTimedOut))
	}
}
