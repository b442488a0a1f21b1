package record

import (
	"cmp"
	"slices"

	"github.com/ringfab/ringfab/internal/engine"
	"github.com/ringfab/ringfab/internal/life"
	"github.com/ringfab/ringfab/internal/mem"
)

// maxDialing is how many handshakes of a domain's own dials may be at work, or stuck in a callback.
const maxDialing = 1024

// Layer is an engine whose sockets can be secured. To its owner such a socket is like any other,
// but the transfers have plaintext, and wait until the handshake is over. The domain's lock guards it.
//
// A send takes what it has sealed, although the socket may not take all of that. Unwritten counts
// the difference, which falls only in Poll, and then a Writable event says so.
type Layer struct {
	engine.Engine
	pool              *mem.Pool
	aside             Aside
	plainOut, plainIn []byte // the owners' staging memory

	dialing        chan struct{} // has a place for each of maxDialing
	channels       map[*engine.Socket]*Channel
	writable       []*Channel // whose sockets have room for their outboxes
	events, handed []engine.Event
	wave
}

// Aside calls work without the lock, and after that calls then with it.
type Aside func(work, then func())

// NewLayer returns a layer that takes its heap buffers from pool.
func NewLayer(e engine.Engine, pool *mem.Pool, aside Aside) *Layer {
	return &Layer{Engine: e, pool: pool, aside: aside, channels: map[*engine.Socket]*Channel{}}
}

// Secure begins a handshake on a socket that has connected. A failure is the error of a receive.
func (l *Layer) Secure(s *engine.Socket, session *Session) {
	c := &Channel{session: session}
	l.Attach(s, c)
	if h := session.handshake; h.client != nil {
		h.places = l.dialing
		l.step(c)
	}
}

// Attach gives a socket the channel that Release has taken from its descriptor, if there was one.
func (l *Layer) Attach(s *engine.Socket, c *Channel) {
	if c == nil {
		return
	}
	l.channels[s], c.socket, s.Secured = c, s, true
	if l.area == nil {
		l.dialing = make(chan struct{}, maxDialing)
		l.plainOut, l.plainIn = l.Staging()
		l.area, l.scratch = l.RecordStaging(), new([maxPlain]byte)
	}
	if len(c.outbox.bytes) > 0 {
		l.Engine.Arm(s, engine.Writable)
	}
}

// Release comes before Detach, and after any handshake. It returns nil for a plain socket.
func (l *Layer) Release(s *engine.Socket) *Channel {
	c := l.channelOf(s)
	if c != nil {
		delete(l.channels, s)
		l.writable = slices.DeleteFunc(l.writable, func(other *Channel) bool { return other == c })
		c.socket, s.Secured = nil, false
	}
	return c
}

func (l *Layer) channelOf(s *engine.Socket) *Channel {
	if s == nil || !s.Secured {
		return nil
	}
	return l.channels[s]
}

// Began reports whether a handshake has begun.
func (l *Layer) Began(s *engine.Socket) bool {
	c := l.channelOf(s)
	return c != nil && c.stage != silent
}

// Credential returns the peer's, or nil unless a handshake has succeeded.
func (l *Layer) Credential(s *engine.Socket) *life.Credential {
	if c := l.channelOf(s); c != nil {
		return c.session.peer
	}
	return nil
}

// Unwritten counts the last bytes that sends have taken, and whose records the kernel lacks.
func (l *Layer) Unwritten(s *engine.Socket) int {
	if s.Secured {
		return l.channels[s].unwritten()
	}
	return 0
}

// step gives the handshake the inbox.
func (l *Layer) step(c *Channel) {
	s, h := c.session, c.session.handshake
	c.stage, s.pipe.in = stepping, slices.Clone(c.inbox.bytes)
	l.aside(func() { s.step(h) }, func() {
		if c.socket != nil {
			l.afterStep(c, h)
		}
	})
}

func (l *Layer) afterStep(c *Channel, h *handshake) {
	rest, out := c.session.pipe.take()
	c.inbox.set(l.pool, rest)
	switch {
	case h.err != nil:
		c.stage, c.recvErr = failed, h.err
	case h.peer != nil:
		c.stage, c.session.peer, c.session.handshake = established, h.peer, nil
	default:
		c.stage = listening
	}
	c.outbox.add(l.pool, out)
	l.flush(c)
	l.report(c, engine.Readable)
}

func (l *Layer) report(c *Channel, kind engine.Kind) {
	l.events = append(l.events, engine.Event{Socket: c.socket, Kind: kind})
}

// flush writes as much of the outbox as the socket takes, and tells the owner.
func (l *Layer) flush(c *Channel) {
	if len(c.outbox.bytes) > 0 && c.sendErr == nil {
		n, err := l.Write(c.socket, c.outbox.bytes)
		c.outbox.drop(l.pool, n)
		c.runWritten, c.sendErr = c.runWritten+n, err
	}
	switch {
	case c.sendErr != nil:
		l.report(c, engine.HungUp)
		return
	case len(c.outbox.bytes) > 0:
		l.Engine.Arm(c.socket, engine.Writable)
	case c.closing:
		l.Engine.CloseWrite(c.socket)
	}
	if c.stage == established {
		l.report(c, engine.Writable)
	}
}

// Write tries once to send p as it is. It must not overlap a Run.
func (l *Layer) Write(s *engine.Socket, p []byte) (int, error) {
	t := []engine.Transfer{{Socket: s, Send: true, Bufs: [][]byte{p}}}
	l.screen(l.Engine.Run(t))
	return t[0].N, t[0].Err
}

// screen keeps events for the owners, but for those that an outbox waits for.
func (l *Layer) screen(events []engine.Event) {
	for _, e := range events {
		if c := l.channelOf(e.Socket); c != nil && e.Kind == engine.Writable && e.Err == nil && len(c.outbox.bytes) > 0 {
			l.writable = append(l.writable, c)
		} else {
			l.events = append(l.events, e)
		}
	}
}

func (l *Layer) handOver() []engine.Event {
	if len(l.events) == 0 {
		return nil
	}
	clear(l.handed)
	l.events, l.handed = l.handed[:0], l.events
	return l.handed
}

// idle reports whether the engine below can do everything.
func (l *Layer) idle() bool { return len(l.channels) == 0 && len(l.events) == 0 }

// Poll implements engine.Engine.
func (l *Layer) Poll(idle bool) []engine.Event {
	if l.idle() {
		return l.Engine.Poll(idle)
	}
	l.screen(l.Engine.Poll(idle))
	if n := len(l.writable); n > 0 {
		for _, c := range l.writable[:n] {
			l.flush(c)
		}
		l.writable = slices.Delete(l.writable, 0, n)
	}
	return l.handOver()
}

// Pending implements engine.Engine.
func (l *Layer) Pending() bool { return len(l.events) > 0 || len(l.writable) > 0 || l.Engine.Pending() }

// Arm implements engine.Engine.
func (l *Layer) Arm(s *engine.Socket, kind engine.Kind) {
	switch c := l.channelOf(s); {
	case c == nil:
		l.Engine.Arm(s, kind)
	case kind == engine.Readable && c.stage == stepping: // afterStep reports it
	case kind == engine.Writable && !c.canSeal(): // flush does
	case kind == engine.Readable && c.canOpen():
		l.report(c, kind)
	default:
		l.Engine.Arm(s, kind)
	}
}

// Unacked implements engine.Engine.
func (l *Layer) Unacked(s *engine.Socket) int { return l.Engine.Unacked(s) + l.Unwritten(s) }

// Health implements engine.Engine. It counts ciphertext, which is a little longer.
func (l *Layer) Health(s *engine.Socket) engine.Health {
	health, c := l.Engine.Health(s), l.channelOf(s)
	if c == nil {
		return health
	}
	health.Err = cmp.Or(health.Err, c.sendErr)
	health.Unacked += len(c.outbox.bytes)
	if c.notified {
		health.Unacked = max(health.Unacked-alertSize, 0)
	}
	if c.stage == established && (health.Unread > 0 || c.canOpen()) { // part of a record waits for the peer, not for us
		health.Unread += len(c.inbox.bytes) + c.session.pipe.unopened
	}
	return health
}

// NotifyClose tells the peer that nothing more comes, and that nothing has been cut off.
// It does nothing for a plain socket.
func (l *Layer) NotifyClose(s *engine.Socket) {
	c := l.channelOf(s)
	if c == nil || c.stage != established || c.notified || c.closing {
		return
	}
	blocked := !c.canSeal()
	c.outbox.add(l.pool, c.session.closeNotify())
	c.notified = true
	if !blocked {
		l.flush(c)
	}
}

// CloseWrite implements engine.Engine.
func (l *Layer) CloseWrite(s *engine.Socket) {
	c := l.channelOf(s)
	if c != nil {
		c.closing = true
	}
	if c == nil || len(c.outbox.bytes) == 0 {
		l.Engine.CloseWrite(s)
	}
}

// CloseSocket implements engine.Engine.
func (l *Layer) CloseSocket(s *engine.Socket) {
	if c := l.Release(s); c != nil {
		if h := c.session.handshake; h != nil {
			h.cancel()
		}
		for rest := c.outbox.bytes; len(rest) > 0; { // it may end in an alert, which tells the peer why
			n, _ := l.Write(s, rest)
			if n == 0 {
				break
			}
			rest = rest[n:]
		}
		c.inbox.set(l.pool, nil)
		c.outbox.set(l.pool, nil)
	}
	l.Engine.CloseSocket(s)
}
