package load

import (
	"cmp"
	"context"
	"fmt"

	"github.com/ringfab/ringfab/bench/internal/plan"
	"github.com/ringfab/ringfab/op"
)

// step reads one batch of completions and acts on each.
func (s *Side) step(ctx context.Context) (err error) {
	var n int
	if s.spins || len(s.deferred) > 0 {
		n, err = s.cq.Poll(s.completions[:])
	} else {
		n, err = s.cq.Wait(ctx, s.completions[:])
	}
	if s.streamsSends {
		err = cmp.Or(err, s.streamSends(s.completions[:n]))
	} else {
		for i := 0; i < n && err == nil; i++ {
			err = s.handle(&s.completions[i])
		}
	}
	if err == nil && len(s.deferred) > 0 {
		err = s.retry()
	}
	if err != nil {
		return err
	}
	return ctx.Err()
}

// streamSends is handle for a stream of unverified sends, where this program's own
// bookkeeping would be a good part of the cost. It only posts the next send or
// receive, and leaves all else to handle.
func (s *Side) streamSends(completions []op.Completion) (err error) {
	for i := 0; i < len(completions) && err == nil; i++ {
		c := &completions[i]
		t := ticket(c.ID)
		switch l := &s.links[t.link()]; {
		case c.Err == nil && c.Kind == op.Send && t.purpose() == transfer && l.streaming && s.quota > 0:
			s.completed++
			s.quota--
			l.started++
			err = s.postTransfer(l, t)
		case c.Err == nil && c.Kind == op.Recv && t.purpose() == receive && c.Len == s.targetSize && !l.gotFence:
			l.arrived++
			err = s.postReceive(l, t)
		default:
			if err := s.handle(c); err != nil {
				return err
			}
		}
		if err != nil {
			err = s.postLater(t, err)
		}
	}
	return err
}

func (s *Side) retry() error {
	waiting := s.deferred
	s.deferred = s.deferred[:0] // post appends no faster than this loop reads
	for _, t := range waiting {
		if err := s.post(t); err != nil {
			return err
		}
	}
	return nil
}

func (s *Side) handle(c *op.Completion) error {
	if c.Err != nil {
		return fmt.Errorf("%v: %w", c.Kind, c.Err)
	}
	if c.Kind == op.RemoteWrite {
		return s.onRemoteWrite(c)
	}
	t := ticket(c.ID)
	switch l := &s.links[t.link()]; t.purpose() {
	case transfer, readBack:
		return s.onTransfer(l, t, c)
	case receive:
		return s.onReceive(l, t, c)
	case signalIn:
		return s.onSignal(l, t, c.Data)
	case signalOut:
		s.signalsOut--
	case bulkTransfer:
		return s.onBulk(t)
	}
	return nil
}

// start begins a transfer in a free slot.
func (s *Side) start(l *link, t ticket) error {
	l.inFlight++
	l.started++
	return s.post(t)
}

func (s *Side) onTransfer(l *link, t ticket, c *op.Completion) error {
	if s.slots != nil {
		if pending, err := s.verifyTransfer(t, c); pending || err != nil {
			return err
		}
		t = t.as(transfer)
	}
	s.completed++
	l.inFlight--
	if l.streaming && s.quota > 0 {
		s.quota--
		return s.start(l, t)
	}
	return s.settle(l, t.link())
}

func (s *Side) onReceive(l *link, t ticket, c *op.Completion) error {
	if c.Len != s.targetSize {
		return fmt.Errorf("length mismatch on connection %d: got %d bytes, want %d", t.link(), c.Len, s.targetSize)
	}
	if err := s.onArrival(l, t); err != nil {
		return err
	}
	// The client of a ping-pong posts each receive behind its ping.
	if s.role == Server || s.plan.Both {
		if err := s.post(t); err != nil {
			return err
		}
	}
	if l.gotFence {
		return s.settle(l, t.link())
	}
	return nil
}

func (s *Side) onRemoteWrite(c *op.Completion) error {
	if c.Data >= uint64(len(s.links)) || s.plan.Test.Verb != plan.Write || s.plan.Test.Streams {
		return fmt.Errorf("a write with unexpected CQ data %#x", c.Data)
	}
	l, t := &s.links[c.Data], newTicket(receive, int(c.Data), 0)
	if s.slots != nil {
		s.expectNext(l, t)
	}
	return s.onArrival(l, t)
}

// onArrival takes in one of the peer's transfers, and answers it if the test does.
func (s *Side) onArrival(l *link, t ticket) error {
	l.arrived++
	if s.slots != nil {
		if err := s.verifyArrival(t); err != nil {
			return err
		}
	}
	if s.role == Server && !s.plan.Test.Streams {
		return s.start(l, t.as(transfer))
	}
	return nil
}
