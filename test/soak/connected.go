package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/ringfab/ringfab/cm"
	"github.com/ringfab/ringfab/fabric"
	"github.com/ringfab/ringfab/mr"
	"github.com/ringfab/ringfab/op"
	"github.com/ringfab/ringfab/rma"
)

const (
	mostSteps = 24
	mostBurst = 32
	// backlog is small enough for the larger messages to go by rendezvous.
	backlog = maxPayload / 2
	// A server's region is a counter, then room for a payload.
	counterSize = 8
)

func (w *worker) startConnected() error {
	ln, err := w.domain.Listen(w.Peers[w.Index].Listener.String(), fabric.ListenConfig{})
	if err != nil {
		return err
	}
	w.repeat(func() error {
		e, err := ln.Accept(context.Background(), fabric.EndpointConfig{Queues: fabric.Queues{Backlog: backlog}})
		if err == nil {
			go func() {
				defer e.Close()
				if err := serve(e); !isDeath(err) {
					w.failed <- fmt.Errorf("serve %v: %w", e.PeerAddr(), err)
				}
			}()
		}
		return err
	})
	for range clientsPerWorker {
		buf := make([]byte, maxPayload)
		w.repeat(func() error {
			return w.visit(func(ctx context.Context, p peer) error { return w.runSession(ctx, p, buf) })
		})
	}
	return nil
}

// serve grants a region, and echoes messages until the connection ends.
func serve(e *fabric.Endpoint) error {
	ctx, cancel := context.WithTimeout(context.Background(), 2*patience)
	defer cancel()
	region, err := e.RegisterWith(make([]byte, counterSize+maxPayload), mr.RemoteRead|mr.RemoteWrite|mr.RemoteAtomic, mr.Options{Pin: rand.IntN(2) == 0})
	if err != nil {
		return err
	}
	defer region.Close()
	buf := make([]byte, maxPayload)
	message, err := region.Remote().MarshalBinary()
	for err == nil {
		if err = e.Send(ctx, message); err == nil {
			var n int
			n, err = e.Recv(ctx, buf)
			message = buf[:n]
		}
	}
	return err
}

// session is a client's side of one connection.
type session struct {
	*worker
	*fabric.Endpoint
	cq            *fabric.CQ
	buf           []byte
	counter, room mr.Remote
	count         uint64 // what the counter must hold
}

func (w *worker) runSession(ctx context.Context, p peer, buf []byte) (err error) {
	s := &session{worker: w, buf: buf}
	if s.cq, err = w.domain.NewCQ(fabric.CQConfig{Size: 2 * mostBurst}); err != nil {
		return err
	}
	defer s.cq.Close()
	config := fabric.EndpointConfig{Queues: fabric.Queues{CQ: s.cq, Backlog: backlog}}
	steps := []func(context.Context) error{s.echoBurst, s.writeAndRead, s.abandonRead, s.add}
	if rand.IntN(4) == 0 {
		config.Conn.Withhold, steps = cm.Extended, steps[:3] // libfabric's dialect has no atomics
	}
	if s.Endpoint, err = w.domain.Dial(ctx, p.Listener.String(), config); err != nil {
		return err
	}
	defer s.Close()
	w.sessions.Add(1)
	err = s.learnRegion(ctx)
	for i := rand.IntN(mostSteps); i > 0 && err == nil; i-- {
		err = steps[rand.IntN(len(steps))](ctx)
	}
	if err == nil && rand.IntN(2) == 0 {
		return s.Shutdown(ctx)
	}
	return err
}

func (s *session) learnRegion(ctx context.Context) error {
	n, err := s.Recv(ctx, s.buf)
	if err != nil {
		return err
	}
	var remote mr.Remote
	err = remote.UnmarshalBinary(s.buf[:n])
	s.counter = mr.Remote{Addr: remote.Addr, Len: counterSize, Key: remote.Key}
	s.room = mr.Remote{Addr: remote.Addr + counterSize, Len: maxPayload, Key: remote.Key}
	return err
}

// echoBurst posts as many messages as its buffer has room for the echoes of.
func (s *session) echoBurst(ctx context.Context) (err error) {
	var sent, echoed [][]byte
	pending := 0
	for free := s.buf; len(sent) < mostBurst && err == nil; {
		payload, _ := randomPayload()
		if len(payload) > len(free) {
			break
		}
		id, echo := uint64(len(sent)), free[:len(payload)]
		clear(echo)
		sent, echoed, free = append(sent, payload), append(echoed, echo), free[len(payload):]
		if err = s.PostRecv(echo, id); err == nil {
			pending++
			if err = s.PostSend(payload, id); err == nil {
				pending++
			}
		}
	}
	// Whatever becomes of the peer, every post must complete.
	for out := make([]op.Completion, 8); pending > 0; {
		n, waitErr := s.cq.Wait(ctx, out)
		if waitErr != nil {
			return fmt.Errorf("%d posts never completed: %w", pending, waitErr)
		}
		for _, c := range out[:n] {
			if pending, err = pending-1, cmp.Or(err, c.Err); c.Kind == op.Recv && c.Err == nil {
				err = errors.Join(err, s.verify("an echo", echoed[c.ID][:c.Len], sent[c.ID]))
			}
		}
	}
	return err
}

func (s *session) writeAndRead(ctx context.Context) error {
	payload, _ := randomPayload()
	got := s.buf[:len(payload)]
	if err := s.Write(ctx, payload, s.room); err != nil {
		return err
	}
	if err := s.Read(ctx, got, s.room); err != nil {
		return err
	}
	return s.verify("a read", got, payload)
}

// abandonRead leaves a response under way. If that still reached the buffer, it
// would spoil the next step.
func (s *session) abandonRead(ctx context.Context) error {
	brief, cancel := context.WithTimeout(ctx, rand.N(time.Millisecond))
	defer cancel()
	if err := s.Read(brief, s.buf[:rand.IntN(len(s.buf))], s.room); !errors.Is(err, context.DeadlineExceeded) {
		return err
	}
	return ctx.Err()
}

func (s *session) add(ctx context.Context) error {
	operand := rand.Uint64()
	old, err := s.Atomic(ctx, rma.Atomic{Op: rma.Add, Remote: s.counter, Operand: operand})
	if err == nil && old != s.count {
		return fmt.Errorf("%w: the counter held %#x, want %#x", errCorrupt, old, s.count)
	}
	s.count += operand
	return err
}
