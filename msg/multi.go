package msg

import "github.com/ringfab/ringfab/internal/xfer"

// A multi-receive's Buf is its whole buffer, and Placed the bytes given out. It is Posted
// while it takes messages, and then Matched until the last of its parts has ended.

// fits is true for an unused buffer too: no other would do better, so the
// message is truncated there.
func fits(m *message, multi *xfer.Op) bool {
	return multi.Placed == 0 || m.length <= len(multi.Buf)-multi.Placed
}

// fillMulti gives held messages to a new multi-receive.
func (q *queue) fillMulti(multi *xfer.Op) {
	multi.Parts++ // so that it is not released under us
	for multi.Stage() == xfer.Posted {
		m := firstFor(multi, &q.untagged.held)
		if m == nil {
			break
		}
		if fits(m, multi) {
			q.assign(m, multi)
		} else {
			q.retire(multi)
		}
	}
	q.endPart(multi)
}

// carve returns the record for m's part of a multi-receive.
func (q *queue) carve(m *message, multi *xfer.Op) *xfer.Op {
	start := multi.Placed
	multi.Placed += min(m.length, len(multi.Buf)-start)
	multi.Parts++
	part := q.pool.Get(xfer.Part)
	part.ID, part.Buf, part.Len = multi.ID, multi.Buf[start:multi.Placed:multi.Placed], multi.Placed-start
	part.Named = multi.Named
	part.Bufs.Add(part.Buf)
	if len(multi.Buf)-multi.Placed < int(multi.MinFree) {
		q.retire(multi)
	}
	return part
}

// retire gives a multi-receive no more messages.
func (q *queue) retire(multi *xfer.Op) {
	q.untagged.posted.remove(multi)
	multi.Become(xfer.Matched)
	multi.Parts++
	q.endPart(multi)
}

// endPart releases a retired multi-receive after its last part.
func (q *queue) endPart(multi *xfer.Op) {
	if multi.Parts--; multi.Parts == 0 && multi.Stage() == xfer.Matched {
		q.pool.Finish(multi, multi.Err)
	}
}
