package fabric_test

import (
	"encoding/binary"
	"errors"
	"runtime"
	"sync/atomic"
	"testing"

	"github.com/ringfab/ringfab/fabric"
	"github.com/ringfab/ringfab/internal/testenv"
	"github.com/ringfab/ringfab/mr"
	"github.com/ringfab/ringfab/msg"
	"github.com/ringfab/ringfab/op"
	"github.com/ringfab/ringfab/rma"
)

var bytesOf = mr.Bytes[uint64]

func TestAtomicOperations(t *testing.T) {
	testenv.CheckLeaks(t)
	client, server := newPair(t, fabric.Config{})
	const minusTwo = 1<<64 - 2
	for _, tc := range []struct {
		op                          rma.AtomicOp
		old, operand, compare, want uint64
	}{
		{rma.Add, minusTwo, 5, 0, 3},
		{rma.And, 12, 10, 0, 8},
		{rma.Or, 12, 10, 0, 14},
		{rma.Xor, 12, 10, 0, 6},
		{rma.Min, minusTwo, 5, 0, 5},
		{rma.Max, minusTwo, 5, 0, minusTwo},
		{rma.SignedMin, 5, minusTwo, 0, minusTwo},
		{rma.SignedMax, minusTwo, 5, 0, 5},
		{rma.Swap, 1, 2, 0, 2},
		{rma.Multiply, minusTwo, minusTwo, 0, 4},
		{rma.CompareAndSwap, minusTwo, 2, minusTwo, 2},
		{rma.CompareAndSwap, 1, 2, 3, 1},
	} {
		memory := bytesOf(make([]uint64, 2))
		binary.NativeEndian.PutUint64(memory, tc.old)
		binary.NativeEndian.PutUint32(memory[8:], uint32(tc.old))
		region := must(server.Register(memory, mr.RemoteAtomic))
		a := rma.Atomic{Op: tc.op, Operand: tc.operand, Compare: tc.compare, Remote: must(region.Remote().Range(0, 8))}
		old64 := must(client.Atomic(bounded(t), a))
		a.Remote = must(region.Remote().Range(8, 4))
		check(t, client.PostAtomic(a))
		old32 := expect(t, client.cq, op.Atomic, 0).Data
		check(t, region.Close())
		new64, new32, beyond := binary.NativeEndian.Uint64(memory), binary.NativeEndian.Uint32(memory[8:]), binary.NativeEndian.Uint32(memory[12:])
		if old64 != tc.old || new64 != tc.want || old32 != uint64(uint32(tc.old)) || new32 != uint32(tc.want) || beyond != 0 {
			t.Errorf("%+v: 64 bits went from %d to %d, 32 bits from %d to %d", tc, old64, new64, old32, new32)
		}
	}
	remote := must(server.Register(bytesOf(make([]uint64, 2)), mr.RemoteAtomic)).Remote()
	_, err := client.Atomic(bounded(t), rma.Atomic{Op: rma.Add, Remote: must(remote.Range(4, 8))})
	wantErr(t, err, op.ErrMisaligned)
}

func TestAtomicsAgainstOtherDomainsAndTheTarget(t *testing.T) {
	testenv.CheckLeaks(t)
	const each = 300
	ctx, word := bounded(t), make([]uint64, 1)
	var adders []func() error
	for range 2 {
		client, server := newPair(t, fabric.Config{})
		remote := must(server.Register(bytesOf(word), mr.RemoteAtomic)).Remote()
		adders = append(adders, background(func() (err error) {
			for i := 0; i < each && err == nil; i++ {
				_, err = client.Atomic(ctx, rma.Atomic{Op: rma.Add, Operand: 1, Remote: remote})
			}
			return err
		}))
	}
	var local uint64
	var stop atomic.Bool
	hammer := background(func() error {
		for ; !stop.Load(); local++ {
			atomic.AddUint64(&word[0], 1)
			runtime.Gosched()
		}
		return nil
	})
	first, second := adders[0](), adders[1]()
	stop.Store(true)
	check(t, errors.Join(first, second, hammer()))
	if got := atomic.LoadUint64(&word[0]); got != local+2*each {
		t.Errorf("the word is %d after %d additions", got, local+2*each)
	}
}

func TestCountersAndStats(t *testing.T) {
	eachEngine(t, func(t *testing.T, config fabric.Config) {
		client, server := newEnd(t, config), newEnd(t, config)
		local, remote := client.domain.NewCounter(), server.domain.NewCounter()
		client.config.Counters = fabric.Counters{Send: local, Write: local, Read: local}
		server.config.Counters = fabric.Counters{RemoteWrite: remote, RemoteRead: remote}
		connectEnds(t, client, server)
		ctx, region := bounded(t), must(server.Register(make([]byte, 100), anyAccess)).Remote()
		check(t, client.PostSendMsg(msg.Send{Bufs: [][]byte{make([]byte, 3)}, Silent: true}))
		check(t, client.PostWrite(make([]byte, 10), region, 0))
		check(t, client.PostWrite(make([]byte, 10), mr.Remote{Len: 10}, 0))
		check(t, client.PostRead(make([]byte, 100), region, 0))
		check(t, local.Wait(ctx, 4))
		check(t, remote.Wait(ctx, 3))
		check(t, client.Flush(ctx))
		if good, bad := local.Value(); good != 3 || bad != 1 {
			t.Errorf("the initiator counts %d and %d failed", good, bad)
		}
		if good, bad := remote.Value(); good != 2 || bad != 1 {
			t.Errorf("the target counts %d and %d failed", good, bad)
		}
		want := fabric.Stats{Sends: 1, Writes: 1, Reads: 1, Errors: 1, BytesSent: 13, BytesReceived: 100, Connections: 1}
		want.ErrorsBy.Access, want.Dialed, want.CQSlots = 1, 1, 4096
		want.CQUsed, want.FullestCQ = 3, 3.0/4096 // completions that are unread
		if got := client.Stats(); got != want {
			t.Errorf("the initiator's figures are %+v", got)
		}
		got := server.domain.Stats()
		want = fabric.Stats{
			RemoteWrites: 1, RemoteReads: 1, Errors: 1, BytesSent: 100, BytesReceived: 10,
			HeldMessages: 1, HeldBytes: 131, Connections: 1, Syscalls: got.Syscalls,
			ErrorsBy: fabric.Causes{Access: 1}, Accepted: 1, Regions: 1, RegionBytes: 100, CQSlots: want.CQSlots,
		}
		if got != want || got.Syscalls == 0 {
			t.Errorf("the target's figures are %+v", got)
		}
		waited := background(func() error { return local.Wait(ctx, 5) })
		check(t, client.domain.Close())
		wantErr(t, waited(), op.ErrClosed)
	})
}
