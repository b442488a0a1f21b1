package rpc

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/ringfab/ringfab/cm"
	"github.com/ringfab/ringfab/op"
)

const (
	neededCaps = cm.Extended | cm.Tagged

	firstBackoff   = 5 * time.Millisecond
	longestBackoff = time.Second
)

// lasting are the failures of a dial that waiting would not mend.
var lasting = []error{op.ErrInvalid, op.ErrUnsupported, op.ErrClosed, op.ErrRejected, op.ErrNotOffered, op.ErrProtocol, op.ErrTLS}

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

// dialed backs off after a success too, until that is proven: a server may drop each connection at once.
func (r *redial) dialed(err error) {
	r.backoff = min(max(2*r.backoff, firstBackoff), longestBackoff)
	r.notBefore = time.Now().Add(r.backoff/2 + rand.N(r.backoff/2))
	if r.attempt, r.failure = nil, err; err == nil {
		r.lost = nil
	}
}

func (r *redial) lose(cause error, proven bool) {
	if r.lost = cause; proven {
		r.backoff, r.notBefore = 0, time.Time{}
	}
}

// awaitDial returns nil if the caller should look for a connection again. The wait comes
// off patience. It is called with the lock, and releases it.
func (c *Client) awaitDial(ctx context.Context, patience *time.Duration) error {
	if c.life.Err() != nil {
		c.mu.Unlock()
		return errClientClosed
	}
	if c.redial.attempt == nil {
		c.startAttempt()
	}
	a, began := c.redial.attempt, time.Now()
	c.mu.Unlock()
	var giveUp <-chan time.Time
	if c.dialWait > 0 {
		giveUp = time.After(*patience)
	}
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
	causes := []error{c.redial.lost, c.redial.failure}
	c.mu.Unlock()
	for _, cause := range causes {
		if cause != nil {
			err = fmt.Errorf("%w; %w", err, cause)
		}
	}
	return err
}

// startAttempt needs the lock.
func (c *Client) startAttempt() {
	a, pause := &attempt{done: make(chan struct{})}, time.Until(c.redial.notBefore)
	c.redial.attempt = a
	c.background.Go(func() {
		defer close(a.done)
		select {
		case <-time.After(pause):
		case <-c.life.Done():
		}
		conn, err := c.dial()
		if a.err = err; !c.adopt(conn, err) && conn != nil {
			conn.endpoint.Close()
		}
	})
}

// adopt reports whether conn has become the current one.
func (c *Client) adopt(conn *clientConn, err error) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.redial.dialed(err); err != nil || c.life.Err() != nil {
		return false
	}
	c.current, c.conns[conn] = conn, struct{}{}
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
	if err == nil && server.version > version {
		err = violation("the server answers with rpc version %d", server.version)
	}
	if err != nil {
		endpoint.Close()
		return nil, err
	}
	window := min(server.limit, maxWindow)
	return &clientConn{client: c, endpoint: endpoint, window: window, places: window}, nil
}
