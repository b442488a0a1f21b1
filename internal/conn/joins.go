package conn

import (
	"errors"
	"fmt"
	"net/netip"

	"github.com/ringfab/ringfab/internal/progress"
	"github.com/ringfab/ringfab/internal/stream"
	"github.com/ringfab/ringfab/internal/wire"
	"github.com/ringfab/ringfab/internal/xfer"
)

// A lane or a rail joins a connection in these steps. All but the Join go on the first lane.
//
//	Knock  ->   unless the dialler has a token, or the other end wants the bulk lane itself
//	<- Invite
//	Join   ->   on the new socket, to a listener of the peer's process
//	<- Joined   the other end has it: the dialler may send on it
//	Joined ->   the dialler has it too, or says that it has given up
//
// Nothing waits for them: until then, and if they fail, the sockets that there are serve.

// Joined's codes, and Invite's.
const (
	gaveUp, joined = 0, 1
	wantsBulk      = 1
)

var errPeerGaveUp = errors.New("the peer could not open it, and its own health report says why")

// Rail is a path to the peer. The zero Local leaves that to the route.
type Rail struct {
	Local  netip.Addr
	Remote netip.AddrPort
}

// slotState is how far the connection for one slot has got. It only moves forward.
type slotState uint8

const (
	vacant  slotState = iota
	wanted            // we shall dial it, once we have a token
	dialing           // and wait for the peer's Joined
	adopted           // the peer has dialled it, and we wait for its Joined
	settled           // it is open, or never will be
)

// joins is what a connection has once it wants more sockets, or its peer does.
type joins struct {
	conn     *Conn
	rails    []Rail
	listener netip.AddrPort
	bulk     *bulkLane

	ours, theirs wire.Token // zero until an Invite has gone, or has come
	knocked      bool
	slots        map[wire.Slot]slotState
	attempts     map[wire.Slot]*attempt
	soon         progress.Timer
	ending       bool
	err          error // the first failure
}

func (c *Conn) ownJoins() *joins {
	if c.joins == nil {
		c.joins = &joins{conn: c, slots: map[wire.Slot]slotState{}, attempts: map[wire.Slot]*attempt{}}
	}
	return c.joins
}

// SetRails names the rails that this end opens, for each lane that carries bulk. A zero
// address or port in one stands for the listener's, or else for that which we have dialled.
func (c *Conn) SetRails(rails []Rail, listener netip.AddrPort) {
	j := c.ownJoins()
	if j.rails, j.listener = rails, listener; c.Link.State() == xfer.Open {
		j.openSoon()
	}
}

func (c *Conn) carriesBulk() {
	if c.joins != nil && len(c.joins.rails) > 0 {
		c.joins.openSoon()
	}
}

// seekBulk opens the bulk lane. The end that has dialled the first does that, since it is known to get through.
func (c *Conn) seekBulk() {
	if j := c.ownJoins(); c.Dialed {
		j.want(wire.BulkLane)
		j.openSoon()
	} else if j.slots[wire.BulkLane] == vacant {
		j.invite(wantsBulk)
	}
}

func (j *joins) want(slot wire.Slot) { j.slots[slot] = max(j.slots[slot], wanted) }

// openSoon keeps the system calls out of the pass.
func (j *joins) openSoon() {
	if !j.soon.Running() {
		j.soon.Set(j.conn.setup.Clock, 0, j.open)
	}
}

// open takes the next step for every slot that is wanted.
func (j *joins) open() {
	c := j.conn
	if c.Link.State() != xfer.Open {
		return
	}
	for _, lane := range [...]wire.Slot{0, wire.BulkLane} {
		s := j.streamOf(lane)
		for i := 0; s != nil && s.HasCarriedBulk() && i < len(j.rails); i++ {
			j.want(lane + j.firstRail() + wire.Slot(i))
		}
	}
	for slot := range wire.BulkLane + wire.RailNumbers {
		switch {
		case j.slots[slot] != wanted:
		case c.Link.Features&wire.FeatureLanes == 0:
			j.settle(slot, errNoLanes)
		case j.theirs != wire.Token{}:
			j.dial(slot)
		case !j.knocked:
			j.knocked = true
			j.notify(wire.Header{Op: wire.Knock})
		}
	}
}

// firstRail returns the number of the first rail that this end dials.
func (j *joins) firstRail() wire.Slot {
	if j.conn.Dialed {
		return 1
	}
	return 1 + wire.MaxRails
}

// isPeers reports whether a slot is one that the peer may dial.
func (j *joins) isPeers(slot wire.Slot) bool {
	rail := slot.Rail()
	return slot != 0 && rail < wire.RailNumbers && (rail > wire.MaxRails) == j.conn.Dialed
}

// streamOf returns nil if the slot's lane is not there.
func (j *joins) streamOf(slot wire.Slot) *stream.Stream {
	if slot < wire.BulkLane {
		return j.conn.stream
	}
	if b := j.conn.bulk(); b != nil {
		return b.stream
	}
	return nil
}

func (j *joins) notify(h wire.Header) { j.conn.Link.Lane.QueueControl(&h) }

func (j *joins) invite(code uint8) {
	if j.ours == (wire.Token{}) {
		j.ours = invitations.add(j.conn)
	}
	j.notify(wire.Header{Op: wire.Invite, Code: code, Value: j.ours[0], Count: j.ours[1]})
}

// notified takes a Knock, an Invite or a Joined. An error is the peer's fault.
func (j *joins) notified(h *wire.Header) error {
	switch slot := wire.Slot(h.Count); {
	case h.Op == wire.Knock && j.ours == wire.Token{}:
		j.invite(0)
	case h.Op == wire.Knock: // it has crossed our Invite
	case h.Op == wire.Invite:
		if j.theirs = (wire.Token{h.Value, h.Count}); h.Code == wantsBulk && j.conn.Dialed {
			j.want(wire.BulkLane)
		}
		j.openSoon()
	case j.slots[slot] == dialing:
		return j.attempts[slot].succeed()
	case j.isPeers(slot) && h.Code == joined:
		return j.confirmed(slot)
	case j.isPeers(slot):
		j.abandoned(slot)
	}
	return nil
}

// adopt takes the connection of a Join that has shown our token.
func (j *joins) adopt(slot wire.Slot, taken stream.Detached) {
	if j.ending || !j.isPeers(slot) || j.slots[slot] != vacant {
		j.conn.setup.Mux.Discard(taken)
	} else if err := j.add(slot, taken); err != nil {
		j.settle(slot, err)
	} else {
		j.slots[slot] = adopted
		j.notify(wire.Header{Op: wire.Joined, Code: joined, Count: uint64(slot)})
	}
}

// confirmed takes the dialler's word that it has the connection too.
func (j *joins) confirmed(slot wire.Slot) error {
	if j.slots[slot] != adopted {
		return wire.Violation("slot %#x has joined, but not here", slot)
	}
	if j.streamOf(slot) == nil {
		return xfer.ErrLaneEnded
	}
	j.use(slot)
	return nil
}

// abandoned takes its word that it has given up.
func (j *joins) abandoned(slot wire.Slot) {
	if s := j.streamOf(slot); s != nil && j.slots[slot] == adopted {
		if slot == wire.BulkLane {
			s.Abort(xfer.ErrLaneEnded)
		} else {
			s.DropRail(slot.Rail())
		}
	}
	j.settle(slot, errPeerGaveUp)
}

// add lets the peer send on a connection.
func (j *joins) add(slot wire.Slot, taken stream.Detached) error {
	c := j.conn
	if slot == wire.BulkLane {
		return c.addBulk(taken)
	}
	if s := j.streamOf(slot); s != nil && s.Open() {
		return s.AddRail(slot.Rail(), taken, c.setup.Tuning)
	}
	c.setup.Mux.Discard(taken)
	return xfer.ErrLaneEnded
}

// use lets us send on it too.
func (j *joins) use(slot wire.Slot) {
	if j.settle(slot, nil); slot == wire.BulkLane {
		j.conn.Link.UseBulk()
	} else {
		j.streamOf(slot).UseRail(slot.Rail())
	}
}

func (j *joins) settle(slot wire.Slot, err error) {
	if j.slots[slot] = settled; err == nil || j.err != nil {
		return
	}
	if slot == wire.BulkLane {
		j.err = fmt.Errorf("the bulk lane: %w", err)
	} else {
		j.err = fmt.Errorf("rail %d: %w", (slot.Rail()-1)%wire.MaxRails, err)
	}
}

// end follows that of the first lane.
func (j *joins) end(cause error) {
	j.ending = true
	j.soon.Stop()
	invitations.remove(j.ours)
	for _, a := range j.attempts {
		a.stream.Abort(cause)
	}
	if j.bulk != nil {
		j.bulk.stream.Abort(cause)
	}
}

// Lanes is how a connection stands with its further sockets.
type Lanes struct {
	Bulk  bool
	Rails int // of the lane that has the most
	Err   error
}

// Lanes describes them.
func (c *Conn) Lanes() Lanes {
	if c.joins == nil {
		return Lanes{}
	}
	lanes := Lanes{Bulk: c.Link.UsesBulk(), Rails: c.stream.Rails(), Err: c.joins.err}
	if b := c.bulk(); b != nil {
		lanes.Rails = max(lanes.Rails, b.stream.Rails())
	}
	return lanes
}
