package load

import (
	"context"
	"fmt"

	"github.com/ringfab/ringfab/bench/internal/meter"
	"github.com/ringfab/ringfab/bench/internal/plan"
	"github.com/ringfab/ringfab/msg"
	"github.com/ringfab/ringfab/op"
)

// A signal is an empty message whose CQ data is a count, shifted over its kind.
const (
	signalStream = iota // the server shall stream too
	signalFence
	signalBits = 1
)

// Drive runs one phase as the client. It returns once the server has confirmed
// the last byte.
func (s *Side) Drive(ctx context.Context, phase *meter.Phase) (err error) {
	s.reset(phase.Quota)
	switch test := s.plan.Test; {
	case s.plan.Blocking && test.Streams:
		err = s.streamBlocking(ctx, phase)
	case s.plan.Blocking:
		err = s.exchangeBlocking(ctx, phase)
	case test.Streams:
		return s.stream(ctx, phase)
	case s.plan.Beside > 0:
		err = s.besideBulk(ctx, phase)
	case test.Verb == plan.Call:
		err = s.call(ctx, phase)
	default:
		err = s.exchange(ctx, phase)
	}
	for i := 0; i < len(s.links) && err == nil; i++ {
		err = s.signal(&s.links[i], i, signalFence)
	}
	if err != nil {
		return err
	}
	return s.finish(ctx)
}

// Respond runs one phase as the server.
func (s *Side) Respond(ctx context.Context) error {
	if s.reset(meter.Unbounded); s.plan.Test.Verb == plan.Call {
		if err := s.serveCalls(ctx); err != nil {
			return err
		}
	}
	return s.finish(ctx)
}

func (s *Side) reset(quota int64) {
	s.quota, s.completed, s.unfinished = quota, 0, len(s.links)
	for i := range s.links {
		s.links[i].tally = tally{}
	}
}

func (s *Side) busy() bool { return s.unfinished > 0 || s.signalsOut > 0 }

func (s *Side) finish(ctx context.Context) error {
	for s.busy() {
		if err := s.step(ctx); err != nil {
			return err
		}
	}
	return nil
}

// exchange times one operation at a time, on each link in turn.
func (s *Side) exchange(ctx context.Context, phase *meter.Phase) error {
	pingPongs := s.plan.PingPongs()
	receives := pingPongs && s.plan.Test.Verb != plan.Write
	for turn := 0; phase.Claim(); turn = (turn + 1) % len(s.links) {
		if s.plan.Beside > 0 {
			if err := s.pause(ctx, phase); err != nil {
				return err
			}
		}
		l, t := &s.links[turn], newTicket(transfer, turn, 0)
		start := phase.Now()
		err := s.start(l, t)
		if receives && err == nil {
			err = s.post(t.as(receive))
		}
		for err == nil && (l.inFlight > 0 || (pingPongs && l.arrived < l.started)) {
			err = s.step(ctx)
		}
		latency := phase.Now() - start
		if err != nil {
			return err
		}
		if pingPongs {
			latency /= 2
		}
		phase.Record(latency)
	}
	return nil
}

// stream fills every window. From then on each completion starts the next transfer.
func (s *Side) stream(ctx context.Context, phase *meter.Phase) error {
	for i := range s.links {
		l := &s.links[i]
		if s.plan.Both {
			if err := s.signal(l, i, signalStream); err != nil {
				return err
			}
		}
		// A short quota is spread over all links.
		linksLeft := int64(len(s.links) - i)
		if err := s.fill(l, i, (s.quota-1)/linksLeft+min(1, s.quota)); err != nil {
			return err
		}
	}
	for s.busy() {
		if err := s.step(ctx); err != nil {
			return err
		}
		if s.completed > 0 {
			phase.Count(s.completed)
			s.completed = 0
			if phase.Stopped() {
				s.quota = 0
			}
		}
	}
	for i := range s.links {
		phase.Count(s.links[i].peerStarted)
	}
	return nil
}

// fill starts a link's stream with at most n transfers.
func (s *Side) fill(l *link, index int, n int64) error {
	l.streaming = true
	for slot := range int(min(n, int64(s.plan.Window))) {
		s.quota--
		if err := s.start(l, newTicket(transfer, index, slot)); err != nil {
			return err
		}
	}
	return s.settle(l, index)
}

// settle takes a link as far towards the end of the phase as it can go now.
func (s *Side) settle(l *link, index int) error {
	if l.inFlight > 0 || l.finished {
		return nil
	}
	if l.gotFence && (!s.seesArrivals || l.arrived >= l.peerStarted) {
		l.finished = true
		s.unfinished--
	}
	if !l.sentFence && (l.finished || (s.role == Client && l.streaming)) {
		return s.signal(l, index, signalFence)
	}
	return nil
}

func (s *Side) signal(l *link, index, kind int) error {
	l.sentFence = kind == signalFence
	s.signalsOut++
	return s.post(newTicket(signalOut, index, kind))
}

func (s *Side) postSignal(l *link, t ticket) error {
	// At Delivered the loop keeps running until the signal has left.
	return l.PostSendMsg(msg.Send{
		ID: uint64(t), Level: op.Delivered, Tag: signalTag, Tagged: true,
		Data: uint64(l.started)<<signalBits | uint64(t.slot()), HasData: true,
	})
}

func (s *Side) onSignal(l *link, t ticket, data uint64) error {
	if err := s.post(t); err != nil {
		return err
	}
	switch kind := data & (1<<signalBits - 1); {
	case kind == signalFence && !l.gotFence:
		l.gotFence, l.peerStarted, l.streaming = true, int64(data>>signalBits), false
		return s.settle(l, t.link())
	case kind == signalStream && s.role == Server && s.plan.Both && !l.streaming && !l.gotFence:
		return s.fill(l, t.link(), s.quota)
	}
	return fmt.Errorf("signal %#x on connection %d is out of turn", data, t.link())
}
