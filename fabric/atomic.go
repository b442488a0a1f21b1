package fabric

import (
	"reflect"

	"github.com/ringfab/ringfab/internal/mem"
	"github.com/ringfab/ringfab/internal/wire"
	"github.com/ringfab/ringfab/internal/xfer"
	"github.com/ringfab/ringfab/rma"
)

// This file is operation.go for atomics.

func fillAtomic(o *xfer.Op, a *rma.Atomic) error {
	o.ID, o.Silent, o.Unordered, o.Fence, o.AtomicOp = a.ID, a.Silent, a.Unordered, a.Fence, uint8(a.Op)
	switch {
	case a.Op < rma.Add || a.Op > rma.Multiply:
		return invalid("atomic operation %d", a.Op)
	case a.Operands != nil || a.Results != nil:
		return fillVector(o, a)
	case a.Remote.Len != 4 && a.Remote.Len != 8:
		return invalid("an atomic on %d bytes, want 4 or 8", a.Remote.Len)
	}
	o.Operand, o.Compare = a.Operand, a.Compare
	o.AddRange(wire.IOV(a.Remote))
	return nil
}

func fillVector(o *xfer.Op, a *rma.Atomic) error {
	element, operands := vectorOf(a.Operands)
	resultElement, results := vectorOf(a.Results)
	switch size := uint64(len(operands)); {
	case element == 0:
		return invalid("Operands is %v, want a slice of int32, uint32, int64, uint64, float32 or float64", reflect.TypeOf(a.Operands))
	case size == 0 || size > rma.MaxVector:
		return invalid("Operands of %d bytes, want %d to %d", size, element.Size(), rma.MaxVector)
	case a.Results != nil && (resultElement != element || len(results) != len(operands)):
		return invalid("Results must have the type and the length of Operands")
	case !element.Takes(o.AtomicOp):
		return invalid("atomic operation %d on a %v", a.Op, reflect.TypeOf(a.Operands))
	case a.Operand|a.Compare != 0:
		return invalid("Operand or Compare is set beside Operands")
	case a.Silent && a.Unordered:
		return invalid("a vector that is both Silent and Unordered: nothing would say when its buffers are back")
	case a.Remote.Len < size:
		return invalid("Operands of %d bytes with a remote range of %d", size, a.Remote.Len)
	}
	if o.Role, o.Element, o.Len = xfer.Vector, element, len(operands); results != nil {
		o.Role = xfer.FetchVector
	}
	o.Bufs.Add(operands)
	o.Bufs.Add(results)
	o.AddRange(wire.IOV{Addr: a.Remote.Addr, Len: uint64(o.Len), Key: a.Remote.Key})
	return nil
}

// vectorOf returns no Element for any other type.
func vectorOf(slice any) (wire.Element, []byte) {
	switch v := slice.(type) {
	case []int32:
		return wire.Int32, mem.Bytes(v)
	case []uint32:
		return wire.Uint32, mem.Bytes(v)
	case []float32:
		return wire.Float32, mem.Bytes(v)
	case []int64:
		return wire.Int64, mem.Bytes(v)
	case []uint64:
		return wire.Uint64, mem.Bytes(v)
	case []float64:
		return wire.Float64, mem.Bytes(v)
	}
	return 0, nil
}
