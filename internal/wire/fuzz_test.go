package wire_test

import (
	"bytes"
	"errors"
	"math"
	"reflect"
	"testing"

	"github.com/ringfab/ringfab/internal/wire"
	"github.com/ringfab/ringfab/op"
)

// decodeChecked holds a decoder to what all of them promise: an error is a protocol
// error, and a message is whole at its last byte and not before.
func decodeChecked(t *testing.T, b []byte, decode func([]byte) (int, error)) (size int) {
	t.Helper()
	size, err := decode(bytes.Clone(b))
	if err != nil {
		if !errors.Is(err, op.ErrProtocol) {
			t.Fatalf("got error %v, want %q", err, op.ErrProtocol)
		}
		return 0
	}
	if size < 0 || size > len(b) {
		t.Fatalf("took %d of %d bytes", size, len(b))
	}
	for cut := range size {
		part := bytes.Clone(b[:cut])
		if n, err := decode(part); n != 0 || err != nil || !bytes.Equal(part, b[:cut]) {
			t.Fatalf("the first %d of %d bytes gave %d and error %v, or were changed", cut, size, n, err)
		}
	}
	if n, err := decode(bytes.Clone(b[:size])); n != size || err != nil {
		t.Fatalf("without what follows, %d bytes gave %d and error %v", size, n, err)
	}
	return size
}

func FuzzControl(f *testing.F) {
	for _, c := range []wire.Control{
		{Type: wire.Request},
		{Type: wire.Response, Data: make([]byte, wire.MaxStockData)},
		{Type: wire.Response, Data: make([]byte, wire.MaxStockData+1)},
		{Type: wire.Request, Features: wire.FeatureExtended, Window: 1 << 20, Data: make([]byte, wire.MaxData)},
		{Type: wire.Response, Features: math.MaxUint32, Window: math.MaxUint32, Data: []byte("data")},
		{Type: wire.Request, Features: wire.FeatureExtended, Context: 1, Data: []byte("data")},
		{Type: wire.Nack, Features: wire.FeatureExtended, Reason: wire.Expired},
	} {
		f.Add(c.Append(nil))
	}
	f.Add([]byte("GET / HTTP/1.1\r\n\r\n"))
	f.Add(bytes.Repeat([]byte{3}, 64))
	f.Fuzz(func(t *testing.T, b []byte) {
		var c, again wire.Control
		size := decodeChecked(t, b, c.Decode)
		if size == 0 {
			return
		}
		limit := wire.MaxData
		if c.Features == 0 {
			limit = wire.MaxStockData
		}
		if len(c.Data) > limit || size != wire.ControlSize+2*int(min(c.Context, 1))+len(c.Data) {
			t.Fatalf("%d bytes of private data in a message of %d, with a limit of %d", len(c.Data), size, limit)
		}
		n, err := again.Decode(c.Append(nil))
		if again.Swap = c.Swap; n != size || err != nil || !reflect.DeepEqual(c, again) {
			t.Fatalf("%+v came back as %+v, with error %v", c, again, err)
		}
	})
}

func FuzzHeader(f *testing.F) {
	word := []wire.IOV{{Addr: 8, Len: 8, Key: 1}}
	for _, h := range []wire.Header{
		{Op: wire.Msg, Payload: math.MaxInt - wire.MinHeader},
		{Op: wire.Tag, Flags: wire.FlagData | wire.FlagAck, Payload: 5, Data: 1, Tag: 2},
		{Op: wire.ReadRequest, IOVs: []wire.IOV{{Len: 1 << 62}, {Len: 1 << 62}, {Len: 1 << 62}, {Len: 1 << 62}}},
		{Op: wire.ReadResponse, Flags: wire.FlagTrailer, Payload: 9},
		{Op: wire.Write, Flags: wire.FlagData, Payload: 8, IOVs: word},
		{Op: wire.Write, Payload: 8, IOVs: []wire.IOV{{Len: math.MaxUint64}, {Len: 9}}},
		{Op: wire.Announce, Code: 1, Count: 1 << 40},
		{Op: wire.Body, Code: 1, Payload: 1 << 20},
		{Op: wire.Atomic, Code: 1, IOVs: word, Value: 1, Compare: 2},
		{Op: wire.Vector, Code: 1, IOVs: word, Value: uint64(wire.Float64), Payload: 8},
		{Op: wire.Answer, Value: 1},
		{Op: wire.Refuse, Code: uint8(wire.BadKey), Value: 1, Count: 2},
		{Op: wire.Credit, Count: math.MaxUint64},
		{Op: wire.Clear}, {Op: wire.Withdraw}, {Op: wire.Goodbye}, {Op: wire.Farewell}, {Op: wire.Confirm}, {Op: wire.Ack},
	} {
		for _, swap := range []bool{false, true} {
			b := make([]byte, h.Size())
			h.Encode(b, 0, swap)
			f.Add(b, swap)
		}
	}
	f.Fuzz(func(t *testing.T, b []byte, swap bool) {
		var h, again wire.Header
		size := decodeChecked(t, b, func(b []byte) (int, error) { return h.Decode(b, swap) })
		if size == 0 {
			return
		}
		if size < h.Size() || size > wire.MaxHeader || h.Payload < 0 || h.Payload > math.MaxInt-size || len(h.IOVs) > op.MaxSegments {
			t.Fatalf("a header of %d bytes gave %+v", size, h)
		}
		var total uint64
		for _, iov := range h.IOVs {
			if total += iov.Len; iov.Len > math.MaxInt || total > math.MaxInt {
				t.Fatalf("the ranges of %+v overflow", h)
			}
		}
		if h.Op == wire.Write && total < uint64(h.Payload) {
			t.Fatalf("a write of %d bytes has ranges of %d", h.Payload, total)
		}
		encoded := make([]byte, h.Size())
		h.Encode(encoded, 0, !swap)
		if _, err := again.Decode(encoded, !swap); err != nil || !reflect.DeepEqual(h, again) {
			t.Fatalf("%+v came back as %+v, with error %v", h, again, err)
		}
	})
}

func FuzzGreeting(f *testing.F) {
	f.Add(wire.Greeting{Version: wire.RDMAgreed, Undialable: true, Port: 1, PID: 2}.Encode())
	f.Add([]byte("short"))
	f.Fuzz(func(t *testing.T, b []byte) {
		g, err := wire.DecodeGreeting(b)
		if err != nil {
			if !errors.Is(err, op.ErrProtocol) || len(b) == len(g.Encode()) {
				t.Fatalf("%d bytes gave the error %v", len(b), err)
			}
			return
		}
		if again, err := wire.DecodeGreeting(g.Encode()); err != nil || again != g {
			t.Fatalf("%+v came back as %+v, with error %v", g, again, err)
		}
	})
}
