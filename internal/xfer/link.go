package xfer

import (
	"cmp"
	"fmt"

	"github.com/ringfab/ringfab/internal/cq"
	"github.com/ringfab/ringfab/internal/progress"
	"github.com/ringfab/ringfab/internal/wire"
	"github.com/ringfab/ringfab/op"
)

// Env is what the links of one endpoint share.
type Env struct {
	Pool           *Pool
	Clock          progress.Clock
	Stats          *cq.Stats
	SendCQ, RecvCQ *cq.CQ // either may be nil
}

// Grant is what one end lets the other send ahead of its receives.
type Grant struct {
	Window        int    // bytes of credit; 0 from a peer that has no flow control
	Announcements uint32 // 0 unless both ends grant some
}

// Terms are what a handshake has settled.
type Terms struct {
	Features wire.Features
	Swap     bool
	// Heartbeats says that we ask for them, so that a frame can come at any time.
	Heartbeats   bool
	Ours, Theirs Grant
	// RendezvousFrom, unless 0, is the least tagged message that a stock peer is
	// told of before it is sent.
	RendezvousFrom int
}

// LinkState is where a link is in its life. The connection's state machine moves it forward.
type LinkState uint8

// The states of a link.
const (
	Connecting LinkState = iota // it has no lane yet, and posts wait
	Open
	ShuttingDown // either side has begun a shutdown, so it takes no more posts
	Ended
)

// Link is the way to one peer, for the life of one connection. It takes operations
// from before that is made, and keeps the promises of order among them.
type Link struct {
	Env
	Terms
	Peer op.Peer
	// Lane is its first socket, from Open on.
	Lane Lane
	// Refusable counts the writes that have asked for no ack, which the peer could still refuse.
	Refusable uint64

	// HoldsUntilSent keeps each operation pending until the kernel has its frame, so that quotas bound the stream's memory too.
	HoldsUntilSent bool

	state LinkState
	bulk  bulkState
	order
	gate     *gate     // nil until an operation has a fence or a trigger
	landings *landings // nil until the peer has written to a file

	unfinished int32 // callers' operations, and copies of them
	copied     int32 // bytes in those copies
	loss       error // for the next Flush or Shutdown to report
}

// NewLink returns a link that is Connecting.
func NewLink(env Env, peer op.Peer) *Link {
	l := &Link{Env: env, Peer: peer}
	l.Lane.link = l
	return l
}

// State returns where the link is in its life.
func (l *Link) State() LinkState { return l.state }

func (l *Link) become(to LinkState) {
	if to != l.state+1 && (to != Ended || l.state == Ended) {
		panic(fmt.Sprintf("xfer: link state %d cannot become %d", l.state, to))
	}
	l.state, l.unhindered = to, false
}

// Open lets frames flow.
func (l *Link) Open(terms Terms, out Writer, queue RecvQueue, memory Memory) {
	l.become(Open)
	lane := &l.Lane
	l.Terms, lane.Out, lane.producer.Stream = terms, out, out
	lane.messages, lane.memory = queue.Attach(lane), memory.Attach(lane)
	l.loosenQueued()
	l.Wake()
}

// lanes yields the first lane, and then the bulk lane if there is one.
func (l *Link) lanes(yield func(*Lane) bool) {
	if yield(&l.Lane) && l.Lane.other != nil {
		yield(l.Lane.other)
	}
}

// Wake asks for a Pump of each lane on which anything waits.
func (l *Link) Wake() {
	if l.Lane.Wake(); l.Lane.other != nil {
		l.Lane.other.Wake()
	}
}

// Abort ends the connection now. One lane may have ended already, and wait for the other.
func (l *Link) Abort(cause error) {
	for lane := range l.lanes {
		lane.Out.Abort(cause)
	}
}

// Shutdown says that no more operations will be posted.
func (l *Link) Shutdown() {
	if l.become(ShuttingDown); l.Lane.late != nil {
		l.Lane.late.lastOwed = l.Lane.arrived
	}
	l.Disarm(op.ErrShutdown)
}

// Messages returns the protocol for messages, from Open until the end.
func (l *Link) Messages() Messenger { return l.Lane.messages }

// Extended reports whether the peer is a ringfab end.
func (l *Link) Extended() bool { return l.Features&wire.FeatureExtended != 0 }

// Link returns the link that an outgoing operation was posted to.
func (o *Op) Link() *Link { return o.link }

// Finish is Pool.Finish for an operation of the link's.
func (l *Link) Finish(o *Op, err error) {
	if o.Role == Copy {
		l.copied -= int32(o.Len)
	}
	if o.link != nil {
		if o.loose || o.Silent || o.Durable {
			l.forget(o)
		}
		if l.unfinished--; l.unfinished == 0 && l.state == ShuttingDown {
			l.Lane.Out.Wake() // the shutdown goes on from the next Pump
		} else if l.gate != nil && l.gateOpens() {
			l.Lane.Wake()
		}
	}
	l.Pool.Finish(o, err)
}

// Keep prepares o to outlive its post: an injected payload is copied. If that
// faults, it finishes o and reports false.
func (l *Link) Keep(o *Op) bool {
	if !o.Inject || o.copied != nil || l.Pool.copyPayload(o, o) {
		return true
	}
	l.Finish(o, NotSent(ErrFault))
	return false
}

// Settled reports whether none of the callers' operations is pending. libfabric cannot say
// when it has its replies, so for it that includes those that wait for a disk.
func (l *Link) Settled() bool {
	return l.unfinished == 0 && !l.isArmed() && (l.Extended() || !l.Lane.owesSinceShutdown())
}

// Unconfirmed reports whether something that completed at Local may not have arrived.
func (l *Link) Unconfirmed() bool {
	for lane := range l.lanes {
		if lane.lastLocal > lane.confirmed {
			return true
		}
	}
	return l.copied > 0
}

// NoteLoss keeps the first failure of an operation that has already completed.
func (l *Link) NoteLoss(err error) { l.loss = cmp.Or(l.loss, err) }

// Loss returns what NoteLoss has kept.
func (l *Link) Loss() error { return l.loss }

// TakeLoss is Loss that forgets it.
func (l *Link) TakeLoss() error {
	err := l.loss
	l.loss = nil
	return err
}
