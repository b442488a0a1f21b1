package engine

import "github.com/ringfab/ringfab/ring"

const (
	fileSlots = 16
	// hotAfter is how many speculative reads in a row show that a socket is spun on.
	hotAfter = 256
)

// becomesHot reports whether t is the read that shows its socket to be spun on.
func (t *Transfer) becomesHot() bool {
	return t.Socket.spins == hotAfter-1 && t.Speculative && !t.Socket.registered
}

// fileTable registers the sockets that are being spun on, which spares each of
// their SQEs a descriptor lookup. It is only a saving, so failures are ignored.
type fileTable struct {
	ring  *ring.Ring // nil if there is no table
	slots [fileSlots]*Socket
	next  uint32
}

func (t *fileTable) open(r *ring.Ring) {
	if r.RegisterFiles(fileSlots) == nil {
		t.ring = r
	}
}

// add must not be called while SQEs are prepared: it may give their slot away.
func (t *fileTable) add(s *Socket) {
	if t.ring == nil {
		return
	}
	if old := t.slots[t.next]; old != nil {
		old.registered = false
	}
	t.slots[t.next] = nil
	if t.ring.UpdateFile(t.next, s.FD) == nil {
		s.registered, s.file, t.slots[t.next] = true, t.next, s
	}
	t.next = (t.next + 1) % fileSlots
}

// release drops the table's reference, which would keep the socket open.
func (t *fileTable) release(s *Socket) {
	if s.registered {
		s.registered, t.slots[s.file] = false, nil
		_ = t.ring.UpdateFile(s.file, -1)
	}
}
