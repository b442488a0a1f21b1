// Package netconn carries byte streams over fabric endpoints, so that code
// written for [net.Conn], such as net/http and crypto/tls, runs on a domain.
//
// Both ends of a connection must use this package. The stream travels as
// untagged messages of at most 32 KiB, and an empty message ends it.
package netconn

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"sync"
	"syscall"
	"time"

	"github.com/ringfab/ringfab/fabric"
	"github.com/ringfab/ringfab/internal/bytestream"
	"github.com/ringfab/ringfab/internal/mem"
	"github.com/ringfab/ringfab/op"
)

// chunkSize is also io.Copy's, whose reads therefore need no copy here.
const chunkSize = bytestream.MaxMessage

type chunk [chunkSize]byte

var chunks = sync.Pool{New: func() any { return new(chunk) }}

var errWriteClosed = fmt.Errorf("%w for writing", op.ErrShutdown)

type conn struct {
	endpoint      bytestream.Endpoint
	local, remote net.Addr

	closing sync.Mutex      // held throughout Close
	open    context.Context // ends when Close begins
	stop    context.CancelCauseFunc

	reading      sync.Mutex
	readDeadline deadline
	unread       []byte // the rest of the last message
	unreadChunk  *chunk
	readErr      error // ends the stream for good

	writing       sync.Mutex
	writeDeadline deadline
	writeClosed   bool // the peer may have seen the end of the stream
	endSent       bool // it is sure to
}

// New returns a stream on a connected endpoint, and takes over the endpoint's
// untagged messages and its Close. The endpoint's domain must outlive the stream.
// Read and Write keep no buffer after they return.
//
// What a Write has sent without an error arrives even if the process exits at once.
// As with a socket, that holds unless the peer sends meanwhile; unlike with one, the
// peer's CloseWrite counts as sending. To keep the promise, a Write waits a round trip
// whenever a quarter of the peer's Backlog is in use. A Write that times out counts
// exactly the bytes that will arrive, but the last of those need the domain to stay
// open until the peer takes them.
//
// Close returns at once, and the connection shuts down in the background, within
// the endpoint's ShutdownTimeout. An error from Close means that the connection had
// broken, and bytes may be lost.
//
// Errors are [*net.OpError]s. They match the errno that a socket would give, such as
// ECONNRESET or EPIPE, and the sentinels of package [op] too.
//
// Like [net.TCPConn], the stream also has the method CloseWrite() error. On an endpoint with
// TLS it has ConnectionState too, as [tls.Conn] does, from which net/http fills in Request.TLS.
func New(e *fabric.Endpoint) net.Conn {
	c := &conn{endpoint: bytestream.Of(e), local: net.TCPAddrFromAddrPort(e.LocalAddr()), remote: net.TCPAddrFromAddrPort(e.PeerAddr())}
	c.open, c.stop = context.WithCancelCause(context.Background())
	c.readDeadline.init(c.open)
	c.writeDeadline.init(c.open)
	if state := e.TLS(); state != nil {
		return &securedConn{c, state}
	}
	return c
}

type securedConn struct {
	*conn
	state *tls.ConnectionState
}

func (c *securedConn) ConnectionState() tls.ConnectionState { return *c.state }

func (c *conn) Read(p []byte) (int, error) {
	c.reading.Lock()
	defer c.reading.Unlock()
	ctx := c.readDeadline.context()
	switch {
	case ctx.Err() != nil:
		return 0, c.failure("read", ctx.Err())
	case len(p) == 0:
		return 0, nil
	case len(c.unread) > 0:
	case len(p) >= chunkSize:
		return c.receive(ctx, p[:chunkSize])
	default:
		buffer, _ := chunks.Get().(*chunk)
		n, err := c.receive(ctx, buffer[:])
		if err != nil {
			chunks.Put(buffer)
			return 0, err
		}
		c.unread, c.unreadChunk = buffer[:n], buffer
	}
	n := min(len(p), len(c.unread))
	if !mem.CopyToUser(p[:n], c.unread) {
		return 0, c.failure("read", syscall.EFAULT)
	}
	if c.unread = c.unread[n:]; len(c.unread) == 0 {
		chunks.Put(c.unreadChunk)
		c.unread, c.unreadChunk = nil, nil
	}
	return n, nil
}

// receive returns the length of the next message, which is never zero, or an error.
func (c *conn) receive(ctx context.Context, p []byte) (int, error) {
	if c.readErr != nil {
		return 0, c.readErr
	}
	n, err := c.endpoint.Recv(ctx, p)
	switch {
	case err == nil && n > 0:
		return n, nil
	case errors.Is(err, syscall.EFAULT): // the message is lost, so the stream has a gap
		c.readErr = c.failure("read", err)
	case errors.Is(err, op.ErrTruncated):
		c.readErr = c.failure("read", fmt.Errorf("%w: a message of more than %d bytes; does the peer use netconn?", op.ErrProtocol, chunkSize))
	case c.open.Err() == nil && (err == nil || errors.Is(err, op.ErrShutdown)):
		c.readErr = io.EOF
	default:
		return 0, c.failure("read", err)
	}
	return 0, c.readErr
}

func (c *conn) Write(p []byte) (int, error) {
	c.writing.Lock()
	defer c.writing.Unlock()
	ctx := c.writeDeadline.context()
	if err := c.mayWrite(ctx); err != nil {
		return 0, c.failure("write", err)
	}
	if len(p) == 0 { // an empty message would end the stream
		return 0, nil
	}
	n, err := c.endpoint.Send(ctx, p)
	if err != nil {
		return n, c.failure("write", err)
	}
	return n, nil
}

func (c *conn) mayWrite(ctx context.Context) error {
	if c.writeClosed {
		return errWriteClosed
	}
	return ctx.Err()
}

// CloseWrite makes the peer read io.EOF after what was written. It waits as Write does.
func (c *conn) CloseWrite() error {
	c.writing.Lock()
	defer c.writing.Unlock()
	if c.endSent {
		return nil
	}
	ctx := c.writeDeadline.context()
	err := ctx.Err()
	if err == nil {
		_, err = c.endpoint.Send(ctx, nil)
		if errors.Is(err, op.ErrShutdown) { // the peer has closed, and reads no more
			err = nil
		}
		c.writeClosed, c.endSent = true, err == nil
	}
	if err != nil {
		return c.failure("close", err)
	}
	return nil
}

func (c *conn) Close() error {
	c.closing.Lock()
	defer c.closing.Unlock()
	if c.open.Err() != nil {
		return c.failure("close", net.ErrClosed)
	}
	c.stop(net.ErrClosed)
	c.readDeadline.set(time.Time{})
	c.writeDeadline.set(time.Time{})
	c.reading.Lock()
	defer c.reading.Unlock()
	c.writing.Lock()
	defer c.writing.Unlock()
	if err := c.endpoint.Close(); err != nil {
		return c.opError("close", socketError("close", err))
	}
	return nil
}

// failure words an error as package net would. Callers test for its sentinels,
// and for Timeout, which no wrapping may hide.
func (c *conn) failure(action string, err error) error {
	switch {
	case c.open.Err() != nil:
		err = net.ErrClosed
	case errors.Is(err, os.ErrDeadlineExceeded) || errors.Is(err, context.Canceled):
		err = os.ErrDeadlineExceeded
	default:
		err = socketError(action, err)
	}
	return c.opError(action, err)
}

func (c *conn) opError(action string, err error) error {
	return &net.OpError{Op: action, Net: c.local.Network(), Source: c.local, Addr: c.remote, Err: err}
}

func (c *conn) LocalAddr() net.Addr  { return c.local }
func (c *conn) RemoteAddr() net.Addr { return c.remote }

func (c *conn) SetDeadline(t time.Time) error {
	return c.setDeadlines(t, &c.readDeadline, &c.writeDeadline)
}
func (c *conn) SetReadDeadline(t time.Time) error  { return c.setDeadlines(t, &c.readDeadline) }
func (c *conn) SetWriteDeadline(t time.Time) error { return c.setDeadlines(t, &c.writeDeadline) }

func (c *conn) setDeadlines(t time.Time, deadlines ...*deadline) error {
	if c.open.Err() != nil {
		return c.opError("set", net.ErrClosed)
	}
	for _, d := range deadlines {
		d.set(t)
	}
	return nil
}
