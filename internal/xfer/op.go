// Package xfer holds what messages and RMA share: the pooled record of an operation,
// the Link that decides what goes to a peer next, and the Lane that puts frames on one
// socket and pairs answers with them. The domain's lock guards all of it.
package xfer

import (
	"fmt"
	"time"

	"github.com/ringfab/ringfab/internal/cq"
	"github.com/ringfab/ringfab/internal/disk"
	"github.com/ringfab/ringfab/internal/list"
	"github.com/ringfab/ringfab/internal/mem"
	"github.com/ringfab/ringfab/internal/progress"
	"github.com/ringfab/ringfab/internal/wire"
	"github.com/ringfab/ringfab/op"
)

// Role is what an Op is the record of.
type Role uint8

// What a caller asks for, and then the library's own records.
const (
	Send Role = iota + 1
	Write
	Read
	Atomic
	Vector      // an atomic on many words, whose buffer has the operands
	FetchVector // one with a second buffer, for the results
	Flush       // a write of nothing, whose ack follows everything before it
	Recv
	MultiRecv
	Discard // a receive that drops its message
	Probe   // a receive that only claims it

	Part      // one message's share of a multi-receive
	Response  // to a peer's read
	Answer    // to a peer's atomic
	Tombstone // takes the answer to an operation that was cancelled
	Copy      // a cancelled send that libfabric has been promised
	Drained   // tells a peer that drains that the sends before it were the last

	FileResponse // a Response that comes from a disk; its ID is the number of its request
	Deferral     // has the place of one that comes in Pieces instead
	Piece        // a chunk of either, with that ID; or with no chunk, the Status of a failure
	roles
)

var kinds = [roles]op.Kind{
	Send: op.Send, Write: op.Write, Read: op.Read, Flush: op.Write,
	Atomic: op.Atomic, Vector: op.Atomic, FetchVector: op.Atomic,

	Recv: op.Recv, MultiRecv: op.Release, Probe: op.Recv, Part: op.Recv,
}

// Kind returns what the completion of such an operation is called.
func (r Role) Kind() op.Kind { return kinds[r] }

// isAnswered reports whether the peer sends an answer, which pairs with it in order.
func (r Role) isAnswered() bool { return r >= Read && r <= FetchVector }

// isCounted reports whether statistics and counters know of such an operation.
func (r Role) isCounted() bool { return r != Flush && r != Discard && r != Probe }

// Stage is how far an Op has got. Most stages have a queue.
type Stage uint8

// The stages. An operation skips those that it need not wait in.
const (
	Free Stage = iota // in the pool
	New               // being filled in, or about to start

	Armed     // at its link, until its trigger fires
	Queued    // at its link, and not begun
	Announced // its receiver knows of it, but its bytes must wait
	Cleared   // its receiver has asked for them
	Writing   // framed, but the stream still needs it or one before it
	Awaiting  // for an ack or an answer
	Split     // its parts stand for it
	Stranded  // it has ended while the kernel holds its buffers, or writes its file

	Posted  // a receive that waits for a message
	Matched // it has one that is not yet whole, or for a multi-receive takes no more

	Done // the caller has yet to collect it
)

// nextStages lists the ways forward. Every stage but Free can also become Done, and then Free.
var nextStages = [Done + 1]uint16{
	Free:      1 << New,
	New:       1<<Armed | 1<<Queued | 1<<Announced | 1<<Cleared | 1<<Writing | 1<<Awaiting | 1<<Split | 1<<Posted | 1<<Matched,
	Armed:     1<<Armed | 1<<Queued,
	Queued:    1<<Queued | 1<<Announced | 1<<Writing | 1<<Awaiting | 1<<Split,
	Announced: 1<<Cleared | 1<<Writing | 1<<Awaiting,
	Cleared:   1<<Writing | 1<<Awaiting,
	Writing:   1<<Awaiting | 1<<Stranded,
	Awaiting:  1 << Awaiting, // it is deferred
	Split:     1 << Stranded,
	Posted:    1 << Matched,
	Matched:   1<<Posted | 1<<Matched, // its message may never come whole
}

// Op is an operation, from its post until it finishes.
type Op struct {
	fields
	Bufs   mem.Span
	Signal progress.Signal // raised when a blocking operation is done

	ranges  [op.MaxSegments]wire.IOV
	node    list.Node[Op]
	astray  list.Node[Op] // among its link's loose sends and writes
	pending list.Entry[pendingKey, Op]
}

// fields is the part of an Op that reuse must zero.
type fields struct {
	// What was asked for. A receive's Tag, Data and Peer become its message's.
	ID               uint64
	Len              int // of the buffers
	Peer             op.Peer
	Named            op.Peer // what the caller calls that peer, which may be an alias; AnyPeer if it does not
	Tag, Ignore      uint64
	Data             uint64 // CQ data
	Operand, Compare uint64
	Claim            uint64      // that a receive names, or a probe has made
	Local            *LocalFile  // in place of buffers
	Chunk            *disk.Chunk // of a Piece, or of a part of a split operation
	Trigger          *cq.Trigger // that it waits for, or nil

	// How it went.
	Err    error
	Placed int    // bytes put in the buffers of a receive or a deferred read, or that a write's earlier parts had
	Excess int    // bytes that did not fit there
	Old    uint64 // an atomic's result
	Buf    []byte // a multi-receive's buffer, or a part of that

	Began   time.Duration // about when an outgoing operation was accepted, on its domain's clock
	Seq     uint64        // its place in posting order, in its link or its receive queue
	Quota   *cq.Quota
	Stats   *cq.Stats
	list    *Pending // that it is in
	link    *Link
	lane    *Lane // that it has been started on
	queue   *Queue
	copied  []byte // the pooled copy of its payload
	frame   uint64 // the number of its frame on the lane
	sentEnd uint64 // where that ends in the stream

	MinFree int32  // of a multi-receive
	Parts   int32  // of a multi-receive, that are still arriving
	Index   uint32 // of its rendezvous

	Role       Role
	standsFor  Role // a tombstone's
	stage      Stage
	AtomicOp   uint8
	Element    wire.Element // of a vector, or of its answer
	rangeCount uint8
	orderFlags wire.Flags
	// Status is a response's or an answer's, as the wire has it.
	Status [wire.TrailerSize]byte

	Tagged, HasData, WantsAck, Silent, Inject bool
	Blocking, Unordered, Durable, Fence       bool
	AwaitsMatch                               bool // a send whose bytes leave only for a receive
	loose                                     bool // it has left posting order, and may be passed
	lingers                                   bool // it wants an ack that its caller has not asked for
	Forgiven                                  bool // a failure is not counted
	// Lasting makes a send complete only once it would arrive even if the process exited.
	Lasting bool
}

// Stage returns how far o has got.
func (o *Op) Stage() Stage { return o.stage }

// Become moves o to a later stage.
func (o *Op) Become(to Stage) {
	if nextStages[o.stage]&(1<<to) == 0 {
		o.misused("cannot go on")
	}
	o.stage = to
}

//go:noinline
func (o *Op) misused(how string) {
	panic(fmt.Sprintf("xfer: an operation of role %d at stage %d %s", o.Role, o.stage, how))
}

// Name returns the peer as the caller knows it.
func (o *Op) Name() op.Peer {
	if o.Named != op.AnyPeer {
		return o.Named
	}
	return o.Peer
}

// Asked returns the role of the operation whose frame o waits on: a tombstone's is another's.
func (o *Op) Asked() Role {
	if o.Role == Tombstone {
		return o.standsFor
	}
	return o.Role
}

// Framed reports whether o has been put in the stream, which cannot be undone.
func (o *Op) Framed() bool { return o.frame != 0 }

// Results returns the buffers that a response fills.
func (o *Op) Results() [][]byte {
	if o.Role == FetchVector {
		return o.Bufs.Bufs()[1:]
	}
	return o.Bufs.Bufs()
}

// Ranges returns the remote ranges.
func (o *Op) Ranges() []wire.IOV { return o.ranges[:o.rangeCount] }

// AddRange appends a remote range.
func (o *Op) AddRange(iov wire.IOV) {
	o.ranges[o.rangeCount] = iov
	o.rangeCount++
}

// Flags returns those of the frame that carries an operation which has been started.
func (o *Op) Flags() wire.Flags {
	flags := o.orderFlags
	if o.HasData {
		flags |= wire.FlagData
	}
	if o.WantsAck {
		flags |= wire.FlagAck
	}
	if o.Durable {
		flags |= wire.FlagCommit
	}
	return flags
}

// Describe fills a blank completion with what every path must report alike.
func Describe(c *op.Completion, kind op.Kind, id uint64, peer op.Peer, length int, tag uint64) {
	c.Kind, c.ID, c.Peer, c.Len, c.Tag = kind, id, peer, length, tag
}

// Describe fills a blank completion with o's outcome.
func (o *Op) Describe(c *op.Completion) {
	Describe(c, o.Role.Kind(), o.ID, o.Name(), o.moved(), o.Tag)
	c.Excess, c.Data, c.HasData = o.Excess, o.Data, o.HasData
	if o.Role == Atomic {
		c.Data = o.Old
	}
	if o.Err != nil || o.Buf != nil { // rare, and pointers cost more to store
		c.Err, c.Buf = o.Err, o.Buf
	}
}

func (o *Op) moved() int {
	if o.Role >= Recv {
		return o.Placed
	}
	return o.Len
}
