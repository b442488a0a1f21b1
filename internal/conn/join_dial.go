package conn

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"net/netip"
	"time"

	"github.com/ringfab/ringfab/internal/progress"
	"github.com/ringfab/ringfab/internal/stream"
	"github.com/ringfab/ringfab/internal/wire"
	"github.com/ringfab/ringfab/op"
)

// joinTimeout serves a connection that has no ConnectTimeout.
const joinTimeout = 30 * time.Second

var (
	errNoLanes   = fmt.Errorf("%w: the peer is libfabric, or a release without rails", op.ErrNotOffered)
	errElsewhere = fmt.Errorf("%w: another process has answered, as behind a load balancer", op.ErrRejected)
)

// attempt is our dial for one slot, as its stream sees it.
type attempt struct {
	joins  *joins
	slot   wire.Slot
	to     netip.AddrPort
	stream *stream.Stream
	timer  progress.Timer
}

func (j *joins) dial(slot wire.Slot) {
	c := j.conn
	path := Rail{Remote: c.Remote}
	if slot != wire.BulkLane {
		i := int(slot.Rail() - uint8(j.firstRail()))
		if i >= len(j.rails) { // the program has named fewer since
			j.slots[slot] = vacant
			return
		}
		listener := cmp.Or(j.listener, c.Remote)
		path = j.rails[i]
		path.Remote = netip.AddrPortFrom(cmp.Or(path.Remote.Addr(), listener.Addr()), cmp.Or(path.Remote.Port(), listener.Port()))
	}
	if path.Remote.Addr() == c.Remote.Addr() {
		path.Local = cmp.Or(path.Local, c.Local.Addr())
	}
	a := &attempt{joins: j, slot: slot, to: path.Remote}
	var err error
	if a.stream, err = c.setup.Mux.Dial(a.to, netip.AddrPortFrom(path.Local, 0), c.setup.Tuning, a); err != nil {
		a.giveUp(err)
		return
	}
	j.slots[slot], j.attempts[slot] = dialing, a
	timeout := cmp.Or(c.setup.Policy.ConnectTimeout(), joinTimeout)
	a.timer.Set(c.setup.Clock, timeout, func() { a.stream.Abort(fmt.Errorf("%w: no answer within %v", op.ErrTimedOut, timeout)) })
}

func (a *attempt) Connected() {
	if c := a.joins.conn; c.Dialed {
		c.secure(a.stream, c.Remote)
	} else { // its Remote is only where it has dialled from
		c.secure(a.stream, cmp.Or(a.joins.listener, c.Remote))
	}
	ticket := wire.Ticket{Token: a.joins.theirs, Slot: a.slot}
	a.stream.SendControl(&wire.Control{Type: wire.Join, Features: wire.FeatureExtended, Data: ticket.Encode()})
}

// Handshake takes a refusal: the peer itself answers on the first lane.
func (a *attempt) Handshake(*wire.Control) { a.stream.Abort(errElsewhere) }

func (a *attempt) Ended(end stream.End) {
	if !end.Aborted && errors.Is(end.Cause, io.EOF) {
		end.Cause = fmt.Errorf("%w: the listener hung up", op.ErrReset)
	}
	a.giveUp(end.Cause)
}

// succeed takes the peer's Joined. An error is the peer's fault.
func (a *attempt) succeed() error {
	j := a.joins
	if !a.stream.Credential().Same(j.conn.credential) {
		return wire.Violation("slot %#x has joined before its TLS handshake", a.slot)
	}
	if err := j.add(a.slot, a.stream.Detach()); err != nil {
		a.giveUp(err)
		return nil
	}
	a.finish(joined)
	j.use(a.slot)
	return nil
}

func (a *attempt) giveUp(cause error) {
	a.finish(gaveUp)
	a.joins.settle(a.slot, fmt.Errorf("dial %v: %w", a.to, cause))
}

func (a *attempt) finish(code uint8) {
	a.timer.Stop()
	delete(a.joins.attempts, a.slot)
	a.joins.notify(wire.Header{Op: wire.Joined, Code: code, Count: uint64(a.slot)})
}
