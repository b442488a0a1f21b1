package fabric

import (
	"cmp"
	"context"
	"errors"
	"math"
	"slices"
	"time"

	"github.com/ringfab/ringfab/internal/bytestream"
	"github.com/ringfab/ringfab/internal/life"
	"github.com/ringfab/ringfab/internal/progress"
	"github.com/ringfab/ringfab/internal/xfer"
	"github.com/ringfab/ringfab/msg"
	"github.com/ringfab/ringfab/op"
)

const (
	// sendAhead is how many of a Send's messages are under way at once.
	sendAhead = 32

	// lingerPatience is how long a closing domain waits for peers that take nothing.
	// It allows for one lost packet. After that, the kernel tries on its own.
	lingerPatience = 300 * time.Millisecond

	// The kernel gives no notice when a peer's host has acknowledged everything.
	deliveryCheck, longestDeliveryCheck = 2 * time.Millisecond, time.Second
)

func init() {
	bytestream.Of = func(e any) bytestream.Endpoint { return (*byteStream)(e.(*Endpoint)) }
}

// byteStream is an Endpoint as package netconn sees it.
type byteStream Endpoint

func (s *byteStream) Send(ctx context.Context, p []byte) (sent int, err error) {
	d, wait := s.domain, progress.NewContext(ctx)
	d.driver.Lock()
	defer d.driver.Unlock()
	var ahead [sendAhead]*xfer.Op
	for {
		ops, submitErr := s.submitSome(ahead[:0], p[sent:])
		if d.ended() == nil && d.env.Mux.Gathering() {
			d.env.Mux.Flush()
		}
		n, failure := s.awaitAll(wait, ops)
		sent, err = sent+n, cmp.Or(failure, submitErr)
		if err != nil || sent == len(p) {
			return sent, progress.Cause(err)
		}
	}
}

// submitSome sends the start of p, in as many messages as ops has room for.
func (s *byteStream) submitSome(ops []*xfer.Op, p []byte) ([]*xfer.Op, error) {
	for last := false; !last && len(ops) < cap(ops); {
		n := min(len(p), bytestream.MaxMessage)
		last = n == len(p)
		o := s.domain.pool.Get(xfer.Send)
		o.Blocking, o.Lasting = true, last
		if _, err := s.out().submit(s.core.Peer(), o, fillSend(o, &msg.Send{Bufs: [][]byte{p[:n]}})); err != nil {
			return ops, err
		}
		ops, p = append(ops, o), p[n:]
	}
	return ops, nil
}

// awaitAll ends ops, and counts their bytes up to the first that will not arrive.
func (s *byteStream) awaitAll(ctx progress.Context, ops []*xfer.Op) (sent int, err error) {
	d := s.domain
	for i := 0; i < len(ops) && err == nil; i++ {
		err = s.await(ctx, ops[i])
	}
	for _, o := range slices.Backward(ops) { // so that none takes the place of an earlier one
		if o.Stage() != xfer.Done {
			o.Forgiven = true
			d.withdraw(o, err)
		}
	}
	arrives := true
	for _, o := range ops {
		if arrives = arrives && (o.Err == nil || (s.core.Cause() == nil && o.Framed())); arrives {
			sent += o.Len
		}
		d.pool.Put(o)
	}
	return sent, err
}

// await waits for one message. If that wants an ack, TCP's own will do, so that a
// peer which is stopped holds up no more than it would a socket.
func (s *byteStream) await(ctx progress.Context, o *xfer.Op) error {
	if o.Lasting && o.Stage() != xfer.Done {
		var timer progress.Timer
		var checkAfter func(delay time.Duration)
		checkAfter = func(delay time.Duration) {
			timer.Set(s.core.Clock, delay, func() {
				if c := s.core.Conn; o.Stage() != xfer.Done && (c.Undelivered() > 0 || !c.Link.WaiveAck(o)) {
					checkAfter(min(2*delay, longestDeliveryCheck))
				}
			})
		}
		checkAfter(deliveryCheck)
		defer timer.Stop()
	}
	if err := s.domain.awaitOp(ctx, o); err != nil {
		return err
	}
	return o.Err
}

func (s *byteStream) Recv(ctx context.Context, p []byte) (int, error) {
	c, err := s.recv(ctx, &msg.Recv{Bufs: [][]byte{p}}, true)
	if errors.Is(err, op.ErrReset) {
		s.domain.driver.Lock()
		defer s.domain.driver.Unlock()
		err = cmp.Or(s.breakage(), op.ErrShutdown)
	}
	return c.Len, err
}

// breakage returns why the connection ended, unless the peer had finished. A peer
// that closes its stream need not stay for the rest of the shutdown.
func (s *byteStream) breakage() error {
	if s.core.Conn.PeerDone || life.Orderly(s.core.Cause()) {
		return nil
	}
	return s.core.Cause()
}

func (s *byteStream) Close() error {
	e := (*Endpoint)(s)
	s.domain.driver.Lock()
	defer s.domain.driver.Unlock()
	if s.core.Cause() != nil {
		e.close()
		return s.breakage()
	}
	// The Goodbye says the same, but older releases believe it only if we stay for their answer.
	if link := s.core.Conn.Link; link.IsClear() {
		link.Messages().SendFast(nil, 0, false)
	}
	s.lingering = true
	go s.discard()
	return e.beginShutdown()
}

// discard makes room for the sends that the peer finishes before it agrees to the shutdown.
func (s *byteStream) discard() {
	d := s.domain
	d.driver.Lock()
	defer d.driver.Unlock()
	for {
		o := d.pool.Get(xfer.Discard)
		o.Blocking = true
		if s.submit(o, nil) != nil {
			break
		}
		_ = d.awaitPatiently(progress.Forever, &o.Signal, func() bool { return o.Stage() == xfer.Done }) // it cannot fail
		d.pool.Put(o)
	}
	(*Endpoint)(s).close()
}

// linger waits until what closed streams have sent is at their peers' hosts. If it
// were left to the kernel, any byte from a peer would draw a reset and drop it.
func (d *Domain) linger() {
	var nothing progress.Signal
	for least, giveUp := math.MaxInt, time.Now(); !d.closed; {
		left := 0
		for m := range d.members {
			if e, ok := m.(*Endpoint); ok && e.lingering {
				left += e.core.Conn.Undelivered()
			}
		}
		if left < least {
			least, giveUp = left, time.Now().Add(lingerPatience)
		}
		if left == 0 || time.Now().After(giveUp) {
			return
		}
		ctx, cancel := context.WithTimeout(context.Background(), deliveryCheck)
		_ = d.awaitPatiently(progress.NewContext(ctx), &nothing, func() bool { return d.closed }) // the timeout is expected
		cancel()
	}
}
