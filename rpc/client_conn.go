package rpc

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync/atomic"
	"time"

	"github.com/ringfab/ringfab/cm"
	"github.com/ringfab/ringfab/fabric"
	"github.com/ringfab/ringfab/op"
)

// This file has the life of a client's connections: dialled, current, retired and closed.

const (
	neededCaps = cm.Extended | cm.Tagged

	firstBackoff   = 5 * time.Millisecond
	longestBackoff = time.Second
)

// lasting are the failures of a dial that waiting would not mend.
var lasting = []error{op.ErrInvalid, op.ErrUnsupported, op.ErrClosed, op.ErrRejected, op.ErrNotOffered, op.ErrProtocol, op.ErrTLS}

// clientConn is one of a client's connections.
type clientConn struct {
	client   *Client
	endpoint *fabric.Endpoint
	server   terms
	// window has an entry for each call that the server has yet to answer, abandoned or not.
	window  chan struct{}
	retired chan struct{} // closed once it takes no new calls
	lastID  atomic.Uint64
	proven  atomic.Bool // it has carried a call
	callers int         // under the client's lock
}

// redial is how a client stands without a connection. The client's lock guards it.
type redial struct {
	attempt   *attempt // or nil
	backoff   time.Duration
	notBefore time.Time
	// Why the last connection has ended, and why the last dial since then has failed.
	lost, failure error
}

// attempt is one dial, with the pause before it. Callers share it, so it outlasts their contexts.
type attempt struct {
	done chan struct{}
	err  error
}

// acquire returns the current connection, for release. The wait for one comes off patience.
func (c *Client) acquire(ctx context.Context, patience *time.Duration) (*clientConn, error) {
	for {
		c.mu.Lock()
		if conn := c.current; conn != nil {
			conn.callers++
			c.mu.Unlock()
			return conn, nil
		}
		if c.life.Err() != nil {
			c.mu.Unlock()
			return nil, errClientClosed
		}
		if c.attempt == nil {
			c.startAttempt()
		}
		a := c.attempt
		c.mu.Unlock()
		if err := c.await(ctx, a, patience); err != nil {
			return nil, err
		}
	}
}

// await returns nil if the caller should look for a connection again.
func (c *Client) await(ctx context.Context, a *attempt, patience *time.Duration) error {
	var giveUp <-chan time.Time
	if c.dialWait > 0 {
		giveUp = time.After(*patience)
	}
	began := time.Now()
	select {
	case <-a.done:
	case <-ctx.Done():
		return c.withHistory(contextError(ctx))
	case <-giveUp:
		return c.withHistory(fmt.Errorf("%w: no connection within %v", op.ErrTimedOut, c.dialWait))
	}
	*patience -= time.Since(began)
	switch is := func(cause error) bool { return errors.Is(a.err, cause) }; {
	case slices.ContainsFunc(lasting, is):
		return a.err
	case a.err != nil && c.dialWait < 0:
		return c.withHistory(errors.New("no connection"))
	}
	return nil
}

// withHistory adds to err why there is no connection.
func (c *Client) withHistory(err error) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, cause := range []error{c.lost, c.failure} {
		if cause != nil {
			err = fmt.Errorf("%w; %w", err, cause)
		}
	}
	return err
}

// startAttempt needs the lock.
func (c *Client) startAttempt() {
	a, pause := &attempt{done: make(chan struct{})}, time.Until(c.notBefore)
	c.attempt = a
	c.background.Go(func() {
		defer close(a.done)
		select {
		case <-time.After(pause):
		case <-c.life.Done():
		}
		conn, err := c.dial()
		if a.err = err; !c.endAttempt(conn, err) && conn != nil {
			conn.close()
		}
	})
}

// endAttempt reports whether conn has become the current one.
func (c *Client) endAttempt(conn *clientConn, err error) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	// A success counts too, until the connection is proven: a server may drop each one at once.
	c.backoff = min(max(2*c.backoff, firstBackoff), longestBackoff)
	c.attempt, c.failure, c.notBefore = nil, err, time.Now().Add(c.backoff/2+rand.N(c.backoff/2))
	if err != nil || c.life.Err() != nil {
		return false
	}
	c.current, c.conns[conn], c.lost = conn, struct{}{}, nil
	return true
}

func (c *Client) dial() (*clientConn, error) {
	endpoint, err := c.domain.Dial(c.life, c.addr, c.endpoint)
	if rejected, ok := errors.AsType[*cm.RejectedError](err); ok {
		return nil, fmt.Errorf("%w: %q", err, rejected.Data)
	} else if err != nil {
		return nil, err
	}
	server, err := decodeTerms(endpoint.PeerData())
	if err == nil && (server.version > version || server.window == 0) {
		err = violation("the server answers with rpc version %d and a window of %d", server.version, server.window)
	}
	if err != nil {
		endpoint.Close()
		return nil, err
	}
	return &clientConn{
		client: c, endpoint: endpoint, server: server,
		window: make(chan struct{}, server.window), retired: make(chan struct{}),
	}, nil
}

// retire has new calls use another connection. It comes from a caller that has acquired this one.
func (conn *clientConn) retire(cause error) {
	c := conn.client
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.current != conn {
		return
	}
	if c.current, c.lost = nil, cause; conn.proven.Load() {
		c.backoff, c.notBefore = 0, time.Time{}
	}
	close(conn.retired)
}

// release closes a connection that is retired, after its last caller.
func (c *Client) release(conn *clientConn) {
	c.mu.Lock()
	conn.callers--
	unused := conn.callers == 0 && conn != c.current
	if unused {
		delete(c.conns, conn)
	}
	c.mu.Unlock()
	if unused {
		conn.close()
	}
}

// close says goodbye, so that the server logs no reset, but waits for no answer.
func (conn *clientConn) close() {
	_ = conn.endpoint.PostShutdown() // it may be closed already
	conn.endpoint.Close()
}

// cause returns why a connection no longer works, given the error of an operation. That
// error's own outcome is left out, since it need not be the call's.
func (conn *clientConn) cause(err error) error {
	switch cause := context.Cause(conn.endpoint.Context()); {
	case conn.client.life.Err() != nil:
		return errClientClosed
	case errors.Is(err, op.ErrShutdown):
		return errDraining
	case cause != nil:
		return cause
	}
	return errors.New(err.Error())
}
