package rma_test

import (
	"encoding/binary"
	"reflect"
	"testing"

	"github.com/ringfab/ringfab/internal/cq"
	"github.com/ringfab/ringfab/internal/wire"
	"github.com/ringfab/ringfab/internal/xfer"
	"github.com/ringfab/ringfab/op"
	"github.com/ringfab/ringfab/rma"
)

func TestWriteAndReadBack(t *testing.T) {
	wholeAndInPieces(t, func(t *testing.T, e initiator) {
		var total uint64
		sizes := []int{0, 1, 100, wire.CopyLimit, wire.CopyLimit + 1, large}
		for _, size := range sizes {
			region, payload, back := make([]byte, size+10), pattern(1, size), make([]byte, size)
			iov := part(e.expose(region, anyAccess), 5, size)
			e.post(xfer.Write, payload, iov)
			if c := e.finish(nil); c.Kind != op.Write || c.Len != size || c.Peer != e.Far.Peer {
				t.Errorf("a write of %d bytes gave %+v", size, c)
			}
			wantBytes(t, "the region", region, make([]byte, 5), payload, make([]byte, 5))
			e.post(xfer.Read, back, iov)
			if c := e.finish(nil); c.Kind != op.Read || c.Len != size || c.Peer != e.Far.Peer {
				t.Errorf("a read of %d bytes gave %+v", size, c)
			}
			wantBytes(t, "the read", back, payload)
			total += uint64(size)
		}
		e.Far.Completions(0)
		for kind, direction := range map[op.Kind]int{op.RemoteWrite: cq.Received, cq.RemoteRead: cq.Sent} {
			if got := e.Far.Stats.Counts; got.Of[kind] != uint64(len(sizes)) || got.Bytes[direction] != total {
				t.Errorf("the target counts %+v of kind %d, want %d and %d", got, kind, len(sizes), total)
			}
		}
	})
}

func TestRangesAreUsedInOrder(t *testing.T) {
	wholeAndInPieces(t, func(t *testing.T, e initiator) {
		a, b, payload, back := make([]byte, 30), make([]byte, 70), pattern(1, 100), make([]byte, 100)
		first, second := e.expose(a, anyAccess), e.expose(b, anyAccess)
		e.post(xfer.Write, payload, first, second)
		e.post(xfer.Read, back, second, first)
		e.finish(nil, nil)
		wantBytes(t, "the payload", payload, a, b)
		wantBytes(t, "the read", back, b, a)
	})
}

func TestWriteLeavesSpareRoomAlone(t *testing.T) {
	wholeAndInPieces(t, func(t *testing.T, e initiator) {
		for _, lengths := range [][]int{{100}, {30, 40, 30}, {50, 50}} {
			region, payload := pattern(1, 100), pattern(2, 50)
			iov, offset := e.expose(region, anyAccess), 0
			o := e.prepare(xfer.Write, payload)
			for _, n := range lengths {
				o.AddRange(part(iov, offset, n))
				offset += n
			}
			e.Link.Post(o)
			e.post(xfer.Write, []byte{1}, e.expose([]byte{0}, anyAccess)) // could spill into that room
			e.finish(nil, nil)
			wantBytes(t, "the region", region, payload, pattern(1, 100)[50:])
		}
	})
}

// A stream reads straight into the sink, where spare room would swallow the next frame.
func TestSinkOfAWriteEndsWithItsPayload(t *testing.T) {
	e := pair(t)
	iov := e.expose(make([]byte, 3*large), anyAccess)
	e.begin(xfer.Write, pattern(1, large), part(iov, 0, 2*large), part(iov, 2*large, large))
	sink, room := &e.Far.Link.Lane.Sink, 0
	for _, p := range sink.Bufs() {
		room += len(p)
	}
	if want := large - sink.Arrived; room != want {
		t.Errorf("the sink has room for %d bytes, but %d are to come", room, want)
	}
	e.finish(nil)
}

func TestWriteWithDataIsReportedOnceItsBytesAreInPlace(t *testing.T) {
	wholeAndInPieces(t, func(t *testing.T, e initiator) {
		o := e.prepare(xfer.Write, pattern(1, 1000), e.expose(make([]byte, 2000), anyAccess))
		o.Data, o.HasData = 7, true
		e.Link.Post(o)
		e.Carry(1000)
		e.Far.Completions(0)
		e.finish(nil)
		want := op.Completion{Kind: op.RemoteWrite, Len: 1000, Peer: e.Peer, Data: 7, HasData: true}
		if got := e.Far.Completions(1)[0]; !reflect.DeepEqual(got, want) {
			t.Errorf("got %+v, want %+v", got, want)
		}
	})
}

func (e initiator) atomic(operation rma.AtomicOp, word wire.IOV, operand, compare uint64) {
	o := e.prepare(xfer.Atomic, nil, word)
	o.AtomicOp, o.Operand, o.Compare = uint8(operation), operand, compare
	e.Link.Post(o)
}

// encode returns the low bytes of v, as this host stores them.
func encode(v int64, size int) []byte {
	if size == 4 {
		return binary.NativeEndian.AppendUint32(nil, uint32(v))
	}
	return binary.NativeEndian.AppendUint64(nil, uint64(v))
}

func TestAtomics(t *testing.T) {
	wholeAndInPieces(t, func(t *testing.T, e initiator) {
		for _, c := range []struct {
			operation                   rma.AtomicOp
			old, operand, compare, want int64
		}{
			{rma.Add, -1, 3, 0, 2},
			{rma.And, 12, 10, 0, 8},
			{rma.Or, 12, 10, 0, 14},
			{rma.Xor, 12, 10, 0, 6},
			{rma.Min, -1, 3, 0, 3},
			{rma.Max, 3, -1, 0, -1},
			{rma.SignedMin, 3, -1, 0, -1},
			{rma.SignedMax, -1, 3, 0, 3},
			{rma.Swap, 1, 2, 0, 2},
			{rma.CompareAndSwap, -5, 2, -5, 2},
			{rma.CompareAndSwap, -5, 2, 5, -5},
		} {
			for _, size := range []int{4, 8} {
				region, around := pattern(1, 32), pattern(1, 32)
				copy(region[8:], encode(c.old, size))
				e.atomic(c.operation, part(e.expose(region, anyAccess), 8, size), uint64(c.operand), uint64(c.compare))
				if got := e.finish(nil); got.Kind != op.Atomic || got.Data != uint64(c.old)&(^uint64(0)>>(64-8*size)) {
					t.Errorf("%+v on %d bytes gave %+v", c, size, got)
				}
				if wantBytes(t, "the region", region, around[:8], encode(c.want, size), around[8+size:]); t.Failed() {
					t.Fatalf("after %+v on %d bytes", c, size)
				}
			}
		}
	})
}
