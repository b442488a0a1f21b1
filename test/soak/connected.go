package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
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
	for range clientsPerWorker {
		scratch, err := w.scratchFile()
		if err != nil {
			return err
		}
		buf := make([]byte, maxPayload)
		w.repeat(func() error {
			return w.visit(func(ctx context.Context, p peer) error {
				return (&session{worker: w, buf: buf, scratch: scratch}).run(ctx, p)
			})
		})
	}
	return errors.Join(w.listen(plain), w.listen(secure))
}

func (w *worker) listen(m mode) error {
	ln, err := w.domain.Listen(w.Peers[w.Index][m].Listener.String(), fabric.ListenConfig{Conn: w.options[m]})
	if err != nil {
		return err
	}
	w.repeat(func() error {
		e, err := ln.Accept(context.Background(), fabric.EndpointConfig{Queues: fabric.Queues{Backlog: backlog}})
		if err == nil {
			go func() {
				defer e.Close()
				if err := w.serve(e); !isDeath(err) {
					w.failed <- fmt.Errorf("serve %v: %w", e.PeerAddr(), err)
				}
			}()
		}
		return err
	})
	return nil
}

// serve grants memory and a file, and echoes messages until the connection ends.
func (w *worker) serve(e *fabric.Endpoint) error {
	ctx, cancel := context.WithTimeout(context.Background(), 2*patience)
	defer cancel()
	region, err := e.RegisterWith(make([]byte, counterSize+maxPayload), mr.RemoteRead|mr.RemoteWrite|mr.RemoteAtomic, mr.Options{Pin: rand.IntN(2) == 0})
	if err != nil {
		return err
	}
	defer region.Close()
	file, err := w.scratchFile()
	if err != nil {
		return err
	}
	defer file.Close()
	fileRegion, err := e.RegisterFile(mr.FileRange{File: file, Len: maxPayload}, mr.RemoteRead|mr.RemoteWrite, mr.Options{CopyReads: rand.IntN(4) == 0})
	if err != nil {
		return err
	}
	defer fileRegion.Close()
	buf := make([]byte, maxPayload)
	message, _ := region.Remote().AppendBinary(nil) // it never fails
	message, err = fileRegion.Remote().AppendBinary(message)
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
	tally
	stock               bool // it speaks libfabric's dialect, which has no atomics, lanes or durable writes
	cq                  *fabric.CQ
	buf                 []byte
	scratch             *os.File
	counter, room, file mr.Remote
	count               uint64 // what the counter must hold
}

func (s *session) run(ctx context.Context, p peer) (err error) {
	if s.cq, err = s.domain.NewCQ(fabric.CQConfig{Size: 2 * mostBurst}); err != nil {
		return err
	}
	defer s.cq.Close()
	m, lane := rand.N(modes), new(laneMeter)
	s.tally, s.stock = s.tallyOf(connected, m), m == plain && rand.IntN(3) == 0
	config := fabric.EndpointConfig{Conn: s.options[m], Queues: fabric.Queues{CQ: s.cq, Backlog: backlog}}
	steps := []func(context.Context) error{s.echoBurst, s.writeAndRead, s.abandonRead, s.writeAndReadFile, s.uploadAndDownload}
	if s.stock {
		config.Conn.Withhold = cm.Extended
	} else {
		steps = append(steps, s.add, s.addBesideBulk)
		config.Conn.Control = pick(lane.control, lane.control, nil) // a dial without one takes another path
	}
	if s.Endpoint, err = s.domain.Dial(ctx, p[m].Listener.String(), config); err != nil {
		return err
	}
	defer s.Close()
	s.sessions.Add(1)
	err = s.learnRegions(ctx)
	for i := rand.IntN(mostSteps); i > 0 && err == nil; i-- {
		err = pick(steps...)(ctx)
		if s.Health().BulkLane {
			s.done[laned].Add(lane.news())
		}
	}
	if err == nil && rand.IntN(2) == 0 {
		return s.Shutdown(ctx)
	}
	return err
}

func (s *session) learnRegions(ctx context.Context) error {
	n, err := s.Recv(ctx, s.buf)
	if err != nil {
		return err
	}
	var remote mr.Remote
	err = errors.Join(remote.UnmarshalBinary(s.buf[:n/2]), s.file.UnmarshalBinary(s.buf[n/2:n]))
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
	if err := s.Read(brief, s.buf[:rand.IntN(len(s.buf))], pick(s.room, s.file)); !errors.Is(err, context.DeadlineExceeded) {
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
