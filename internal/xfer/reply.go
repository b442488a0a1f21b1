package xfer

import "github.com/ringfab/ringfab/internal/wire"

// MayReply reports whether a frame that calls for a reply may be taken. If not,
// the stream offers it again after it has sent something.
func (l *Link) MayReply() bool { return l.replies.length < maxReplies || l.HungUp }

// Reply sends a frame that has no payload, ahead of the operations that wait.
func (l *Link) Reply(h *wire.Header) {
	if l.replies.head == nil && l.Out.Room() {
		l.Reserve(h, 0)
		return
	}
	if l.merge(h) {
		return
	}
	o := l.Pool.Get()
	o.Frame, o.Flags, o.Code, o.Data, o.Len = h.Op, h.Flags, h.Code, h.Value, int(h.Count)
	l.Hasten(o)
}

// merge adds a frame's count to one that waits. No window limits the refusals of
// Local writes, so without this they could fill the queue.
func (l *Link) merge(h *wire.Header) bool {
	if l.replies.length < maxAwaited || (h.Op != wire.Credit && (h.Op != wire.Refuse || h.WantsAck())) {
		return false
	}
	for o := l.replies.tail; o != nil; o = o.prev {
		if o.Frame == h.Op && o.Flags == h.Flags {
			o.Len += int(h.Count)
			return true
		}
	}
	return false
}

// Hasten sends o's Frame ahead of the operations that wait.
func (l *Link) Hasten(o *Op) {
	switch {
	case l.HungUp && !isCallers(o):
		l.Pool.Put(o)
	case l.replies.head == nil && l.Out.Room():
		l.startReply(o)
	default:
		l.replies.Push(o)
		l.Out.Wake()
	}
}

func (l *Link) startReply(o *Op) {
	switch o.Frame {
	case wire.Body:
		l.messages.Start(o)
	case wire.ReadResponse:
		l.memory.Start(o)
	default:
		l.Reserve(&wire.Header{Op: o.Frame, Flags: o.Flags, Code: o.Code, Value: o.Data, Count: uint64(o.Len)}, 0)
		l.Pool.Put(o)
	}
}
