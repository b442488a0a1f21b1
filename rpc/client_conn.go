package rpc

import (
	"container/list"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/ringfab/ringfab/fabric"
	"github.com/ringfab/ringfab/op"
)

const farewellTime = 250 * time.Millisecond

// clientConn is one of a client's connections. It is current until it fails or its server drains. Then
// it is retired, and closes after its last caller.
//
// A call has a place in the server's window until it is answered, even if its caller has left.
// That bounds what abandoned calls hold at both ends.
type clientConn struct {
	client   *Client
	endpoint *fabric.Endpoint
	window   int

	// The client's lock guards the rest.
	lastID  uint64
	callers int       // that have a place
	places  int       // that are free
	waiting list.List // of *turn, while none is
	proven  bool      // it has carried a call
}

// turn is a caller that waits for a place.
type turn struct {
	ready chan struct{}
	id    uint64 // of its call; 0 if the connection was retired first
}

// enter returns a call's id, or 0 if the caller must try another connection. It
// is called with the client's lock, and releases it.
func (conn *clientConn) enter(ctx context.Context) (id uint64, err error) {
	mu := &conn.client.mu
	if conn.places > 0 {
		id = conn.takePlace()
		mu.Unlock()
		return id, nil
	}
	t := &turn{ready: make(chan struct{})}
	place := conn.waiting.PushBack(t)
	mu.Unlock()
	select {
	case <-t.ready:
		return t.id, nil
	case <-ctx.Done():
	}
	mu.Lock()
	conn.waiting.Remove(place)
	id = t.id
	mu.Unlock()
	if id != 0 { // just in time; its send will fail
		return id, nil
	}
	return 0, fmt.Errorf("%w, behind %d calls that the server has not answered", contextError(ctx), conn.window)
}

// takePlace needs the lock.
func (conn *clientConn) takePlace() (id uint64) {
	conn.places--
	conn.callers++
	conn.lastID++
	return conn.lastID
}

// freePlace needs the lock.
func (conn *clientConn) freePlace() {
	if conn.places++; conn.waiting.Len() > 0 {
		conn.callNext(conn.takePlace())
	}
}

func (conn *clientConn) callNext(id uint64) {
	t, _ := conn.waiting.Remove(conn.waiting.Front()).(*turn)
	t.id = id
	close(t.ready)
}

// leave follows an exchange.
func (conn *clientConn) leave(x *exchange) {
	c := conn.client
	c.mu.Lock()
	defer c.mu.Unlock()
	conn.callers--
	conn.proven = conn.proven || x.served
	switch {
	case x.awaits == nothing:
		conn.freePlace()
	case c.life.Err() == nil:
		conn.abandon(exchange{conn: conn, id: x.id, awaits: x.awaits, cancel: x.cancel})
	}
	if conn != c.current && conn.callers == 0 {
		conn.close()
	}
}

// abandon needs the lock.
func (conn *clientConn) abandon(x exchange) {
	c := conn.client
	c.background.Go(func() {
		x.discard()
		c.mu.Lock()
		defer c.mu.Unlock()
		conn.freePlace()
	})
}

// retire has new calls use another connection. It needs the lock, and a leave must follow.
func (conn *clientConn) retire(cause error) {
	if c := conn.client; c.current == conn {
		c.current = nil
		c.redial.lose(cause, conn.proven)
	}
	for conn.waiting.Len() > 0 {
		conn.callNext(0)
	}
}

// close needs the lock. It tries an orderly end, so that the server logs no reset.
func (conn *clientConn) close() {
	c := conn.client
	if _, open := c.conns[conn]; !open {
		return
	}
	delete(c.conns, conn)
	c.background.Go(func() {
		ctx, cancel := context.WithTimeout(context.Background(), farewellTime)
		defer cancel()
		_ = conn.endpoint.Shutdown(ctx) // no call depends on it
		conn.endpoint.Close()
	})
}

// cause returns why the connection no longer works, given the error of an operation. That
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
