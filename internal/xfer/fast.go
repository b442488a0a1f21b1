package xfer

import (
	"github.com/ringfab/ringfab/internal/bswap"
	"github.com/ringfab/ringfab/internal/mem"
	"github.com/ringfab/ringfab/internal/wire"
	"github.com/ringfab/ringfab/op"
)

// A small Local send or write is over once its payload is copied. If the link MaySendFast, it needs no Op.
// Nor does the response to a small read.

// EmitFast queues a small message that has no flags, if there is room.
func (l *Lane) EmitFast(payload []byte, tag uint64, tagged bool) bool {
	size := wire.FastSize(tagged)
	frame := l.Out.TryReserve(size + len(payload))
	if frame == nil {
		return false
	}
	if !mem.CopyFromUser(frame[size:], payload) {
		l.Out.Unreserve(len(frame))
		return false
	}
	wire.EncodeFast(frame, uint8(l.frames), tag, tagged)
	if l.link.Swap {
		bswap.Header(frame[:size])
	}
	l.frames++
	l.lastLocal = l.frames
	return true
}

// WriteFast queues a small write to one range that has no flags, if there is room.
func (l *Link) WriteFast(payload []byte, to wire.IOV) bool {
	lane := &l.Lane
	if !lane.tryEmit(&wire.Header{Op: wire.Write, IOVs: []wire.IOV{to}, Payload: len(payload)}, payload) {
		return false
	}
	lane.lastLocal = lane.frames
	l.Refusable++
	l.Stats.Succeed(op.Write, len(payload))
	return true
}

// RespondFast queues the response to a small read, if nothing is in its way.
func (l *Lane) RespondFast(payload []byte) bool {
	return l.responds() && l.late == nil && l.idle() && l.tryEmit(&wire.Header{Op: wire.ReadResponse, Payload: len(payload)}, payload)
}

// tryEmit queues a frame with a copy of its payload, unless there is no room or that faults.
func (l *Lane) tryEmit(h *wire.Header, payload []byte) bool {
	if !l.Out.Room() {
		return false
	}
	copied := mem.CopyFromUser(l.Reserve(h, len(payload)), payload)
	if !copied {
		l.unreserve(h)
	}
	return copied
}
