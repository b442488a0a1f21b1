package fabric_test

import (
	"errors"
	"math"
	"slices"
	"sync/atomic"
	"testing"

	"github.com/ringfab/ringfab/fabric"
	"github.com/ringfab/ringfab/internal/testenv"
	"github.com/ringfab/ringfab/mr"
	"github.com/ringfab/ringfab/op"
	"github.com/ringfab/ringfab/rma"
)

// anyRemote has room for any vector, and no region.
var anyRemote = mr.Remote{Len: 1 << 20}

func tryVectors[T int32 | uint32 | int64 | uint64 | float32 | float64](t *testing.T, client, server *end, odd T) {
	t.Helper()
	before, operands := []T{6, odd, 3, 100}, []T{2, 5, odd}
	for operation, want := range map[rma.AtomicOp][]T{
		rma.Add:      {8, odd + 5, 3 + odd, 100},
		rma.Multiply: {12, odd * 5, 3 * odd, 100},
		rma.Min:      {2, min(odd, 5), min(3, odd), 100},
		rma.Max:      {6, max(odd, 5), max(3, odd), 100},
		rma.Swap:     {2, 5, odd, 100},
	} {
		for _, results := range [][]T{nil, make([]T, 3)} {
			memory := slices.Clone(before)
			region := must(server.Register(mr.Bytes(memory), mr.RemoteAtomic))
			a := rma.Atomic{Op: operation, Remote: region.Remote(), Operands: operands, ID: 1}
			if results != nil {
				a.Results = results
			}
			check(t, client.PostAtomic(a))
			c := expect(t, client.cq, op.Atomic, 1)
			if check(t, region.Close()); !slices.Equal(memory, want) || !slices.Equal(results, before[:len(results)]) || c.Len != len(mr.Bytes(operands)) {
				t.Errorf("operation %d on %T gave %v and fetched %v in %d bytes, want %v", operation, odd, memory, results, c.Len, want)
			}
		}
	}
}

func TestVectorsOfEveryType(t *testing.T) {
	testenv.CheckLeaks(t)
	client, server := newPair(t, fabric.Config{})
	tryVectors(t, client, server, int32(-7))
	tryVectors(t, client, server, uint32(math.MaxUint32-6))
	tryVectors(t, client, server, int64(-7))
	tryVectors(t, client, server, uint64(math.MaxUint64-6))
	tryVectors(t, client, server, float32(-0.25))
	tryVectors(t, client, server, -1e100)
}

func TestVectorsAreAtomicForEachElement(t *testing.T) {
	testenv.CheckLeaks(t)
	const each, length = 60, rma.MaxVector / 8
	ctx, words := bounded(t), make([]uint64, length)
	var adders []func() error
	for range 2 { // each on a domain of its own
		client, server := newPair(t, fabric.Config{})
		a := rma.Atomic{Op: rma.Add, Operands: slices.Repeat([]float64{0.5}, length), Remote: must(server.Register(mr.Bytes(words), mr.RemoteAtomic)).Remote()}
		adders = append(adders, background(func() (err error) {
			for i := 0; i < each && err == nil; i++ {
				_, err = client.Atomic(ctx, a)
			}
			return err
		}))
	}
	check(t, errors.Join(adders[0](), adders[1]()))
	for i := range words {
		if sum := math.Float64frombits(atomic.LoadUint64(&words[i])); sum != each {
			t.Fatalf("element %d is %v, want %v", i, sum, each)
		}
	}
}

func TestBadVectors(t *testing.T) {
	testenv.CheckLeaks(t)
	client, server := newPair(t, fabric.Config{})
	one := []float64{1}
	for name, a := range map[string]rma.Atomic{
		"another type":         {Op: rma.Add, Operands: []int{1}},
		"no slice":             {Op: rma.Add, Operands: 1.0},
		"no elements":          {Op: rma.Add, Operands: one[:0]},
		"too many":             {Op: rma.Add, Operands: make([]float32, rma.MaxVector/4+1)},
		"only results":         {Op: rma.Add, Results: one},
		"other results":        {Op: rma.Add, Operands: one, Results: []int64{0}},
		"longer results":       {Op: rma.Add, Operands: one, Results: make([]float64, 2)},
		"bits of floats":       {Op: rma.Xor, Operands: one},
		"a compare":            {Op: rma.CompareAndSwap, Operands: []int64{1}},
		"an operand too":       {Op: rma.Add, Operands: one, Operand: 1},
		"silent and unordered": {Op: rma.Add, Operands: one, Silent: true, Unordered: true},
	} {
		if a.Remote = anyRemote; !errors.Is(client.PostAtomic(a), op.ErrInvalid) {
			t.Errorf("%s is not refused as invalid", name)
		}
	}
	remote := must(server.Register(mr.Bytes(make([]float64, 2)), mr.RemoteAtomic)).Remote()
	for want, to := range map[error]mr.Remote{
		op.ErrInvalid: slice(remote, 0, 4), op.ErrMisaligned: slice(remote, 4, 8), op.ErrBadKey: anyRemote,
		op.ErrDenied: must(server.Register(mr.Bytes(make([]float64, 1)), mr.RemoteWrite)).Remote(),
	} {
		_, err := client.Atomic(bounded(t), rma.Atomic{Op: rma.Add, Operands: one, Results: one, Remote: to})
		wantErr(t, err, want)
	}
}
