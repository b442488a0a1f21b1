package fabric_test

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"math/rand/v2"
	"runtime"
	"sync"
	"testing"
	"time"

	"github.com/ringfab/ringfab/fabric"
	"github.com/ringfab/ringfab/mr"
	"github.com/ringfab/ringfab/msg"
	"github.com/ringfab/ringfab/op"
)

// raceSizes are copied, lent, read in place, and, with raceBacklog, announced.
var raceSizes = []int{8, 4 << 10, 20 << 10, 100 << 10, 300 << 10}

const raceBacklog = 512 << 10

func smallBuffers(c *fabric.EndpointConfig) {
	c.Backlog, c.Conn.SendBuffer = raceBacklog, 64<<10
}

// dawdle varies which side of a race comes first.
func dawdle() {
	for range rand.IntN(1 << rand.IntN(8)) {
		runtime.Gosched()
	}
}

// loanBook notes the buffers that the library holds, and those it has given back.
type loanBook struct {
	t        *testing.T
	lent     map[uint64][]byte
	returned [][]byte
}

// lend posts one operation of each kind, in each size, unless the endpoint has ended.
func (b *loanBook) lend(e *end, remote mr.Remote) {
	for _, size := range raceSizes {
		for _, post := range []func(buf []byte, id uint64) error{
			e.PostRecv,
			e.PostSend,
			func(buf []byte, id uint64) error { return postDelivered(e, buf, id) },
			e.PostRecv,
			func(buf []byte, id uint64) error { return e.PostWrite(buf, remote, id) },
			func(buf []byte, id uint64) error { return e.PostRead(buf, remote, id) },
		} {
			if id, buf := uint64(len(b.lent)), make([]byte, size); post(buf, id) == nil {
				b.lent[id] = buf
			}
		}
	}
}

func (b *loanBook) collect(cq *fabric.CQ) {
	out := make([]op.Completion, 4)
	for ctx := bounded(b.t); len(b.lent) > 0; {
		n, err := cq.Wait(ctx, out)
		if err != nil {
			b.t.Errorf("%d buffers never came back: %v", len(b.lent), err)
			return
		}
		for _, c := range out[:n] {
			buf, lent := b.lent[c.ID]
			if !lent {
				b.t.Errorf("%v %d came back twice", c.Kind, c.ID)
			}
			if c.Err == nil && bytes.IndexByte(buf, reclaimedByte) >= 0 {
				b.t.Errorf("%v %d brought bytes from a buffer that had come back", c.Kind, c.ID)
			}
			delete(b.lent, c.ID)
			scribble(buf)
			b.returned = append(b.returned, buf)
		}
	}
}

func TestCancelAndCloseRaceWithCompletion(t *testing.T) {
	cancelAll := func(e *end) {
		for _, id := range rand.Perm(6 * len(raceSizes)) {
			e.Cancel(uint64(id))
			dawdle()
		}
	}
	rivals := map[string]func(client, server *end){
		"cancel":       func(client, server *end) { cancelAll(client); cancelAll(server) },
		"close":        func(client, _ *end) { client.Close() },
		"domain close": func(client, _ *end) { client.domain.Close() },
		"shutdown":     func(client, server *end) { _ = client.PostShutdown(); cancelAll(server); cancelAll(client) },
	}
	eachEngine(t, func(t *testing.T, config fabric.Config) {
		for name, rival := range rivals {
			t.Run(name, func(t *testing.T) {
				for round := range shortOr(3, 12) {
					dialects := []func(*fabric.EndpointConfig){smallBuffers, stock, secured}
					client, server := newPair(t, config, smallBuffers, dialects[round%len(dialects)])
					raceLoans(t, client, server, rival)
				}
			})
		}
	})
}

func raceLoans(t *testing.T, client, server *end, rival func(client, server *end)) {
	ends := [2]*end{client, server}
	var books [2]loanBook
	var regions [2][]byte
	var remotes [2]mr.Remote
	for i, e := range ends {
		regions[i] = make([]byte, raceSizes[len(raceSizes)-1])
		remotes[1-i] = must(e.Register(regions[i], anyAccess)).Remote()
	}
	var racers sync.WaitGroup
	for i, e := range ends {
		books[i] = loanBook{t: t, lent: map[uint64][]byte{}}
		books[i].lend(e, remotes[i])
		racers.Go(func() { books[i].collect(e.cq) })
	}
	dawdle()
	rival(client, server)
	racers.Wait()
	for i, e := range ends {
		check(t, e.domain.Close())
		expectNone(t, e.cq)
		for _, buf := range books[i].returned {
			if !isScribbled(buf) {
				t.Fatal("a buffer was written to after it came back")
			}
		}
		if bytes.IndexByte(regions[i], reclaimedByte) >= 0 {
			t.Fatal("a write brought bytes from a buffer that had come back")
		}
	}
}

// fleeting returns a context that ends at about the time that a transfer takes.
func fleeting() (context.Context, context.CancelFunc) {
	return context.WithTimeout(context.Background(), time.Duration(rand.IntN(1<<rand.IntN(12)))*time.Microsecond)
}

// sendFleetingly sends numbered messages, then an empty one, and returns each one's error.
func sendFleetingly(t *testing.T, e *end, count int) (outcomes []error) {
	buf := make([]byte, raceSizes[len(raceSizes)-1])
	for i := range count {
		message := buf[:raceSizes[i%len(raceSizes)]]
		clear(message)
		binary.BigEndian.PutUint64(message, uint64(i))
		ctx, cancel := fleeting()
		outcomes = append(outcomes, e.SendMsg(ctx, msg.Send{Bufs: [][]byte{message}, Level: op.Level(i % 3)}))
		cancel()
		scribble(message)
	}
	if err := e.Send(bounded(t), nil); err != nil {
		t.Error(err)
	}
	return outcomes
}

// Whenever contexts end, what was sent arrives once and in order, and what was not sent does not.
func TestContextRacesWithSendAndRecv(t *testing.T) {
	eachEngine(t, func(t *testing.T, config fabric.Config) {
		for _, dialect := range []func(*fabric.EndpointConfig){smallBuffers, stock, secured} {
			client, server := newPair(t, config, dialect)
			sent := make(chan []error, 1)
			go func() { sent <- sendFleetingly(t, client, shortOr(100, 600)) }()

			arrived, last := map[int]bool{}, -1
			buf := make([]byte, raceSizes[len(raceSizes)-1])
			scribble(buf)
			for overall := bounded(t); ; scribble(buf) {
				check(t, overall.Err())
				if dawdle(); !isScribbled(buf) {
					t.Fatal("the buffer was written to after Recv returned")
				}
				ctx, cancel := fleeting()
				n, err := server.Recv(ctx, buf)
				if cancel(); errors.Is(err, context.DeadlineExceeded) && !errors.Is(err, op.ErrTruncated) {
					continue
				}
				if check(t, err); n == 0 {
					break
				}
				i := int(binary.BigEndian.Uint64(buf))
				if i <= last || n != raceSizes[i%len(raceSizes)] || bytes.Count(buf[8:n], []byte{0}) != n-8 {
					t.Fatalf("after message %d came %d, with %d bytes, out of order or damaged", last, i, n)
				}
				arrived[i], last = true, i
			}
			for i, err := range <-sent {
				if !errors.Is(err, op.ErrOutcomeUnknown) && (arrived[i] != (err == nil) || (err != nil && !errors.Is(err, op.ErrNotSent))) {
					t.Errorf("message %d: Send returned %v, and arrived is %t", i, err, arrived[i])
				}
			}
		}
	})
}

func TestContextRacesWithReadAndWrite(t *testing.T) {
	eachDialect(t, func(t *testing.T, client, server *end) {
		source, sink := pattern(raceSizes[len(raceSizes)-1], 1), make([]byte, raceSizes[len(raceSizes)-1])
		from, to := must(server.Register(source, mr.RemoteRead)), must(server.Register(sink, mr.RemoteWrite))
		var callers sync.WaitGroup
		for _, size := range raceSizes {
			callers.Go(func() {
				buf := make([]byte, size)
				for range shortOr(10, 40) {
					ctx, cancel := fleeting()
					readErr := client.Read(ctx, buf, from.Remote())
					if readErr == nil && !bytes.Equal(buf, source[:size]) {
						t.Error("a read succeeded with the wrong bytes")
					}
					clear(buf)
					writeErr := client.Write(ctx, buf, to.Remote())
					cancel()
					scribble(buf)
					// A whole round trip lets whatever was cut off run its course.
					if err := client.Flush(bounded(t)); err != nil || !isScribbled(buf) {
						t.Errorf("Flush returned %v, or a buffer was written to after its call returned", err)
					}
					for _, err := range []error{readErr, writeErr} {
						if err != nil && (!errors.Is(err, context.DeadlineExceeded) || errors.Is(err, op.ErrNotSent) == errors.Is(err, op.ErrOutcomeUnknown)) {
							t.Errorf("got error %v, want the context's, and how far the call got", err)
						}
					}
				}
			})
		}
		callers.Wait()
		check(t, to.Close())
		if bytes.IndexByte(sink, reclaimedByte) >= 0 {
			t.Error("a write sent bytes from its buffer after it returned")
		}
	})
}
