//go:build !race

package fabric_test

import (
	"crypto/tls"
	"runtime"
	"testing"

	"github.com/ringfab/ringfab/cm"
	"github.com/ringfab/ringfab/fabric"
	"github.com/ringfab/ringfab/internal/mem"
	"github.com/ringfab/ringfab/internal/testenv"
	"github.com/ringfab/ringfab/mr"
	"github.com/ringfab/ringfab/msg"
	"github.com/ringfab/ringfab/op"
	"github.com/ringfab/ringfab/rma"
)

func TestNoAllocationPerOperation(t *testing.T) {
	eachEngine(t, func(t *testing.T, config fabric.Config) {
		client, server := newPair(t, config)
		ctx := bounded(t)
		remote := must(server.Register(bytesOf(make([]uint64, 1<<14)), anyAccess)).Remote()
		word := must(remote.Range(0, 8))
		counter, floats := client.domain.NewCounter(), make([]float64, 512)
		var out [8]op.Completion
		drain := func(cq *fabric.CQ, n int) {
			for n > 0 {
				n -= must(cq.Wait(ctx, out[:]))
			}
		}
		for _, size := range []int{64, 20_000} {
			p, q := make([]byte, size), make([]byte, size)
			for name, work := range map[string]func(){
				"posts": func() {
					check(t, server.PostRecv(q, 0))
					check(t, client.PostSend(p, 0))
					check(t, client.PostWrite(p, remote, 0))
					drain(client.cq, 2)
					check(t, client.PostRead(p, remote, 0))
					check(t, client.PostAtomic(rma.Atomic{Op: rma.Add, Remote: word}))
					drain(client.cq, 2)
					drain(server.cq, 1)
				},
				"claims, fences, triggers and vectors": func() {
					counter.Add(1)
					now, _ := counter.Value()
					check(t, client.After(counter, now+1).PostSendMsg(msg.Send{Bufs: [][]byte{p}, Level: op.Matched, Fence: true}))
					counter.Add(1)
					_, claim, err := server.Probe(ctx, msg.Recv{})
					check(t, err)
					must(server.RecvMsg(ctx, msg.Recv{Bufs: [][]byte{q}, Claim: claim}))
					drain(client.cq, 1)
					must(client.Atomic(ctx, rma.Atomic{Op: rma.Add, Remote: remote, Operands: floats[:size/64], Results: floats[:size/64]}))
				},
				"blocking calls": func() {
					check(t, client.SendMsg(ctx, msg.Send{Bufs: [][]byte{p[:1], p[1:]}, Tagged: true, Tag: 1, Level: op.Delivered}))
					must(server.RecvMsg(ctx, msg.Recv{Bufs: [][]byte{q}, Tagged: true, Tag: 1}))
					check(t, client.Send(ctx, p))
					must(server.Recv(ctx, q))
					check(t, client.WriteMsg(ctx, rma.Write{Bufs: [][]byte{p}, Remotes: []mr.Remote{remote}}))
					check(t, client.Read(ctx, p, remote))
				},
			} {
				if allocs := testing.AllocsPerRun(100, work); allocs != 0 {
					t.Errorf("%s of %d bytes allocate %v times", name, size, allocs)
				}
			}
		}
	})
}

func TestWhatAnIdleConnectionAllocates(t *testing.T) {
	testenv.CheckLeaks(t)
	for name, tc := range map[string]struct {
		tls        *tls.Config
		used, most int
	}{
		"plain":          {nil, 9, 4 << 10},
		"TLS":            {authority.Config("node"), 9, 20 << 10},
		"TLS after bulk": {authority.Config("node"), 48 << 10, 48 << 10},
	} {
		each := idleBytes(t, cm.Options{TLS: tc.tls}, make([]byte, tc.used))
		if t.Logf("%s: %d bytes for each end", name, each); each <= 0 || each >= tc.most {
			t.Errorf("want more than none, and under %d", tc.most)
		}
	}
}

// idleBytes measures an end of a connection that has carried a message each way.
func idleBytes(t *testing.T, options cm.Options, message []byte) int {
	// The runtime's threads and the pools grow by an amount that varies, mostly at first.
	warmUp, count := 50, 400
	if options.TLS != nil { // its handshakes take long, and its limits are wide
		warmUp, count = 10, 40
	}
	ctx, client, server := bounded(t), openDomain(t, fabric.Config{}), openDomain(t, fabric.Config{})
	ln := must(server.Listen("127.0.0.1:0", fabric.ListenConfig{Conn: options}))
	liveBytes := func() int {
		runtime.GC() // what earlier tests left in a sync.Pool goes only at the second
		return liveHeap()
	}
	connect := func() {
		var accepted *fabric.Endpoint
		done := background(func() (err error) {
			accepted, err = ln.Accept(ctx, fabric.EndpointConfig{})
			return err
		})
		dialed := must(client.Dial(ctx, ln.Addr().String(), fabric.EndpointConfig{Conn: options}))
		check(t, done())
		check(t, dialed.Send(ctx, message))
		must(accepted.Recv(ctx, message))
		check(t, accepted.Send(ctx, message))
		must(dialed.Recv(ctx, message))
	}
	for range warmUp {
		connect()
	}
	before := liveBytes()
	for range count {
		connect()
	}
	return (liveBytes() - before) / (2 * count)
}

// Moving a stack takes a tenth of a small call's time.
func TestNoAllocationOfAStackForAReply(t *testing.T) {
	client, server := newPair(t, fabric.Config{ManualProgress: true})
	ctx, reply, moved := bounded(t), make([]byte, 64), make(chan bool)
	for range 20 { // the first sends have more to do
		go func() {
			var local [1]byte
			before := mem.Address(local[:])
			err := server.Send(ctx, reply)
			moved <- err != nil || mem.Address(local[:]) != before
		}()
		if !<-moved {
			return
		}
		must(client.Recv(ctx, reply))
		server.domain.Progress()
	}
	t.Error("each new goroutine has outgrown its stack in Send")
}
