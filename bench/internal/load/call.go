package load

import (
	"context"
	"encoding/binary"
	"fmt"
	"sync/atomic"

	"golang.org/x/sync/errgroup"

	"github.com/ringfab/ringfab/bench/internal/meter"
	"github.com/ringfab/ringfab/bench/internal/pattern"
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
	path, request, reply := &s.links[t.link()].Path, s.target(t), s.source(t)
	send := msg.Send{Bufs: [][]byte{request}, Level: s.level}
	recv := msg.Recv{Bufs: [][]byte{reply}, From: path.Peer, Tag: uint64(t.slot()), Tagged: true}
	binary.BigEndian.PutUint32(request, uint32(t.slot()))
	for ; phase.Claim(); calls++ {
		sequence := binary.BigEndian.Uint32(request[4:]) + 1
		binary.BigEndian.PutUint32(request[4:], sequence)
		key := pattern.Key{Conn: t.link(), Caller: t.slot(), Sequence: uint64(sequence)}
		start := phase.Now()
		if s.plan.Verify {
			key.Fill(request[requestHeaderSize:])
		}
		if err := path.sendMsg(ctx, &send); err != nil {
			return calls, fmt.Errorf("request: %w", err)
		}
		got, err := path.recvMsg(ctx, &recv)
		if err == nil && got.Len != len(reply) {
			err = fmt.Errorf("length mismatch: got %d bytes, want %d", got.Len, len(reply))
		} else if err == nil && s.plan.Verify {
			err = key.Check(reply)
		}
		if err != nil {
			return calls, fmt.Errorf("reply: %w", err)
		}
		phase.Record(phase.Now() - start)
	}
	return calls, nil
}

func (s *Side) answerCall(l *link, t ticket) error {
	request := s.target(t)
	caller, sequence := binary.BigEndian.Uint32(request), binary.BigEndian.Uint32(request[4:])
	if caller >= uint32(s.plan.Window) {
		return fmt.Errorf("a request from caller %d of %d", caller, s.plan.Window)
	}
	reply := newTicket(transfer, t.link(), int(caller))
	if s.slots != nil {
		s.slot(reply).out = uint64(sequence)
		if err := s.outKey(reply).Check(request[requestHeaderSize:]); err != nil {
			return err
		}
	}
	return s.start(l, reply)
}
