package rpc

import (
	"context"
	"crypto/tls"
	"net/netip"

	"github.com/ringfab/ringfab/fabric"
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

	endpoint *fabric.Endpoint
	loans    []grant
	buffers  *buffer
}

// Loans returns how many loans the call has.
func (r *Request) Loans() int { return len(r.loans) }

// Loan returns the call's loan number i, counted from 0. If there is none, it is empty and its transfers fail.
func (r *Request) Loan(i int) Bulk {
	if i < 0 || i >= len(r.loans) {
		return Bulk{err: invalid("loan %d of a call that has %d", i, len(r.loans))}
	}
	return Bulk{endpoint: r.endpoint, grant: r.loans[i]}
}

// Buffer returns n bytes from a pool, for the reply or for a transfer. They are not cleared, and may hold another
// call's data. They go back to the pool once the handler has returned and its reply has left.
// Only one goroutine may call Buffer at a time.
func (r *Request) Buffer(n int) []byte {
	b := getBuffer(n)
	b.next, r.buffers = r.buffers, b
	return b.bytes[:n:n]
}
