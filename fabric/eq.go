package fabric

import (
	"context"
	"fmt"

	"github.com/ringfab/ringfab/internal/list"
	"github.com/ringfab/ringfab/internal/progress"
	"github.com/ringfab/ringfab/op"
)

var errEQClosed = fmt.Errorf("EQ %w", op.ErrClosed)

// EventKind says what an [Event] reports. Later releases may add kinds, but only
// for features that a program asks for.
type EventKind uint8

// The kinds of event.
const (
	// EventRequest brings a client's Request, and its Data, to a Listener.
	EventRequest EventKind = iota + 1
	// EventConnected ends a PostDial or a PostAccept well. Data is the peer's.
	EventConnected
	// EventFailed ends one with Err. After a rejection, Data is the peer's.
	EventFailed
	// EventShutdown comes once for an Endpoint that was connected. Err is
	// [op.ErrShutdown] after an orderly end, or else says what went wrong.
	EventShutdown
	// EventListenError says why a Listener cannot accept just now. It goes on trying.
	EventListenError
	// EventPeerConnected says that an RDM has a connection to a Peer, made by either side.
	EventPeerConnected
	// EventPeerLost says that it has ended. Err is as for EventShutdown. One follows each
	// EventPeerConnected that was read, unless the RDM is closed first.
	EventPeerLost
)

var eventNames = [...]string{
	EventRequest: "request", EventConnected: "connected", EventFailed: "failed",
	EventShutdown: "shutdown", EventListenError: "listen error",
	EventPeerConnected: "peer connected", EventPeerLost: "peer lost",
}

func (k EventKind) String() string {
	if k == 0 || int(k) >= len(eventNames) {
		return fmt.Sprintf("event kind %d", uint8(k))
	}
	return eventNames[k]
}

// Event is a turn in a connection's life. Its Kind says which fields are set.
type Event struct {
	_ struct{}

	Kind     EventKind
	Endpoint *Endpoint
	Listener *Listener
	Request  *Request
	RDM      *RDM
	Peer     op.Peer
	Data     []byte // private data; the caller's to keep
	Err      error
}

// EQ is an event queue. It needs no size: an endpoint has at most two events,
// and a listener's are bounded by its configuration. An RDM has at most two for
// each peer: if more happens before they are read, that pair is skipped.
type EQ struct {
	domain  *Domain
	events  list.Table[any, queuedEvent]
	arrival progress.Signal
	closed  bool
}

type queuedEvent struct {
	Event
	entry list.Entry[any, queuedEvent]
}

func entryOf(e *queuedEvent) *list.Entry[any, queuedEvent] { return &e.entry }

// The ways to find the events that are to be retracted.
var (
	bySource  = &list.Index[any, queuedEvent]{Slot: 0, Entry: entryOf, Key: (*queuedEvent).source}
	bySubject = &list.Index[any, queuedEvent]{Slot: 1, Entry: entryOf, Key: (*queuedEvent).subject}
)

// source returns the RDM or the listener that the event comes from, if any.
func (e *queuedEvent) source() any {
	if e.RDM != nil {
		return e.RDM
	}
	return e.Listener
}

// peerTurn is the subject of an RDM's event.
type peerTurn struct {
	peer op.Peer
	kind EventKind
}

// subject returns what the event is about: a peer, an endpoint, a pending request, or
// for an error a listener.
func (e *queuedEvent) subject() any {
	switch {
	case e.RDM != nil:
		return peerTurn{e.Peer, e.Kind}
	case e.Endpoint != nil:
		return e.Endpoint
	case e.Request != nil:
		return e.Request.pending
	}
	return e.Listener
}

// NewEQ returns an event queue, for any number of the domain's endpoints, listeners and RDMs.
func (d *Domain) NewEQ() (*EQ, error) { return join(d, &EQ{domain: d}) }

// Poll moves events to out, oldest first, and returns how many. It never blocks.
// When it has none it drives the domain. It fails only when the EQ is closed, or
// is empty and its domain has failed.
func (eq *EQ) Poll(out []Event) (int, error) {
	driver := eq.domain.driver
	driver.LockLast()
	defer driver.Unlock()
	if !eq.ready() {
		driver.Poll()
	}
	return eq.read(out)
}

// Wait is Poll that waits for at least one event. If ctx ends first, it returns
// the context's cause.
func (eq *EQ) Wait(ctx context.Context, out []Event) (int, error) {
	if len(out) == 0 {
		return 0, errNoRoom
	}
	wait := progress.NewContext(ctx)
	eq.domain.driver.Lock()
	defer eq.domain.driver.Unlock()
	if err := eq.domain.awaitPatiently(wait, &eq.arrival, eq.ready); err != nil {
		return 0, err
	}
	return eq.read(out)
}

// Ready is like [CQ.Ready].
func (eq *EQ) Ready() <-chan struct{} { return eq.domain.watch(&eq.arrival, eq.ready) }

// Close drops the EQ's events, present and future, and ends every Wait.
func (eq *EQ) Close() error {
	eq.domain.closeMember(eq)
	return nil
}

func (eq *EQ) ready() bool { return eq.events.Len() > 0 || eq.closed || eq.domain.failure != nil }

func (eq *EQ) read(out []Event) (int, error) {
	if eq.closed {
		return 0, errEQClosed
	}
	if eq.events.Len() == 0 {
		return 0, eq.domain.failure
	}
	n := min(len(out), eq.events.Len())
	for i := range n {
		e := eq.events.Head()
		eq.events.Remove(&e.entry)
		out[i] = e.Event
	}
	return n, nil
}

func (eq *EQ) foreignTo(d *Domain) bool { return eq != nil && eq.domain != d }

// add does nothing on a nil EQ.
func (eq *EQ) add(e Event) {
	if eq != nil && !eq.closed {
		queued := &queuedEvent{Event: e}
		eq.events.Push(&queued.entry, queued)
		eq.arrival.Raise()
	}
}

// has reports whether there is an unread event with a key. A nil EQ has none.
func (eq *EQ) has(by *list.Index[any, queuedEvent], key any) bool {
	if eq == nil {
		return false
	}
	found := eq.events.Group(by, key)
	return found.Len() > 0
}

// retract removes events that are no longer true. It does nothing on a nil EQ.
func (eq *EQ) retract(by *list.Index[any, queuedEvent], key any) {
	if eq == nil {
		return
	}
	stale := eq.events.Group(by, key)
	for e := range stale.All {
		eq.events.Remove(&e.entry)
	}
}

func (eq *EQ) close() {
	delete(eq.domain.members, eq)
	eq.events, eq.closed = list.Table[any, queuedEvent]{}, true
	eq.arrival.Raise()
}

func (eq *EQ) fail(error) { eq.arrival.Raise() }
