package testlink

import (
	"cmp"
	"slices"

	"github.com/ringfab/ringfab/internal/wire"
	"github.com/ringfab/ringfab/internal/xfer"
)

// This file splits bytes into frames as package stream does, and hands them out as
// package conn does. Neither can be used without a socket.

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
	if h.Op.Extension() && !e.Link.Extended() {
		e.check(wire.Violation("an extension from a stock peer"))
	}
	noted := *h
	noted.IOVs = nil
	e.got[h.Op] = append(e.got[h.Op], noted)
	if end := n + h.Payload; end <= len(e.unread) && e.recvFast(e.unread[n:end]) {
		e.unread = e.unread[end:]
	} else {
		e.unread, e.phase = e.unread[n:], awaitingVerdict
	}
	return true
}

func (e *End) recvFast(payload []byte) bool {
	switch e.header.Op {
	case wire.Msg, wire.Tag, wire.Write, wire.ReadRequest, wire.ReadResponse:
		return e.protocol().RecvFast(&e.Link.Lane, &e.header, payload)
	}
	return false
}

func (e *End) protocol() xfer.Protocol {
	switch e.header.Op {
	case wire.Write, wire.ReadRequest, wire.ReadResponse, wire.Atomic, wire.Answer, wire.Refuse:
		return e.Link.Memory()
	}
	return e.Link.Messages()
}

func (e *End) begin() bool {
	var verdict wire.Verdict
	var err error
	if lane := &e.Link.Lane; e.header.Op == wire.Ack {
		verdict, err = lane.Expect(lane.Unacked(), "an ack")
	} else {
		verdict, err = e.protocol().BeginFrame(lane, &e.header)
		lane.Tried(verdict)
	}
	e.check(err)
	e.Out.resumed = verdict == wire.Yield // a stream ignores any Resume before its pause
	if verdict == wire.Proceed {
		e.phase = awaitingPayload
	}
	return verdict == wire.Proceed
}

func (e *End) takePayload() bool {
	lane := &e.Link.Lane
	if n := min(len(e.unread), e.header.Payload-lane.Sink.Arrived); n > 0 {
		lane.Sink.Fill(e.unread[:n])
		e.unread = e.unread[n:]
	}
	if lane.Sink.Arrived < e.header.Payload {
		return false
	}
	if e.phase = awaitingHeader; e.header.Op == wire.Ack {
		lane.Acked(nil)
	} else {
		e.check(e.protocol().EndFrame(lane, &e.header))
	}
	lane.Sink.Reset()
	return true
}
