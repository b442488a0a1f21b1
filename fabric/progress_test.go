package fabric_test

import (
	"bytes"
	"encoding/binary"
	"errors"
	"sync/atomic"
	"testing"

	"github.com/ringfab/ringfab/fabric"
	"github.com/ringfab/ringfab/internal/wire"
	"github.com/ringfab/ringfab/mr"
	"github.com/ringfab/ringfab/msg"
	"github.com/ringfab/ringfab/op"
	"github.com/ringfab/ringfab/rma"
)

const leastBacklog = 16 << 10

func numbered(i, size int) []byte {
	return binary.BigEndian.AppendUint64(make([]byte, 0, size), uint64(i))[:size]
}

func receiveNumbered(t *testing.T, e *fabric.Endpoint, count, size int) {
	t.Helper()
	ctx, buf := bounded(t), make([]byte, size)
	for i := range count {
		if n := must(e.Recv(ctx, buf)); !bytes.Equal(buf[:n], numbered(i, size)) {
			t.Fatalf("message %d is %d bytes that begin %x", i, n, buf[:8])
		}
	}
}

// callInto makes e wait for each kind of answer that its peer can owe it.
func callInto(t *testing.T, e *end, remote mr.Remote) {
	t.Helper()
	ctx, sent, got := bounded(t), pattern(int(remote.Len), 1), make([]byte, remote.Len)
	check(t, e.Write(ctx, sent, remote))
	check(t, e.Read(ctx, got, remote))
	if !bytes.Equal(got, sent) {
		t.Fatal("the read did not return what was written")
	}
	check(t, e.SendMsg(ctx, msg.Send{Level: op.Delivered}))
}

func TestAnswersPassAnyNumberOfUnmatchedMessages(t *testing.T) {
	const messages = 1000
	eachEngine(t, func(t *testing.T, config fabric.Config) {
		for _, size := range []int{8, 4 << 10, 20 << 10} {
			flooded, flooder := newPair(t, config, func(c *fabric.EndpointConfig) { c.Backlog = leastBacklog })
			for i := range messages {
				check(t, flooder.PostSend(numbered(i, size), uint64(i)))
			}
			remote := must(flooder.Register(make([]byte, 1<<20), anyAccess)).Remote()
			callInto(t, flooded, remote)
			must(flooded.Atomic(bounded(t), rma.Atomic{Op: rma.Add, Remote: must(remote.Range(0, 8))}))
			// The flooder's own reads overtake its sends.
			check(t, flooder.Read(bounded(t), make([]byte, 8), must(flooded.Register(make([]byte, 8), anyAccess)).Remote()))

			if s := flooded.Stats(); s.HeldMessages == 0 || s.HeldBytes > leastBacklog || flooder.Stats().SendsPending == 0 {
				t.Errorf("%d messages of %d bytes are held in %d bytes, want a full backlog of %d", s.HeldMessages, size, s.HeldBytes, leastBacklog)
			}
			receiveNumbered(t, flooded.Endpoint, messages, size)
		}
	})
}

func TestAnswersFromAStockPeerFlowUpToTheBacklog(t *testing.T) {
	const size, fitting = 1024 - 128, leastBacklog / 1024
	eachEngine(t, func(t *testing.T, config fabric.Config) {
		flooded, flooder := newPair(t, config, stock, func(c *fabric.EndpointConfig) { c.Backlog = leastBacklog })
		remote := must(flooder.Register(make([]byte, 1<<20), anyAccess)).Remote()
		for i := range fitting {
			check(t, flooder.Send(bounded(t), numbered(i, size)))
		}
		eventually(t, "the backlog is full", func() bool { return flooded.Stats().HeldBytes == leastBacklog })
		callInto(t, flooded, remote)

		check(t, flooder.Send(bounded(t), numbered(fitting, size)))
		eventually(t, "reading pauses", func() bool { return flooded.Stats().RecvStalls > 0 })
		check(t, flooded.PostRead(make([]byte, 8), remote, 1))
		eventually(t, "the read is answered", func() bool { return flooder.Stats().RemoteReads == 2 })
		if expectNone(t, flooded.cq); flooded.Stats().HeldBytes > leastBacklog {
			t.Errorf("%d bytes are held, want at most %d", flooded.Stats().HeldBytes, leastBacklog)
		}
		receiveNumbered(t, flooded.Endpoint, fitting+1, size)
		expect(t, flooded.cq, op.Read, 1)
	})
}

// Each end owes the other far more answers than a socket holds.
func TestEndsThatFloodEachOtherWithReadsBothFinish(t *testing.T) {
	reads := shortOr(2000, 10000)
	eachEngine(t, func(t *testing.T, config fabric.Config) {
		a, b := newEnd(t, config), newEnd(t, config)
		ends := []*end{a, b}
		for _, e := range ends {
			e.config.CQ, e.config.SendDepth = must(e.domain.NewCQ(fabric.CQConfig{Size: reads})), reads
			smallBuffers(&e.config)
		}
		connectEnds(t, a, b)
		for i, e := range ends {
			remote, buf := must(ends[1-i].Register(make([]byte, 9<<10), anyAccess)).Remote(), make([]byte, 9<<10)
			for id := range reads {
				check(t, e.PostRead(buf[:1+id%2*(len(buf)-1)], remote, uint64(id)))
			}
		}
		for _, e := range ends {
			for id := range reads {
				expect(t, e.config.CQ, op.Read, uint64(id))
			}
		}
	})
}

func TestTinyUnreadCQLosesNothing(t *testing.T) {
	const entries = 500
	eachEngine(t, func(t *testing.T, config fabric.Config) {
		for _, size := range []int{1, 3} {
			client, server := newEnd(t, config), newEnd(t, config)
			tiny := must(server.domain.NewCQ(fabric.CQConfig{Size: size}))
			server.config.CQ = tiny
			connectEnds(t, client, server)
			check(t, server.PostRecvMsg(msg.Recv{Bufs: [][]byte{make([]byte, 8*entries/2)}, Multi: true, MinFree: 8}))
			for id := 1; id < size; id++ {
				check(t, server.PostRecvMsg(msg.Recv{Tagged: true}))
			}
			wantErr(t, server.PostSend(nil, 0), op.ErrQueueFull)

			// Both kinds of entry that a peer causes, in turns.
			for i := range uint64(entries / 2) {
				check(t, client.PostWriteMsg(rma.Write{Data: 2 * i, HasData: true, Level: op.Local, Silent: true}))
				check(t, client.PostSendMsg(msg.Send{Bufs: [][]byte{make([]byte, 8)}, Data: 2*i + 1, HasData: true, Silent: true}))
			}
			flushed := background(func() error { return client.Flush(bounded(t)) })
			taken := func() int { s := server.Stats(); return int(s.RemoteWrites + s.Recvs) }
			eventually(t, "the CQ is full", func() bool { return taken() >= size })
			if newBystander(t, server.domain)(t); taken() != size {
				t.Errorf("a CQ of size %d took %d entries from its peer", size, taken())
			}
			for i := range uint64(entries) {
				if c := expect(t, tiny, []op.Kind{op.RemoteWrite, op.Recv}[i%2], 0); c.Data != i {
					t.Fatalf("entry %d has the data %d", i, c.Data)
				}
			}
			expect(t, tiny, op.Release, 0)
			check(t, flushed())
			expectNone(t, tiny)
		}
	})
}

func TestCQOfOneServesAStreamOfPosts(t *testing.T) {
	const messages = 300
	eachEngine(t, func(t *testing.T, config fabric.Config) {
		client, server := newEnd(t, config), newEnd(t, config)
		client.config.CQ = must(client.domain.NewCQ(fabric.CQConfig{Size: 1}))
		connectEnds(t, client, server)
		posted := background(func() (err error) {
			for i, ctx := 0, bounded(t); i < messages && err == nil; i++ {
				err = errors.Join(client.WaitSendSpace(ctx), postDelivered(client, numbered(i, 8), uint64(i)))
			}
			return err
		})
		for i := range uint64(messages) {
			expect(t, client.config.CQ, op.Send, i)
		}
		check(t, posted())
		receiveNumbered(t, server.Endpoint, messages, 8)
	})
}

// floodWithWrites keeps e's queue full until stop is set.
func floodWithWrites(t *testing.T, e *fabric.Endpoint, buf []byte, remote mr.Remote, stop *atomic.Bool) (wait func() error) {
	ctx, write := bounded(t), rma.Write{Bufs: [][]byte{buf}, Remotes: []mr.Remote{remote}, Level: op.Local, Silent: true}
	return background(func() (err error) {
		for !stop.Load() && err == nil {
			err = errors.Join(e.WaitSendSpace(ctx), e.PostWriteMsg(write))
		}
		return err
	})
}

// The floods last until the quiet connection is through, and share both of its domains.
func TestFloodCannotStarveAQuietConnection(t *testing.T) {
	eachEngine(t, func(t *testing.T, config fabric.Config) {
		for _, size := range []int{64, 8 << 10, 256 << 10} {
			client, server := newPair(t, config)
			remote := must(server.domain.Register(make([]byte, size), anyAccess)).Remote()
			var stop atomic.Bool
			var floods []func() error
			for range 2 {
				loud, sink := &end{domain: client.domain}, &end{domain: server.domain}
				loud.config.CQ = must(client.domain.NewCQ(fabric.CQConfig{}))
				connectEnds(t, loud, sink)
				floods = append(floods, floodWithWrites(t, loud.Endpoint, make([]byte, size), remote, &stop))
				eventually(t, "the flood arrives", func() bool { return sink.Stats().RemoteWrites > 0 })
			}
			for range shortOr(2, 5) {
				mustCarry(t, client.Endpoint, server.Endpoint)
				mustCarry(t, server.Endpoint, client.Endpoint)
			}
			connectEnds(t, client, server) // a handshake gets through too
			stop.Store(true)
			for _, wait := range floods {
				check(t, wait())
			}
			check(t, errors.Join(client.domain.Close(), server.domain.Close()))
		}
	})
}

// Here fairness is counted, not timed: the test makes the receiver's passes itself.
func TestQuietConnectionWaitsOnlyAFewPasses(t *testing.T) {
	const loudPeers, mostPasses = 150, 8
	eachEngine(t, func(t *testing.T, config fabric.Config) {
		config.ManualProgress = true
		e := newEnd(t, config)
		remote := must(e.domain.Register(make([]byte, 1<<10), anyAccess)).Remote()
		var loud []*rawPeer
		for range loudPeers {
			loud = append(loud, connectRaw(t, e, rawExtended))
		}
		quiet := connectRaw(t, e, rawExtended)
		check(t, e.PostRecv(nil, 1))
		for _, p := range loud {
			p.write(bytes.Repeat(rawFrame(wire.Header{Op: wire.Write, Payload: 1 << 10, IOVs: rawRanges(remote, 1<<10)}, make([]byte, 1<<10)), 60))
		}
		e.domain.Progress()
		quiet.send(wire.Header{Op: wire.Msg}, nil)
		quiet.awaitArrived()
		for range mostPasses {
			e.domain.Progress()
		}
		if e.Stats().Recvs != 1 {
			t.Errorf("the quiet peer was not served in %d passes", mostPasses)
		}
		if served := e.domain.Stats().RemoteWrites; served == 60*loudPeers {
			t.Errorf("the flood of %d writes was over too soon to show anything", served)
		}
	})
}
