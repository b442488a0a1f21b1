package xfer

import "github.com/ringfab/ringfab/internal/wire"

// This file hands each arriving frame to its protocol.

// protocolOf returns nil for a frame that is neither protocol's.
func (l *Lane) protocolOf(frame wire.Op) Protocol {
	switch frame {
	case wire.Msg, wire.Tag, wire.Announce, wire.Clear, wire.Body, wire.Credit, wire.Withdraw:
		return l.messages
	case wire.Write, wire.ReadRequest, wire.ReadResponse, wire.Atomic, wire.Vector, wire.Answer, wire.Refuse, wire.Piece, wire.Outcome:
		return l.memory
	}
	return nil
}

// RecvFast may take a frame that has arrived whole, in place of BeginFrame and EndFrame.
func (l *Lane) RecvFast(h *wire.Header, payload []byte) (taken bool) {
	switch {
	case h.Op == wire.Ack && l.Unacked() != nil:
		l.Acked(nil)
		taken = true
	case l.link.hasLandings() || l.IsCutOff(h):
	case h.Op == wire.Msg || h.Op == wire.Tag:
		taken = l.messages.RecvFast(h, payload)
	case h.Op == wire.Write || h.Op == wire.ReadRequest || h.Op == wire.ReadResponse:
		taken = l.memory.RecvFast(h, payload)
	}
	if taken {
		l.arrive()
	}
	return taken
}

// RecvRun may take the small messages at the start of p, and returns how many bytes they have.
func (l *Lane) RecvRun(p []byte) int {
	if l.link.Swap || l.awaited != 0 || l.link.hasLandings() {
		return 0
	}
	bytes, frames := l.messages.RecvRun(p)
	l.arrived += uint64(frames)
	return bytes
}

// BeginFrame says whether a frame's payload may come. An error is the peer's fault.
func (l *Lane) BeginFrame(h *wire.Header) (wire.Verdict, error) {
	protocol := l.protocolOf(h.Op)
	switch {
	case h.Op.Extension() && !l.link.Extended():
		return wire.Pause, wire.Violation("frame op %d from a peer without the extensions", h.Op)
	case h.Op.Needs()&^l.link.Features != 0:
		return wire.Pause, wire.Violation("frame op %d, which the handshake has not agreed", h.Op)
	case h.Op == wire.Ack:
		return l.Expect(l.Unacked(), "an ack")
	case h.Op == wire.Interlock:
		return l.meetInterlock(h.Count)
	case h.Op == wire.Defer:
		return l.beginDefer(h)
	case followsWrites(h.Op) && l.AwaitsDisk(h):
		return l.Stall(), nil
	case h.Op == wire.Abandon || (h.Op.Notice() && l.isFirst()):
		return wire.Proceed, nil
	case protocol == nil:
		return wire.Pause, wire.Violation("frame op %d, which no protocol takes", h.Op)
	}
	verdict, err := protocol.BeginFrame(h)
	l.producer.Tried(verdict == wire.Pause)
	return verdict, err
}

// followsWrites leaves out reads and writes, for which that depends on their ranges.
func followsWrites(frame wire.Op) bool {
	return frame == wire.Msg || frame == wire.Tag || frame == wire.Announce || frame == wire.Atomic || frame == wire.Vector || frame == wire.Goodbye
}

// EndFrame follows a frame's payload. A notice is then for the caller to take.
func (l *Lane) EndFrame(h *wire.Header) (err error) {
	switch protocol := l.protocolOf(h.Op); {
	case protocol != nil:
		err = protocol.EndFrame(h)
	case h.Op == wire.Ack:
		l.Acked(nil)
	case h.Op == wire.Defer:
		err = l.endDefer(h)
	case h.Op == wire.Abandon:
		l.abandoned(h.Count)
	}
	l.arrive()
	return err
}
