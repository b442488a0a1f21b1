package load

import (
	"context"
	"encoding/binary"
	"fmt"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/ringfab/ringfab/bench/internal/meter"
	"github.com/ringfab/ringfab/bench/internal/pattern"
	"github.com/ringfab/ringfab/bench/internal/plan"
	"github.com/ringfab/ringfab/fabric"
	"github.com/ringfab/ringfab/msg"
)

// A request starts with its caller's slot, which tags the reply, and its
// sequence number, each as 4 big-endian bytes.
const requestHeaderSize = 8

// call runs a goroutine of blocking calls in every slot.
func (s *Side) call(ctx context.Context, phase *meter.Phase) error {
	group, ctx := errgroup.WithContext(ctx)
	calls := make([]atomic.Int64, len(s.links))
	for i := range s.links {
		for slot := range s.plan.Window {
			group.Go(func() error {
				n, err := s.caller(ctx, phase, newTicket(transfer, i, slot))
				calls[i].Add(n)
				return err
			})
		}
	}
	err := group.Wait()
	for i := range s.links {
		s.links[i].started = calls[i].Load()
	}
	return err
}

// caller shares the side with the other callers, so it changes nothing there
// but its own buffers: a target for the request and a source for the reply.
func (s *Side) caller(ctx context.Context, phase *meter.Phase, t ticket) (calls int64, err error) {
	l, request, reply := s.links[t.link()].Link, s.target(t), s.source(t)
	send := msg.Send{Bufs: [][]byte{request}, Level: s.level}
	recv := msg.Recv{Bufs: [][]byte{reply}, Tag: uint64(t.slot()), Tagged: true}
	binary.BigEndian.PutUint32(request, uint32(t.slot()))
	for ; phase.Claim(); calls++ {
		if s.plan.Beside > 0 {
			time.Sleep(plan.BesidePause)
		}
		sequence := binary.BigEndian.Uint32(request[4:]) + 1
		binary.BigEndian.PutUint32(request[4:], sequence)
		key := pattern.Key{Conn: t.link(), Caller: t.slot(), Sequence: uint64(sequence)}
		start := phase.Now()
		if s.plan.Verify {
			key.Fill(request[requestHeaderSize:])
		}
		err := roundTrip(ctx, l, &send, &recv)
		if err == nil && s.plan.Verify {
			err = key.Check(reply)
		}
		if err != nil {
			return calls, fmt.Errorf("call: %w", err)
		}
		phase.Record(phase.Now() - start)
	}
	return calls, nil
}

func roundTrip(ctx context.Context, l fabric.Link, request *msg.Send, reply *msg.Recv) error {
	ctx, cancel := context.WithTimeout(ctx, plan.CallTimeout)
	defer cancel()
	if err := l.SendMsg(ctx, *request); err != nil {
		return err
	}
	got, err := l.RecvMsg(ctx, *reply)
	if want := len(reply.Bufs[0]); err == nil && got.Len != want {
		return fmt.Errorf("length mismatch: got %d bytes, want %d", got.Len, want)
	}
	return err
}

// serveCalls answers requests until the first fence, which the client sends once
// it has every reply.
func (s *Side) serveCalls(ctx context.Context) error {
	group, ctx := errgroup.WithContext(ctx)
	reading, stop := context.WithCancel(ctx)
	group.SetLimit(len(s.links) + plan.HandlersPerCaller*s.plan.InFlight())
	for i := range s.links {
		group.Go(func() error {
			for {
				if err := s.takeCall(ctx, reading, group, i); err != nil && reading.Err() != nil {
					return nil
				} else if err != nil {
					return err
				}
			}
		})
	}
	select {
	case <-s.cq.Ready():
	case <-ctx.Done():
	}
	stop()
	return group.Wait()
}

// takeCall receives one request, and starts a goroutine to answer it.
func (s *Side) takeCall(ctx, reading context.Context, handlers *errgroup.Group, link int) error {
	l, request := s.links[link].Link, s.target(newTicket(receive, link, 0))
	got, err := l.RecvMsg(reading, msg.Recv{Bufs: [][]byte{request}})
	if err != nil {
		return err
	}
	caller, sequence := binary.BigEndian.Uint32(request), binary.BigEndian.Uint32(request[4:])
	if got.Len != len(request) || caller >= uint32(s.plan.Window) {
		return fmt.Errorf("a request of %d bytes from caller %d of %d", got.Len, caller, s.plan.Window)
	}
	key := pattern.Key{Conn: link, Caller: int(caller), Sequence: uint64(sequence)}
	if s.plan.Verify {
		if err := key.Check(request[requestHeaderSize:]); err != nil {
			return err
		}
	}
	handlers.Go(func() error {
		reply := s.source(newTicket(transfer, link, key.Caller))
		if s.plan.Verify {
			key.Fill(reply)
		}
		return l.SendMsg(ctx, msg.Send{Bufs: [][]byte{reply}, Level: s.level, Tag: uint64(key.Caller), Tagged: true})
	})
	return nil
}
