package msg

import (
	"github.com/ringfab/ringfab/internal/xfer"
)

// overhead is what a message costs in credit and backlog, beyond its bytes.
const overhead = 128

// stage says where a message's bytes are.
type stage uint8

const (
	parked    stage = iota // in the socket, behind which everything waits
	announced              // at the sender, who waits to be cleared
	cleared                // at the sender, who has been told to send them
	landing                // arriving
	whole                  // in its body
)

// message is an incoming message, from its header until a receive has all of it.
// It is either matched, held in its queue's list, or abandoned and being discarded.
type message struct {
	prev, next *message
	from       *channel
	arrival    uint64 // its place among its queue's messages

	tag, data       uint64
	length          int
	tagged, hasData bool
	stage           stage
	index           uint8 // of its rendezvous
	wantsAck        bool

	recv   *xfer.Op // the receive that it matched
	target *xfer.Op // where it lands: recv, or a part carved from a multi-receive

	held    bool
	rescued bool   // held after its credit was returned, so outside the window
	body    []byte // its bytes while it is held
	charge  int    // backlog that it takes up
	credit  int    // owed to the sender once it matches
}

// messageList is a doubly linked list of messages.
type messageList struct{ head, tail *message }

func (l *messageList) insert(m, before *message) {
	m.prev, m.next = l.tail, before
	if before == nil {
		l.tail = m
	} else {
		m.prev, before.prev = before.prev, m
	}
	if m.prev == nil {
		l.head = m
	} else {
		m.prev.next = m
	}
}

func (l *messageList) remove(m *message) {
	if m.prev == nil {
		l.head = m.next
	} else {
		m.prev.next = m.next
	}
	if m.next == nil {
		l.tail = m.prev
	} else {
		m.next.prev = m.prev
	}
	m.prev, m.next = nil, nil
}

// firstFor returns the first message, from m on, that recv accepts.
func firstFor(recv *xfer.Op, m *message) *message {
	for m != nil && !accepts(recv, m.tag, m.from.link.Peer) {
		m = m.next
	}
	return m
}
