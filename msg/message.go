package msg

import (
	"github.com/ringfab/ringfab/internal/list"
	"github.com/ringfab/ringfab/internal/xfer"
	"github.com/ringfab/ringfab/op"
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

// message is an incoming message, from its header until a receive has all of it. It is
// matched if it has a receive, and otherwise held, unless it is lost and being skipped.
type message struct {
	entry   list.Entry[messageKey, message] // among its queue's held or matched ones
	toClear list.Node[message]
	from    *channel
	arrival uint64 // its place among its queue's messages

	tag, data       uint64
	claim           uint64 // 0 unless a probe has claimed it
	length          int
	index           uint32 // of its rendezvous
	stage           stage
	tagged, hasData bool
	wantsAck        bool
	// rescued says that a receive has given it up after its bytes were asked for or had
	// begun to come, or that it was in the way of such bytes. They are held on top of the window and of MaxHeld.
	rescued bool

	recv   *xfer.Op // the receive that it matched
	target *xfer.Op // where it lands: recv, or a part of a multi-receive

	body   []byte // its bytes, if they do not go straight to the target
	charge int    // what it counts for against MaxHeld
	credit int    // owed to the sender once it matches
}

func (m *message) isHeld() bool { return m.recv == nil && m.entry.Listed() }

func arrivalOf(m *message) uint64 { return m.arrival }

// messageKey has the fields that an index is about, and zero for the others.
type messageKey struct {
	tag  uint64
	from op.Peer
	recv *xfer.Op
}

type messageTable = list.Table[messageKey, message]

var (
	// For held messages.
	byTag     = newIndex(0, func(m *message) messageKey { return messageKey{tag: m.tag} })
	byPeer    = newIndex(1, func(m *message) messageKey { return messageKey{from: m.from.peer} })
	byTagPeer = newIndex(2, func(m *message) messageKey { return messageKey{tag: m.tag, from: m.from.peer} })
	// For matched ones.
	byRecv = newIndex(0, func(m *message) messageKey { return messageKey{recv: m.recv} })
)

func newIndex(slot int, key func(*message) messageKey) *list.Index[messageKey, message] {
	entry := func(m *message) *list.Entry[messageKey, message] { return &m.entry }
	return &list.Index[messageKey, message]{Slot: slot, Key: key, Entry: entry}
}

// shortSearch is how many held messages are looked at before an index is worth its upkeep.
const shortSearch = 16

// firstFor returns the earliest held message that recv accepts, or nil. Only a receive
// with a mask has to pass over others.
func firstFor(recv *xfer.Op, held *messageTable) *message {
	m := held.Head()
	for i := 0; m != nil && !accepts(recv, m.tag, m.from.peer); i, m = i+1, m.entry.Next() {
		if i == shortSearch && (recv.Ignore == 0 || recv.Peer != op.AnyPeer) {
			return lookUp(recv, held)
		}
	}
	return m
}

func lookUp(recv *xfer.Op, held *messageTable) *message {
	by, key := byTagPeer, messageKey{tag: recv.Tag, from: recv.Peer}
	if recv.Ignore != 0 {
		by, key.tag = byPeer, 0
	} else if recv.Peer == op.AnyPeer {
		by = byTag
	}
	candidates := held.Group(by, key)
	return candidates.Find(func(m *message) bool { return accepts(recv, m.tag, m.from.peer) })
}
