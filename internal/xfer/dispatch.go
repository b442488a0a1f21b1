package xfer

import "github.com/ringfab/ringfab/internal/wire"

// This file hands each arriving frame to its protocol.

// protocolOf returns nil for a frame that is neither protocol's.
func (l *Link) protocolOf(frame wire.Op) Protocol {
	switch frame {
	case wire.Msg, wire.Tag, wire.Announce, wire.Clear, wire.Body, wire.Credit, wire.Withdraw:
		return l.messages
	case wire.Write, wire.ReadRequest, wire.ReadResponse, wire.Atomic, wire.Answer, wire.Refuse:
		return l.memory
	}
	return nil
}

// RecvFast may take a frame that has arrived whole, in place of BeginFrame and EndFrame.
func (l *Link) RecvFast(h *wire.Header, payload []byte) bool {
	switch {
	case h.Op == wire.Msg || h.Op == wire.Tag:
		return l.messages.RecvFast(&l.Lane, h, payload)
	case h.Op == wire.Ack && l.Lane.Unacked() != nil:
		l.Lane.Acked(nil)
		return true
	case h.Op == wire.Write || h.Op == wire.ReadRequest || h.Op == wire.ReadResponse:
		return l.memory.RecvFast(&l.Lane, h, payload)
	}
	return false
}

// BeginFrame says whether a frame's payload may come. An error is the peer's fault.
func (l *Link) BeginFrame(h *wire.Header) (wire.Verdict, error) {
	lane, protocol := &l.Lane, l.protocolOf(h.Op)
	switch {
	case h.Op.Extension() && !l.Extended():
		return wire.Pause, wire.Violation("frame op %d from a peer without the extensions", h.Op)
	case h.Op.Upkeep() && l.Features&wire.FeatureUpkeep == 0:
		return wire.Pause, wire.Violation("frame op %d, which the handshake has not agreed", h.Op)
	case h.Op == wire.Ack:
		return lane.Expect(lane.Unacked(), "an ack")
	case h.Op.Notice():
		return wire.Proceed, nil
	case protocol == nil:
		return wire.Pause, wire.Violation("frame op %d, which no protocol takes", h.Op)
	}
	verdict, err := protocol.BeginFrame(lane, h)
	lane.producer.Tried(verdict == wire.Pause)
	return verdict, err
}

// EndFrame follows the payload of any frame but a notice.
func (l *Link) EndFrame(h *wire.Header) error {
	if h.Op == wire.Ack {
		l.Lane.Acked(nil)
		return nil
	}
	return l.protocolOf(h.Op).EndFrame(&l.Lane, h)
}
