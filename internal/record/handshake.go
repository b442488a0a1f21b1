package record

import (
	"context"
	"crypto/tls"
	"fmt"
	"runtime"
	"sync/atomic"
	"time"

	"github.com/ringfab/ringfab/internal/life"
	"github.com/ringfab/ringfab/internal/progress"
	"github.com/ringfab/ringfab/op"
)

// crypto/tls blocks in its handshake and calls the program, so that has a goroutine. It goes in steps,
// each from some input until it needs more. Between steps the goroutine touches nothing.
//
// A thousand runnable handshakes would leave established traffic one turn in a thousand. So a step takes
// one of half the cores. One that is slow while no goroutine wants to run is probably blocked
// in a callback, and gives its core to the next.

const (
	lookInterval = time.Millisecond
	mostLooks    = 10
)

var cores = make(chan struct{}, max(runtime.GOMAXPROCS(0)/2, 1))

var errOtherServer = fmt.Errorf("%w: the server's identity is not that of the first connection", op.ErrTLS)

// handshake is what a session has until that is over.
type handshake struct {
	places chan struct{}    // a step holds one throughout
	client *tls.Config      // the session's own; nil for a server
	known  *life.Credential // or nil

	ctx            context.Context
	cancel         context.CancelFunc
	begun          bool
	resume, paused chan struct{}

	peer *life.Credential // once it has succeeded
	err  error            // once it has failed
}

func newHandshake() *handshake {
	h := &handshake{resume: make(chan struct{}, 1), paused: make(chan struct{}, 1)}
	h.ctx, h.cancel = context.WithCancel(context.Background())
	return h
}

// step takes the handshake as far as the pipe's input allows. It must not have the lock.
func (s *Session) step(h *handshake) {
	if !h.take(h.places) {
		return
	}
	defer func() { <-h.places }()
	if !h.take(cores) {
		return
	}
	runtime.Gosched() // or steps would hand one time slice from each to the next
	if h.begun {
		h.resume <- struct{}{}
	} else {
		h.begun, s.pipe.wait = true, h.wait
		go s.shake(h)
	}
	paused := h.pausesSoon()
	if <-cores; !paused {
		<-h.paused
	}
}

// take reports false if the handshake is cancelled first.
func (h *handshake) take(places chan struct{}) bool {
	select {
	case places <- struct{}{}:
		return true
	case <-h.ctx.Done():
		return false
	}
}

func (h *handshake) pausesSoon() bool {
	ticker := time.NewTicker(lookInterval)
	defer ticker.Stop()
	for range mostLooks {
		select {
		case <-h.paused:
			return true
		case <-ticker.C:
		}
		if !progress.Crowded() {
			break
		}
	}
	return false
}

// wait ends a step, and returns when the next begins.
func (h *handshake) wait() error {
	h.paused <- struct{}{}
	select {
	case <-h.resume:
		return nil
	case <-h.ctx.Done():
		return h.ctx.Err()
	}
}

// shake is the handshake's goroutine.
func (s *Session) shake(h *handshake) {
	defer close(h.paused)
	defer func() {
		if cause := recover(); h.err == nil && h.peer == nil { // as in net/http, it costs only this connection
			h.err = fmt.Errorf("%w: a callback has panicked or exited: %v", op.ErrTLS, cause)
		}
	}()
	if err := s.conn.HandshakeContext(h.ctx); err != nil {
		h.err = fmt.Errorf("%w: %w", op.ErrTLS, progress.Inert(err))
		return
	}
	peer := life.NewCredential(s.conn.ConnectionState())
	if h.known != nil && !h.known.Same(peer) {
		h.err = errOtherServer
		return
	}
	if h.client != nil && h.client.ClientSessionCache != nil {
		deferCallbacks(h.client)
	}
	h.peer, s.pipe.wait, s.pipe.unopened = peer, nil, 0
}

// deferCallbacks is for session tickets, which come after the handshake, and so under the lock.
func deferCallbacks(client *tls.Config) {
	client.ClientSessionCache = &deferredCache{ClientSessionCache: client.ClientSessionCache}
	if client.Time != nil {
		now := client.Time()
		client.Time = func() time.Time { return now }
	}
}

// deferredCache stores one ticket at a time, and drops those that come meanwhile.
type deferredCache struct {
	tls.ClientSessionCache
	busy atomic.Bool
}

func (c *deferredCache) Put(key string, state *tls.ClientSessionState) {
	if c.busy.CompareAndSwap(false, true) {
		go func() {
			c.ClientSessionCache.Put(key, state)
			c.busy.Store(false)
		}()
	}
}
