package rma

import (
	"github.com/ringfab/ringfab/internal/disk"
	"github.com/ringfab/ringfab/internal/list"
	"github.com/ringfab/ringfab/internal/wire"
	"github.com/ringfab/ringfab/internal/xfer"
	"github.com/ringfab/ringfab/op"
)

// localFiles carries out a link's operations whose local side is a file, in parts.
// A write's part goes from the disk to the peer, and a read's from the peer to the disk.
type localFiles struct {
	*channel
	writes, reads feeders[transfer]
	turns         list.List[transfer] // that hold one, of which only the first may post parts
}

// transfer is one such operation.
type transfer struct {
	local        *localFiles
	feeder       *feeder[transfer]
	writes       bool
	whole        *xfer.Op // nil once it has finished
	hunger, turn list.Node[transfer]

	left   disk.Extent // that has no chunks yet
	ranges [op.MaxSegments]wire.IOV
	first  int // of those that have bytes left

	parts    list.List[part]
	unposted *part // a write's first
	framed   bool  // a part that is over was
	err      error // why it has stopped

	owesSync bool
	epoch    disk.Epoch // in which it began
}

// part is one chunk of a transfer, or the sync at the end of a durable read.
type part struct {
	transfer *transfer
	node     list.Node[part]
	chunk    *disk.Chunk
	remote   wire.IOV
	op       *xfer.Op // while it is at the link
}

func (l *localFiles) init(c *channel) {
	l.channel = c
	l.writes.init(&c.memory.disk, l.feed)
	l.reads.init(&c.memory.disk, l.feed)
}

func (l *localFiles) start(o *xfer.Op) {
	t := &transfer{local: l, writes: o.Role == xfer.Write, whole: o}
	t.left = disk.Extent{Handle: l.memory.disk.Open(o.Local.File), Offset: o.Local.Offset, Len: o.Len}
	t.owesSync, t.epoch = o.Local.Durable, t.left.Handle.Epoch()
	copy(t.ranges[:], o.Ranges())
	o.Local.Stop = t.interrupt
	if t.writes {
		t.feeder = l.writes.forSize(o.Len)
	} else {
		t.feeder = l.reads.forSize(o.Len)
	}
	if o.HoldsTurn() {
		l.turns.Push(&t.turn, t)
	}
	t.feeder.hungry.Push(&t.hunger, t)
	l.feed(t.feeder)
}

func (l *localFiles) feed(f *feeder[transfer]) {
	f.feed((*transfer).addPart)
	l.passTurns()
}

// addPart reports false if there is no memory for one.
func (t *transfer) addPart() bool {
	for t.ranges[t.first].Len == 0 {
		t.first++
	}
	remote, extent, p := &t.ranges[t.first], t.left, &part{transfer: t}
	extent.Len = int(remote.Len)
	if t.writes {
		p.chunk = t.feeder.share.ForRead(extent, p, disk.ReadOptions{MaySplice: t.local.link.Splices()})
	} else {
		p.chunk = t.feeder.share.ForWrite(extent, p)
	}
	if p.chunk == nil {
		return false
	}
	n := uint64(p.chunk.Len)
	p.remote = wire.IOV{Addr: remote.Addr, Len: n, Key: remote.Key}
	remote.Addr, remote.Len = remote.Addr+n, remote.Len-n
	t.left.Skip(p.chunk.Len)
	if t.left.Len == 0 {
		t.feeder.hungry.Remove(&t.hunger)
	}
	t.parts.Push(&p.node, p)
	if !t.writes {
		p.op = t.local.link.NewPart(t.whole, p.chunk, p.remote)
		t.local.link.PostPart(t.whole, p.op)
		return true
	}
	p.chunk.Start()
	if t.unposted == nil {
		t.unposted = p
	}
	return true
}

// Done implements disk.Owner. It follows each of the part's two steps.
func (p *part) Done(c *disk.Chunk) {
	t := p.transfer
	switch o := p.op; {
	case o != nil:
		err := o.Err
		t.framed, p.op = t.framed || o.Framed(), nil
		t.local.link.Pool.Put(o)
		if err == nil && t.err == nil && !t.writes {
			c.Start()
			return
		}
		p.drop()
		if err != nil {
			t.stop(err, false)
		}
	case c.Err() != nil:
		err := c.Err()
		p.drop()
		t.stop(err, true)
	case !t.writes:
		p.drop()
	}
	t.postParts()
	t.local.passTurns()
	t.finishIfOver()
}

func (p *part) drop() {
	t := p.transfer
	if t.unposted == p {
		t.unposted = p.node.Next()
	}
	t.parts.Remove(&p.node)
	p.chunk.Release()
}

// postParts gives the link the parts of a write that have been read.
func (t *transfer) postParts() {
	if t.turn.Listed() && t.local.turns.Head() != t {
		return
	}
	link, whole := t.local.link, t.whole
	for p := t.unposted; p != nil && !p.chunk.Busy() && p.chunk.Err() == nil; p = t.unposted {
		carriesData := whole.HasData && t.left.Len == 0 && p.node.Next() == nil
		if carriesData && t.parts.Len() > 1 { // it says that all are in place
			return
		}
		p.chunk.Forget()
		p.op, t.unposted = link.NewPart(whole, p.chunk, p.remote), p.node.Next()
		if carriesData {
			p.op.HasData, p.op.Data, p.op.Placed = true, whole.Data, whole.Len-p.chunk.Len
		}
		link.PostPart(whole, p.op)
	}
}

// passTurns lets the next transfer post its parts, once the first has posted all of its own.
func (l *localFiles) passTurns() {
	for t := l.turns.Head(); t != nil; t = l.turns.Head() {
		t.postParts()
		if t.unposted != nil || t.left.Len > 0 {
			return
		}
		t.endTurn()
	}
}

func (t *transfer) endTurn() {
	t.local.turns.Remove(&t.turn)
	t.local.link.PassTurn()
}

// interrupt is stop for a cancel or the connection's end, which may come between the last ack and its Done.
func (t *transfer) interrupt(cause error) {
	unacked := func(p *part) bool { return p.op == nil || p.op.Stage() != xfer.Done || p.op.Err != nil }
	if t.writes && t.left.Len == 0 && t.parts.Find(unacked) == nil {
		t.finish()
	} else {
		t.stop(cause, true)
	}
}

// stop takes back all that it can. Unless the peer has refused a part, the operation is cut off.
func (t *transfer) stop(cause error, cutOff bool) {
	if t.err != nil {
		return
	}
	link := t.local.link
	t.left.Handle.Close()
	if t.hunger.Listed() {
		t.feeder.hungry.Remove(&t.hunger)
	}
	for p := range t.parts.All {
		switch {
		case p.op != nil:
			if t.framed = t.framed || p.op.Framed(); p.op.Stage() != xfer.Done {
				link.Cancel(p.op, cause)
			}
		case t.writes:
			p.drop()
		}
	}
	switch {
	case !cutOff:
		t.err = cause
	case t.framed:
		t.err = xfer.OutcomeUnknown(cause)
	default:
		t.err = xfer.NotSent(cause)
	}
	if t.turn.Listed() {
		t.endTurn()
	}
	t.finishIfOver()
	if t.whole != nil {
		link.Strand(t.whole)
	}
	t.feeder.share.Wake() // for those behind it
}

// finishIfOver waits for all parts, or after a stop for those that could still change the local file.
func (t *transfer) finishIfOver() {
	over := t.left.Len == 0 && t.parts.Len() == 0
	if t.err != nil {
		over = t.writes || t.left.Handle.Idle()
	}
	switch {
	case !over || t.whole == nil:
	case t.owesSync && t.err == nil:
		t.sync()
	default:
		t.finish()
	}
}

func (t *transfer) sync() {
	p := &part{transfer: t}
	p.chunk, t.owesSync = t.feeder.share.ForSync(t.left.Handle, t.epoch, p), false
	t.parts.Push(&p.node, p)
	p.chunk.Start()
}

func (t *transfer) finish() {
	t.left.Handle.Close()
	t.local.link.Unsplit(t.whole, t.err)
	t.whole = nil
}
