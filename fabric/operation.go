package fabric

import (
	"cmp"
	"math"

	"github.com/ringfab/ringfab/internal/wire"
	"github.com/ringfab/ringfab/internal/xfer"
	"github.com/ringfab/ringfab/mr"
	"github.com/ringfab/ringfab/msg"
	"github.com/ringfab/ringfab/op"
	"github.com/ringfab/ringfab/rma"
)

// These functions check a caller's description of a transfer, and fill a blank
// operation from it.

func setBufs(o *xfer.Op, bufs [][]byte) error {
	if len(bufs) > op.MaxSegments {
		return invalid("%d buffers, at most %d allowed", len(bufs), op.MaxSegments)
	}
	for _, p := range bufs {
		o.Bufs.Add(p)
		o.Len += len(p)
	}
	return nil
}

// setPayload is for sends and writes, after their other fields are set.
func setPayload(o *xfer.Op, bufs [][]byte, level op.Level) error {
	o.WantsAck, o.Durable, o.AwaitsMatch = level >= op.Delivered, level == op.Durable, level == op.Matched
	switch err := setBufs(o, bufs); {
	case err != nil:
		return err
	case level > op.Matched:
		return invalid("%v", level)
	case o.AwaitsMatch && o.Role != xfer.Send:
		return invalid("a matched write: only sends have that level")
	case o.Durable && o.Role == xfer.Send:
		return invalid("a durable send: only writes have that level")
	case o.Inject && o.Len > msg.MaxInject:
		return invalid("an inject of %d bytes, at most %d allowed", o.Len, msg.MaxInject)
	case o.Data != 0 && !o.HasData:
		return invalid("Data is set without HasData")
	}
	return nil
}

// setRanges takes as much of remotes as o's buffers need.
func setRanges(o *xfer.Op, remotes []mr.Remote) error {
	if len(remotes) > op.MaxSegments {
		return invalid("%d remote ranges, at most %d allowed", len(remotes), op.MaxSegments)
	}
	needed := uint64(o.Len)
	for i, r := range remotes {
		if i > 0 && needed == 0 {
			break
		}
		r.Len = min(r.Len, needed)
		needed -= r.Len
		o.AddRange(wire.IOV(r))
	}
	if needed > 0 {
		return invalid("a %v of %d bytes with remote ranges of %d", o.Role.Kind(), o.Len, uint64(o.Len)-needed)
	}
	return nil
}

func fillSend(o *xfer.Op, m *msg.Send) error {
	o.ID, o.Silent, o.Inject, o.Unordered, o.Fence = m.ID, m.Silent, m.Inject, m.Unordered, m.Fence
	o.Tag, o.Tagged, o.Data, o.HasData = m.Tag, m.Tagged, m.Data, m.HasData
	if m.Tag != 0 && !m.Tagged {
		return invalid("Tag is set without Tagged")
	}
	return setPayload(o, m.Bufs, m.Level)
}

// maySendFast reports whether m is valid, and has nothing that only an Op can carry.
func maySendFast(m *msg.Send) bool {
	return len(m.Bufs) == 1 && m.Level <= op.Local && !m.Unordered && !m.Fence && !m.HasData && m.Data == 0 &&
		(m.Tagged || m.Tag == 0) && (!m.Inject || len(m.Bufs[0]) <= msg.MaxInject)
}

// mayWriteFast is maySendFast for a write.
func mayWriteFast(w *rma.Write) bool {
	if w.Level != op.Local || len(w.Bufs) != 1 || len(w.Remotes) != 1 || namesFile(&w.File) {
		return false
	}
	n := len(w.Bufs[0])
	return n <= wire.CopyLimit && uint64(n) <= w.Remotes[0].Len && !w.Unordered && !w.Fence && !w.HasData && w.Data == 0 &&
		(!w.Inject || n <= msg.MaxInject)
}

// mayRecvFast is maySendFast for a receive.
func mayRecvFast(m *msg.Recv) bool {
	return len(m.Bufs) == 1 && m.Ignore == 0 && m.Claim == 0 && !m.Multi && (m.Tagged || m.Tag == 0)
}

// fillPattern takes only what says which messages m accepts.
func fillPattern(o *xfer.Op, m *msg.Recv) error {
	if m.Claim != 0 {
		o.Claim = uint64(m.Claim)
		return nil
	}
	o.Peer, o.Tag, o.Ignore, o.Tagged = m.From, m.Tag, m.Ignore, m.Tagged
	if m.Tag|m.Ignore != 0 && !m.Tagged {
		return invalid("Tag or Ignore is set without Tagged")
	}
	return nil
}

func fillRecv(o *xfer.Op, m *msg.Recv) error {
	o.ID = m.ID
	switch err := fillPattern(o, m); {
	case err != nil:
		return err
	case !m.Multi:
		return setBufs(o, m.Bufs)
	case m.Tagged || m.Claim != 0 || o.Blocking || len(m.Bufs) != 1 || len(m.Bufs[0]) == 0:
		return invalid("a multi-receive must be a post, untagged, with no Claim and one buffer that is not empty")
	case m.MinFree < 0 || m.MinFree > math.MaxInt32:
		return invalid("MinFree of %d", m.MinFree)
	}
	o.Role, o.Buf, o.MinFree = xfer.MultiRecv, m.Bufs[0], int32(cmp.Or(m.MinFree, msg.DefaultMinFree))
	return nil
}

func fillWrite(o *xfer.Op, w *rma.Write) error {
	o.ID, o.Silent, o.Inject, o.Unordered, o.Fence = w.ID, w.Silent, w.Inject, w.Unordered, w.Fence
	o.Data, o.HasData = w.Data, w.HasData
	if err := setPayload(o, w.Bufs, cmp.Or(w.Level, op.Delivered)); err != nil {
		return err
	}
	return setRanges(o, w.Remotes)
}

func fillRead(o *xfer.Op, r *rma.Read) error {
	if o.ID, o.Silent, o.Unordered, o.Fence = r.ID, r.Silent, r.Unordered, r.Fence; r.Silent && r.Unordered {
		return invalid("a read that is both Silent and Unordered: nothing would say when its buffers are back")
	}
	switch {
	case r.Level > op.Durable:
		return invalid("a read at the level %v", r.Level)
	case r.Level == op.Durable && o.Local == nil:
		return invalid("a durable read needs a File")
	case r.Level == op.Durable:
		o.Local.Durable = true
	}
	if err := setBufs(o, r.Bufs); err != nil {
		return err
	}
	return setRanges(o, r.Remotes)
}

// beginWrite and beginRead are begin, and fill the operation too.
func (d *Domain) beginWrite(w *rma.Write) (*xfer.Op, error) {
	o, err := d.beginWith(xfer.Write, &w.File)
	if err == nil {
		err = fillWrite(o, w)
	}
	return o, checkLocalFile(o, err)
}

func (d *Domain) beginRead(r *rma.Read) (*xfer.Op, error) {
	o, err := d.beginWith(xfer.Read, &r.File)
	if err == nil {
		err = fillRead(o, r)
	}
	return o, checkLocalFile(o, err)
}

// begin takes the lock, and returns a blank operation.
func (d *Domain) begin(role xfer.Role) *xfer.Op {
	d.driver.Lock()
	return d.pool.Get(role)
}
