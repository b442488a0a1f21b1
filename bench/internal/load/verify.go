package load

import (
	"fmt"

	"github.com/ringfab/ringfab/bench/internal/pattern"
	"github.com/ringfab/ringfab/bench/internal/plan"
	"github.com/ringfab/ringfab/op"
)

// slot is what a verified run remembers about one place in a link's window.
type slot struct {
	out, in uint64 // the numbers of the payloads in its source and its target
	offset  int64  // of its access to the file
	lent    bool   // the library holds its source
}

func (s *Side) slot(t ticket) *slot { return &s.slots[t.link()*s.plan.Window+t.slot()] }

// outKey is the key of the payload in a slot's source.
func (s *Side) outKey(t ticket) pattern.Key {
	key := pattern.Key{Conn: t.link(), Sequence: s.slot(t).out}
	if s.plan.Test.Verb == plan.Read {
		key.Caller = t.slot()
	}
	return key
}

// prepareVerification gives the targets the contents that the peer will expect.
func (s *Side) prepareVerification() {
	s.slots = make([]slot, s.plan.InFlight())
	clear(s.targets)
	if s.plan.Test.Verb == plan.Read {
		for i := range s.slots {
			t := newTicket(transfer, i/s.plan.Window, i%s.plan.Window)
			s.outKey(t).Fill(s.target(t))
		}
	}
}

func (s *Side) postVerified(l *link, t ticket) error {
	slot := s.slot(t)
	if slot.lent {
		return op.ErrQueueFull // the next request overtook the completion of the last answer
	}
	if s.plan.Test.Verb == plan.Read {
		clear(s.source(t))
	} else {
		slot.out = l.nextOut
		s.outKey(t).Fill(s.source(t))
	}
	if err := s.postTransfer(l, t); err != nil {
		return err
	}
	slot.lent = true
	l.nextOut++
	return nil
}

// verifyTransfer checks a completed transfer, or reports that its check is pending.
func (s *Side) verifyTransfer(t ticket, c *op.Completion) (pending bool, err error) {
	switch {
	case s.onFile:
		return s.verifyAccess(t, c)
	case c.Kind == op.Write && s.plan.Test.Streams:
		// The target's program takes no part in a write, so the writer reads it back.
		clear(s.source(t))
		return true, s.post(t.as(readBack))
	case c.Kind == op.Read:
		err = s.outKey(t).Check(s.source(t))
	case c.Kind == op.Atomic:
		wordMask := ^uint64(0) >> (64 - 8*s.sourceSize)
		if want := s.slot(t).out & wordMask; c.Data != want {
			err = fmt.Errorf("data mismatch on connection %d: fetched %d, want %d", t.link(), c.Data, want)
		}
	}
	s.slot(t).lent = false
	return false, err
}

// expectNext notes that the link's next payload will land in this slot, since
// messages match receives in the order of posting.
func (s *Side) expectNext(l *link, t ticket) {
	s.slot(t).in = l.nextIn
	l.nextIn++
}

func (s *Side) verifyArrival(t ticket) error {
	return pattern.Key{Conn: t.link(), Sequence: s.slot(t).in}.Check(s.target(t))
}
