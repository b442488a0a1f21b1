package fabric_test

import (
	"runtime"
	"testing"
	"time"
	"weak"

	"github.com/ringfab/ringfab/fabric"
	"github.com/ringfab/ringfab/internal/wire"
	"github.com/ringfab/ringfab/op"
)

func TestSmallMessagesGatherAndNeedNoRecord(t *testing.T) {
	eachEngine(t, func(t *testing.T, config fabric.Config) {
		const count = 500
		config.ManualProgress = true
		client, server := newPair(t, config)
		buf, calls := make([]byte, 64), client.domain.Stats().Syscalls
		for id := range uint64(count) {
			check(t, server.PostRecv(buf, id))
			check(t, client.PostSend(buf, id))
		}
		if calls = client.domain.Stats().Syscalls - calls; calls > count/10 {
			t.Errorf("%d posts made %d system calls", count, calls)
		}
		check(t, client.Send(bounded(t), buf))
		if taken, _ := client.domain.Records(); taken > 0 {
			t.Errorf("the sends took %d records", taken)
		}
		for id := range uint64(count) {
			expect(t, server.cq, op.Recv, id)
		}
		if taken, _ := server.domain.Records(); taken > count/10 { // one is taken where a read ends within a message
			t.Errorf("the receives took %d records", taken)
		}
	})
}

func TestRoomInAFullQueueResumesOneSender(t *testing.T) {
	eachEngine(t, func(t *testing.T, config fabric.Config) {
		const senders, each, size = 50, 8, 1<<10 - 128
		e := newEnd(t, config)
		q := must(e.domain.NewRecvQueue(fabric.RecvQueueConfig{MaxHeld: 64 << 10}))
		e.config.RecvQueue = q
		for range senders {
			p := connectRaw(t, e, rawExtended)
			for range each {
				p.send(wire.Header{Op: wire.Msg, Payload: size}, make([]byte, size))
			}
		}
		for range senders * each {
			must(q.Recv(bounded(t), make([]byte, size)))
			e.domain.Progress()
		}
		if stalls := e.domain.Stats().RecvStalls; stalls > 3*senders*each {
			t.Errorf("%d stalls for %d messages", stalls, senders*each)
		}
	})
}

func TestPausedConnectionsReadOnlySoFarAhead(t *testing.T) {
	eachEngine(t, func(t *testing.T, config fabric.Config) {
		const peers, size, limit = 300, 60 << 10, 9 << 20
		config.ManualProgress = true
		e := newEnd(t, config)
		e.config.Backlog = 16 << 10
		for range peers {
			p := connectRaw(t, e, rawStock)
			p.send(wire.Header{Op: wire.Msg, Payload: size}, make([]byte, size))
			eventually(t, "it is paused", func() bool { e.domain.Progress(); return e.Stats().RecvStalls > 0 })
		}
		if ahead := e.domain.Stats().ReadAheadBytes; ahead == 0 || ahead > limit+peers*4<<10 {
			t.Errorf("%d bytes are read ahead", ahead)
		}
		must(e.Recv(bounded(t), make([]byte, size)))
	})
}

func TestClosedEndpointIsGarbage(t *testing.T) {
	eachEngine(t, func(t *testing.T, config fabric.Config) {
		d := openDomain(t, config)
		shared := fabric.EndpointConfig{EQ: must(d.NewEQ())}
		shared.RecvQueue, shared.Conn.PeerTimeout = must(d.NewRecvQueue(fabric.RecvQueueConfig{})), time.Hour
		closed := func() [2]weak.Pointer[fabric.Endpoint] {
			client, server := loopedPair(t, d, shared)
			check(t, client.Send(bounded(t), []byte("stays held")))
			check(t, client.Flush(bounded(t)))
			client.Close()
			server.Close()
			return [...]weak.Pointer[fabric.Endpoint]{weak.Make(client), weak.Make(server)}
		}()
		runtime.GC()
		if closed[0].Value() != nil || closed[1].Value() != nil {
			t.Error("something keeps a closed endpoint alive")
		}
		must(shared.RecvQueue.Recv(bounded(t), make([]byte, 16)))
	})
}
