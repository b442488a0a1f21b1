package xfer

import (
	"github.com/ringfab/ringfab/internal/disk"
	"github.com/ringfab/ringfab/internal/wire"
)

// This file has the writes and reads whose local side is a file. One frame for all of it would stop its lane whenever
// the disk did. So at its turn such an operation is split: its parts are ordinary frames, each for one chunk.

// LocalFile is the local side of such an operation.
type LocalFile struct {
	File   *disk.File
	Offset int64
	// Durable has a read end with a sync. The peer has no part in that, so the Op is not Durable.
	Durable bool
	// Stop is set at its turn. It ends the operation early, by Unsplit, or else strands it until then.
	Stop func(cause error)
}

// HoldsTurn reports whether a split operation keeps all that follow it in posting order waiting, until PassTurn.
func (o *Op) HoldsTurn() bool { return !o.loose && (o.Role == Write || !o.link.Extended()) }

func (o *Op) isPart() bool { return o.Chunk != nil && o.Role != Piece }

func (l *Link) split(o *Op) {
	o.lane = nil // its parts have their own
	l.ownStragglers().split.Push(o, Split)
	if o.HoldsTurn() {
		l.holding++
	}
	l.Lane.memory.Start(o)
}

// PassTurn says that an operation which HoldsTurn has no more parts to post.
func (l *Link) PassTurn() {
	l.holding--
	l.Lane.Wake()
}

// NewPart returns an operation that moves a chunk of a split one. It stays Done until its chunk's owner Puts it.
func (l *Link) NewPart(whole *Op, c *disk.Chunk, remote wire.IOV) *Op {
	o := l.Pool.Get(whole.Role)
	o.Chunk, o.Len, o.Seq = c, c.Len, whole.Seq
	o.WantsAck, o.Durable, o.Unordered, o.loose = whole.WantsAck, whole.Durable, whole.Unordered, whole.loose
	o.Bufs.Add(c.Bytes)
	o.AddRange(remote)
	return o
}

// PostPart queues one.
func (l *Link) PostPart(whole, part *Op) {
	switch lane := &l.Lane; {
	case whole.loose:
		l.laneFor(whole).queueLoose(part)
	case whole.HoldsTurn():
		lane.bodies.Push(part, Queued) // and so it goes before whatever has the next turn
		lane.Out.Wake()
	default:
		lane.queueLoose(part)
	}
	l.unhindered = false
}

// Strand keeps a split operation that has ended until the disk has let go of its file.
func (l *Link) Strand(o *Op) {
	o.queue.Remove(o)
	l.Pool.Stranded.Push(o, Stranded)
}

// Unsplit finishes a split operation.
func (l *Link) Unsplit(o *Op, err error) {
	if o.stage == Stranded {
		l.Pool.Released.Raise()
	}
	o.queue.Remove(o)
	l.Finish(o, err)
}

// Splices reports whether a chunk may be in a pipe, whichever lane it takes.
func (l *Link) Splices() bool {
	return l.Lane.Out.Splices() && (l.Lane.other == nil || l.Lane.other.Out.Splices())
}

func (l *Lane) appendChunk(c *disk.Chunk) {
	if c.Bytes == nil {
		l.Out.AppendPipe(c.Pipe(), c.Len)
	} else {
		l.Out.AppendRef(c.Bytes, false)
	}
}
