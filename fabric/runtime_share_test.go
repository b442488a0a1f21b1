package fabric_test

import (
	"bytes"
	"context"
	"runtime"
	"sync/atomic"
	"testing"

	"github.com/ringfab/ringfab/fabric"
	"github.com/ringfab/ringfab/internal/engine"
	"github.com/ringfab/ringfab/internal/testenv"
	"github.com/ringfab/ringfab/internal/wire"
	"github.com/ringfab/ringfab/msg"
	"github.com/ringfab/ringfab/op"
)

// meteredEngine counts the bytes that it is asked to move, and its passes.
type meteredEngine struct {
	engine.Engine
	offered, passes atomic.Int64
}

func (m *meteredEngine) Poll(idle bool) []engine.Event {
	m.passes.Add(1)
	return m.Engine.Poll(idle)
}

func (m *meteredEngine) Run(transfers []engine.Transfer) []engine.Event {
	for i := range transfers {
		m.offered.Add(int64(simTotal(transfers[i].Bufs)))
	}
	return m.Engine.Run(transfers)
}

func newMeteredEnd(t *testing.T, config fabric.Config) (*end, *meteredEngine) {
	testenv.CheckLeaks(t)
	meter := &meteredEngine{Engine: must(engine.NewURing(engine.Options{}))}
	e := &end{domain: fabric.OpenOn(config, meter)}
	t.Cleanup(func() { check(t, e.domain.Close()) })
	e.cq = must(e.domain.NewCQ(fabric.CQConfig{}))
	e.config.CQ = e.cq
	return e, meter
}

func TestPassIsBoundedInBytes(t *testing.T) {
	const peers, mostBytes = 150, 24 << 20 // two rounds, each of 4 MiB both ways and staging memory
	e, meter := newMeteredEnd(t, fabric.Config{ManualProgress: true})
	remote := must(e.domain.Register(make([]byte, stallSize), anyAccess)).Remote()
	var raw []*rawPeer
	for range peers {
		raw = append(raw, connectRaw(t, e, rawExtended))
	}
	for _, p := range raw {
		p.send(wire.Header{Op: wire.ReadRequest, IOVs: rawRanges(remote, stallSize)}, nil)
		p.send(wire.Header{Op: wire.Write, Payload: stallSize, IOVs: rawRanges(remote, stallSize)}, make([]byte, 32<<10))
	}
	for range 50 {
		meter.offered.Store(0)
		if e.domain.Progress(); meter.offered.Load() > mostBytes {
			t.Fatalf("a pass could have moved %d bytes", meter.offered.Load())
		}
	}
	for _, p := range raw { // and nobody is passed over for good
		p.expect(wire.ReadResponse)
	}
}

// The runtime's own preemption would take 10 ms, in which thousands of passes go by.
func TestPollLoopSharesOneP(t *testing.T) {
	if !inOwnProcess(t, "GOMAXPROCS=1", "GODEBUG=asyncpreemptoff=1") {
		return
	}
	const rounds, mostPolls = 50, 50 * 1000
	e, meter := newMeteredEnd(t, fabric.Config{})
	other := newEnd(t, fabric.Config{Spin: -1})
	connectEnds(t, e, other)
	// It sleeps in the netpoller, which no runtime.Gosched of the poller's would look at.
	echoed := background(func() (err error) {
		for i := 0; i < rounds && err == nil; i++ {
			if _, err = other.Recv(bounded(t), nil); err == nil {
				err = other.Send(bounded(t), nil)
			}
		}
		return err
	})
	var out [1]op.Completion
	for range rounds {
		check(t, e.PostRecv(nil, 0))
		sent := background(func() error { return e.PostSendMsg(msg.Send{Silent: true}) })
		for must(e.cq.Poll(out[:])) == 0 {
		}
		check(t, sent())
	}
	if check(t, echoed()); meter.passes.Load() > mostPolls {
		t.Errorf("%d round trips took %d passes", rounds, meter.passes.Load())
	}
}

func TestBlockingReceivesShareAPass(t *testing.T) {
	const messages = 200
	e, meter := newMeteredEnd(t, fabric.Config{ManualProgress: true, Spin: -1})
	p := connectRaw(t, e, rawExtended)
	for i := range messages {
		p.send(wire.Header{Op: wire.Msg, Payload: 8}, numbered(i, 8))
	}
	p.awaitArrived()
	before := meter.passes.Load()
	if receiveNumbered(t, e.Endpoint, messages, 8); meter.passes.Load()-before > 1 {
		t.Errorf("messages that had all arrived took %d passes", meter.passes.Load()-before)
	}
}

// A held message stays in staging memory until that is needed again, or goes away.
func TestHeldMessagesOutliveStagingMemory(t *testing.T) {
	eachEngine(t, func(t *testing.T, config fabric.Config) {
		config.ManualProgress = true
		e := newEnd(t, config)
		p := connectRaw(t, e, rawExtended)
		for i := range 3 {
			frames := rawFrame(wire.Header{Op: wire.Msg, Payload: 8}, numbered(i, 8))
			if i == 2 { // this ends the connection in the same pass
				frames = append(frames, bytes.Repeat([]byte{0xff}, wire.MaxHeader)...)
			}
			p.write(frames)
			eventually(t, "the message is held", func() bool {
				e.domain.Progress()
				return e.Stats().HeldMessages == i+1
			})
		}
		wantErr(t, context.Cause(e.Context()), op.ErrProtocol)
		check(t, e.domain.Close())
		runtime.GC()
		receiveNumbered(t, e.Endpoint, 3, 8)
	})
}
