package msg

import (
	"github.com/ringfab/ringfab/internal/xfer"
	"github.com/ringfab/ringfab/op"
)

// A multi-receive's Buf is its whole buffer, and its Len the bytes given out.

func isMulti(recv *xfer.Op) bool { return recv.MinFree != 0 }

// fits is true for an unused buffer too: no other would do better, so the
// message is truncated there.
func fits(m *message, multi *xfer.Op) bool {
	return multi.Len == 0 || m.length <= len(multi.Buf)-multi.Len
}

// fillMulti gives held messages to a new multi-receive.
func (q *queue) fillMulti(multi *xfer.Op) {
	multi.Carved++ // so that it is not released under us
	m := firstFor(multi, q.untagged.held.head)
	for m != nil && multi.Queue() != &q.retired {
		if !fits(m, multi) {
			q.retire(multi)
			break
		}
		next := firstFor(multi, m.next)
		q.claim(m, multi)
		m = next
	}
	q.uncarve(multi)
}

// carve returns the record for m's part of a multi-receive.
func (q *queue) carve(m *message, multi *xfer.Op) *xfer.Op {
	start := multi.Len
	multi.Len += min(m.length, len(multi.Buf)-start)
	multi.Carved++
	part := q.pool.Get()
	part.Kind, part.ID = op.Recv, multi.ID
	part.Buf, part.Len = multi.Buf[start:multi.Len:multi.Len], multi.Len-start
	part.Bufs.Add(part.Buf)
	if len(multi.Buf)-multi.Len < int(multi.MinFree) {
		q.retire(multi)
	}
	return part
}

// retire gives a multi-receive no more messages.
func (q *queue) retire(multi *xfer.Op) {
	q.untagged.posted.remove(multi)
	q.retired.Push(multi)
	multi.Carved++
	q.uncarve(multi)
}

// uncarve releases a retired multi-receive after its last message.
func (q *queue) uncarve(multi *xfer.Op) {
	if multi.Carved--; multi.Carved == 0 && multi.Queue() == &q.retired {
		q.retired.Remove(multi)
		q.pool.Finish(multi, multi.Err)
	}
}
