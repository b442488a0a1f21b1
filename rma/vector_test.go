package rma_test

import (
	"bytes"
	"encoding/binary"
	"math"
	"slices"
	"testing"

	"github.com/ringfab/ringfab/internal/testlink"
	"github.com/ringfab/ringfab/internal/wire"
	"github.com/ringfab/ringfab/internal/xfer"
	"github.com/ringfab/ringfab/mr"
	"github.com/ringfab/ringfab/op"
	"github.com/ringfab/ringfab/rma"
)

func (e initiator) fetchVector(operation rma.AtomicOp, element wire.Element, operands, results []byte, words wire.IOV) *xfer.Op {
	o := e.Op(xfer.FetchVector, 0, operands, results)
	o.AtomicOp, o.Element, o.Len = uint8(operation), element, len(operands)
	o.AddRange(words)
	e.Link.Post(o)
	return o
}

func TestVectorsFetchAndAreRefused(t *testing.T) {
	wholeAndInPieces(t, func(t *testing.T, e initiator) {
		words, results := []int32{-1, 6, 12}, make([]int32, 3)
		iov, operands := e.expose(mr.Bytes(words), anyAccess), mr.Bytes([]int32{5, 3, 10})
		e.fetchVector(rma.And, wire.Int32, operands, mr.Bytes(results), iov)
		e.fetchVector(rma.And, wire.Float32, operands, mr.Bytes(results), iov)
		e.fetchVector(rma.CompareAndSwap, wire.Int32, operands, mr.Bytes(results), iov)
		e.finish(nil, op.ErrUnsupported, op.ErrUnsupported)
		if !slices.Equal(words, []int32{5, 2, 8}) || !slices.Equal(results, []int32{-1, 6, 12}) {
			t.Errorf("the words are %v, and were %v", words, results)
		}
	})
}

// Two ends that both swap would agree even if neither did, so this looks at the bytes between them.
func TestVectorsTravelInTheOrderOfTheHeaders(t *testing.T) {
	terms := usual
	terms.Swap = !wire.BigEndianHost()
	for element, tc := range map[wire.Element]struct{ word, operand, sum, wordOnWire, operandOnWire []byte }{
		wire.Float32: {
			mr.Bytes([]float32{1.5}), mr.Bytes([]float32{2.25}), mr.Bytes([]float32{3.75}),
			binary.BigEndian.AppendUint32(nil, math.Float32bits(1.5)), binary.BigEndian.AppendUint32(nil, math.Float32bits(2.25)),
		},
		wire.Float64: {
			mr.Bytes([]float64{1.5}), mr.Bytes([]float64{2.25}), mr.Bytes([]float64{3.75}),
			binary.BigEndian.AppendUint64(nil, math.Float64bits(1.5)), binary.BigEndian.AppendUint64(nil, math.Float64bits(2.25)),
		},
	} {
		e := connect(t, testlink.NewHost(t, testlink.Roomy), terms)
		old, result := bytes.Clone(tc.word), make([]byte, len(tc.word))
		e.fetchVector(rma.Add, element, tc.operand, result, e.expose(tc.word, anyAccess))
		request := e.Emit(math.MaxInt)
		e.Far.Feed(request)
		response := e.Far.Emit(math.MaxInt)
		e.Feed(response)
		if e.finish(nil); !bytes.HasSuffix(request, tc.operandOnWire) || !bytes.HasSuffix(response, tc.wordOnWire) {
			t.Errorf("the request is %x, and the response %x", request, response)
		}
		wantBytes(t, "the region", tc.word, tc.sum)
		wantBytes(t, "the result", result, old)
	}
}

func TestVectorsThatAreCutOff(t *testing.T) {
	e, words, results := pair(t), make([]uint64, 100), make([]uint64, 100)
	iov, ones := e.expose(mr.Bytes(words), anyAccess), mr.Bytes(slices.Repeat([]uint64{1}, 100))
	e.fetchVector(rma.Add, wire.Uint64, ones, mr.Bytes(results), iov)
	e.finish(nil)
	o := e.fetchVector(rma.Add, wire.Uint64, ones, mr.Bytes(results), iov)
	e.Push()
	e.Far.Carry(100)
	e.Link.Cancel(o, op.ErrCanceled)
	if e.finish(op.ErrOutcomeUnknown); results[99] != 0 {
		t.Error("results have come after the cancel")
	}

	e.fetchVector(rma.Add, wire.Uint64, ones, mr.Bytes(results), iov)
	e.Carry(100)
	if e.Far.Link.Fail(op.ErrReset); words[0] != 2 || e.Far.Pool.Taken != e.Far.Pool.Returned {
		t.Errorf("half a vector has left %d, and %d records out", words[0], e.Far.Pool.Taken-e.Far.Pool.Returned)
	}
}

func TestTheReleaseHasNoVectorsAndNoMultiply(t *testing.T) {
	terms := usual
	terms.Features &^= wire.FeatureVectors
	e, word := connect(t, testlink.NewHost(t, testlink.Roomy), terms), mr.Bytes([]uint64{3})
	iov := e.expose(word, anyAccess)
	e.fetchVector(rma.Add, wire.Uint64, word, word, iov)
	e.atomic(rma.Multiply, iov, 2, 0)
	e.atomic(rma.Add, iov, 2, 0)
	if c := e.finish(op.ErrUnsupported, op.ErrUnsupported, nil); c.Data != 3 {
		t.Errorf("the word was %d", c.Data)
	}
}
