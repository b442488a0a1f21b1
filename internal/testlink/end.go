package testlink

import (
	"math"

	"github.com/ringfab/ringfab/internal/wire"
	"github.com/ringfab/ringfab/internal/xfer"
)

// End is one host's side of a connection's lane.
type End struct {
	*Host
	Link *xfer.Link
	Lane *xfer.Lane
	Out  Writer
	Far  *End
	// Piece, unless 0, is how many bytes arrive here at a time.
	Piece int

	inbound
}

// Join connects two hosts, and returns their ends in the same order.
func Join(a, b *Host, terms xfer.Terms) (*End, *End) {
	ab, ba := a.open(b, terms), b.open(a, terms)
	ab.Far, ba.Far = ba, ab
	return ab, ba
}

func (h *Host) open(to *Host, terms xfer.Terms) *End {
	env := xfer.Env{Pool: &h.Pool, Clock: &h.Clock, Stats: &h.Stats, SendCQ: &h.cq, RecvCQ: &h.cq}
	e := &End{Host: h, Link: xfer.NewLink(env, to.Peer)}
	e.Link.Open(terms, &e.Out, h.Queue, h.Memory)
	e.Lane = &e.Link.Lane
	return e
}

// AddBulk gives e's connection a bulk lane, and returns that lane's end at e's host.
func (e *End) AddBulk() *End {
	near, far := e.fork(), e.Far.fork()
	near.Far, far.Far = far, near
	return near
}

func (e *End) fork() *End {
	bulk := &End{Host: e.Host, Link: e.Link}
	bulk.Lane = e.Link.AddBulk(&bulk.Out, e.Memory)
	e.Link.UseBulk()
	return bulk
}

// Carry takes at most limit bytes to the far end, and reports whether there were any.
func (e *End) Carry(limit int) bool {
	p := e.Emit(limit)
	e.Far.Feed(p)
	return len(p) > 0
}

// Emit lets at most limit bytes leave, and returns them for the far end's Feed.
// It pumps only a lane that has asked for that, so a missing Wake shows.
func (e *End) Emit(limit int) []byte {
	if e.Out.woken {
		e.Out.woken = false
		e.Lane.Pump()
	}
	p := e.Out.take(limit)
	if len(p) > 0 {
		e.Lane.Sent(e.Out.sent)
	}
	return p
}

// Push carries all that this end has to send, but no reply, and reports whether anything happened.
func (e *End) Push() (moved bool) {
	for e.Memory.Disk().Pass() || e.Far.retry() || e.Carry(math.MaxInt) {
		moved = true
	}
	return moved
}

// Settle carries bytes both ways until nothing more happens.
func (e *End) Settle() {
	for moved := true; moved; {
		moved = e.Push()
		moved = e.Far.Push() || moved
	}
}

// Got returns the headers of one kind that have arrived here, without their ranges.
func (e *End) Got(kind wire.Op) []wire.Header { return e.got[kind] }

// Paused reports whether a frame waits here, and nothing has asked for another try.
func (e *End) Paused() bool { return e.phase == awaitingVerdict && !e.Out.resumed }
