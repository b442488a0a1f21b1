package testlink

import (
	"cmp"
	"slices"

	"github.com/ringfab/ringfab/internal/wire"
)

// This file splits bytes into frames as package stream does, which cannot be used without a socket.

type phase uint8

const (
	awaitingHeader phase = iota
	awaitingVerdict
	awaitingPayload
)

type inbound struct {
	phase  phase
	header wire.Header
	unread []byte
	got    [wire.Ack + 1][]wire.Header
}

// Feed lets bytes arrive. A violation of the protocol fails the test.
func (e *End) Feed(p []byte) {
	for piece := range slices.Chunk(p, cmp.Or(e.Piece, len(p), 1)) {
		if e.unread = append(e.unread, piece...); e.phase != awaitingVerdict {
			e.consume()
		}
	}
}

// retry offers a frame again, if that has been asked for.
func (e *End) retry() bool {
	if e.phase != awaitingVerdict || !e.Out.resumed {
		return false
	}
	e.consume()
	return true
}

func (e *End) consume() {
	steps := [...]func() bool{awaitingHeader: e.takeHeader, awaitingVerdict: e.begin, awaitingPayload: e.takePayload}
	for more := true; more; {
		more = steps[e.phase]()
	}
}

func (e *End) check(err error) {
	if err != nil {
		e.t.Fatalf("a frame of op %d: %v", e.header.Op, err)
	}
}

func (e *End) takeHeader() bool {
	h := &e.header
	n, err := h.Decode(e.unread, e.Link.Swap)
	if e.check(err); n == 0 {
		return false
	}
	noted := *h
	noted.IOVs = nil
	e.got[h.Op] = append(e.got[h.Op], noted)
	if end := n + h.Payload; end <= len(e.unread) && e.Lane.RecvFast(h, e.unread[n:end]) {
		e.unread = e.unread[end:]
	} else {
		e.unread, e.phase = e.unread[n:], awaitingVerdict
	}
	return true
}

func (e *End) begin() bool {
	verdict, err := e.Lane.BeginFrame(&e.header)
	e.check(err)
	e.Out.resumed = verdict == wire.Yield // a stream ignores any Resume before its pause
	if verdict == wire.Proceed {
		e.phase = awaitingPayload
	}
	return verdict == wire.Proceed
}

func (e *End) takePayload() bool {
	lane := e.Lane
	if n := min(len(e.unread), lane.Sink.Wants(e.header.Payload)); n > 0 {
		lane.Sink.Fill(e.unread[:n])
		e.unread = e.unread[n:]
	}
	if lane.Sink.Wants(e.header.Payload) > 0 {
		return false
	}
	if lane.Sink.Arrived < e.header.Payload {
		e.phase = awaitingVerdict
		return true
	}
	e.phase = awaitingHeader
	e.check(e.Lane.EndFrame(&e.header))
	lane.Sink.Reset()
	return true
}
