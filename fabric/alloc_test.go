//go:build !race

package fabric_test

import (
	"runtime"
	"testing"

	"github.com/ringfab/ringfab/fabric"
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

func TestAnIdleConnectionAllocatesUnderFourKiB(t *testing.T) {
	testenv.CheckLeaks(t)
	// The runtime's threads and the pools grow by an amount that varies, mostly at first.
	const warmUp, count = 50, 400
	ctx, client, server := bounded(t), openDomain(t, fabric.Config{}), openDomain(t, fabric.Config{})
	ln := must(server.Listen("127.0.0.1:0", fabric.ListenConfig{}))
	liveBytes := func() int {
		var stats runtime.MemStats
		runtime.GC()
		runtime.GC() // what earlier tests left in a sync.Pool goes only now
		runtime.ReadMemStats(&stats)
		return int(stats.HeapAlloc)
	}
	connect := func() {
		var accepted *fabric.Endpoint
		done := background(func() (err error) {
			accepted, err = ln.Accept(ctx, fabric.EndpointConfig{})
			return err
		})
		dialed := must(client.Dial(ctx, ln.Addr().String(), fabric.EndpointConfig{}))
		check(t, done())
		check(t, dialed.Send(ctx, []byte("used once")))
		must(accepted.Recv(ctx, make([]byte, 9)))
	}
	for range warmUp {
		connect()
	}
	before := liveBytes()
	for range count {
		connect()
	}
	each := (liveBytes() - before) / (2 * count)
	if t.Logf("%d bytes for each end", each); each <= 0 || each >= 4096 {
		t.Error("want more than none, and under 4 KiB")
	}
}
