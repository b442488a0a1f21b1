package rpc

import (
	"context"
	"crypto/tls"
	"net/netip"
)

// Handler answers a call, and may block. Its context ends when the caller's deadline passes, when the caller
// gives up, when the connection ends, and when the handler has returned.
//
// The server reads the reply after the handler has returned. So return memory that no longer changes: new
// bytes, a part of r.Body, or a buffer from [Request.Buffer].
type Handler func(ctx context.Context, r *Request) (reply []byte, err error)

// Request is a call, as its handler sees it. Body and Meta are the handler's until it returns: copy what it keeps.
type Request struct {
	_ [0]func()

	Method string
	Body   []byte
	Meta   []byte // see [Call.Meta]

	PeerAddr netip.AddrPort
	// TLS has the client's certificates, as in net/http. It is nil if the listener has no TLS.
	TLS *tls.ConnectionState

	call  *serverCall // nil in one that a test has made
	loans []grant
}

// Loans returns how many loans the call has.
func (r *Request) Loans() int { return len(r.loans) }

// Loan returns the call's loan number i, counted from 0. If there is none, it is empty and its transfers fail.
func (r *Request) Loan(i int) Borrowed {
	if i < 0 || i >= len(r.loans) {
		return Borrowed{err: invalid("loan %d of a call that has %d", i, len(r.loans))}
	}
	return Borrowed{endpoint: r.call.conn.endpoint, grant: r.loans[i]}
}

// Buffer returns n bytes from a pool, for the reply or for a transfer. They are not cleared, and may hold another
// call's data. They go back once the handler has returned and its reply has left. A call can have one buffer.
//
// One of over 16 KiB counts against the server's limits. So Buffer may wait for the client's other
// calls, and may fail with [ErrTooLarge] or [ErrOverloaded].
func (r *Request) Buffer(ctx context.Context, n int64) ([]byte, error) {
	switch {
	case n < 0:
		return nil, invalid("a buffer of %d bytes", n)
	case r.call == nil:
		return make([]byte, n), nil
	}
	return r.call.buffer(ctx, n)
}
