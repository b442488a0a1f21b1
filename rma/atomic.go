package rma

import (
	"github.com/ringfab/ringfab/internal/cq"
	"github.com/ringfab/ringfab/internal/mem"
	"github.com/ringfab/ringfab/internal/wire"
	"github.com/ringfab/ringfab/internal/xfer"
	"github.com/ringfab/ringfab/mr"
)

// This file has the atomics on one word, and the arithmetic that those on vectors share.

func (c *channel) serveAtomic(h *wire.Header) error {
	if c.link.Features&wire.FeatureAtomics == 0 {
		return wire.Violation("an atomic on a connection without atomics")
	}
	old, status := c.perform(h)
	c.link.Stats.Record(cq.RemoteAtomic, 0, status.Err())
	answer := c.link.Pool.Get(xfer.Answer)
	answer.Old, answer.Status[0] = old, byte(status)
	c.lane.QueueResponse(answer)
	return nil
}

func (c *channel) perform(h *wire.Header) (uint64, wire.Status) {
	word, status := c.memory.regions.Resolve(h.IOVs[0], uint8(mr.RemoteAtomic), c.link.Peer)
	switch operation := AtomicOp(h.Code); {
	case status != wire.OK:
		return 0, status
	case mem.Address(word)%uintptr(len(word)) != 0:
		return 0, wire.Misaligned
	case len(word) == 4:
		return applyToWord(operation, word, uint32(h.Value), uint32(h.Compare))
	default:
		return applyToWord(operation, word, h.Value, h.Compare)
	}
}

func applyToWord[T uint32 | uint64](a AtomicOp, word []byte, operand, compare T) (uint64, wire.Status) {
	if a < Add || a > Multiply {
		return 0, wire.BadAtomic
	}
	value := [...]T{operand}
	ok := mem.Update(word, value[:], func(old, operand T) T {
		if a == CompareAndSwap && old == compare {
			return operand
		}
		return combineIntegers(a, old, operand)
	})
	if !ok {
		return 0, wire.Denied
	}
	return uint64(value[0]), wire.OK
}

// applyToEach leaves the old values in place of the operands.
func (a AtomicOp) applyToEach(element wire.Element, words, operands []byte) wire.Status {
	if !element.Takes(uint8(a)) {
		return wire.BadAtomic
	}
	var ok bool
	switch element {
	case wire.Int32:
		ok = updateIntegers[int32](a, words, operands)
	case wire.Uint32:
		ok = updateIntegers[uint32](a, words, operands)
	case wire.Int64:
		ok = updateIntegers[int64](a, words, operands)
	case wire.Uint64:
		ok = updateIntegers[uint64](a, words, operands)
	case wire.Float32:
		ok = updateFloats[float32](a, words, operands)
	case wire.Float64:
		ok = updateFloats[float64](a, words, operands)
	}
	if !ok {
		return wire.Denied
	}
	return wire.OK
}

func updateIntegers[T mem.Integer](a AtomicOp, words, operands []byte) bool {
	return mem.Update(words, mem.Numbers[T](operands), func(old, operand T) T { return combineIntegers(a, old, operand) })
}

func updateFloats[T float32 | float64](a AtomicOp, words, operands []byte) bool {
	return mem.Update(words, mem.Numbers[T](operands), func(old, operand T) T { return combine(a, old, operand) })
}

// combine returns a word's new value.
func combine[T mem.Number](a AtomicOp, old, operand T) T {
	switch a {
	case Add:
		return old + operand
	case Multiply:
		return old * operand
	case Min:
		return min(old, operand)
	case Max:
		return max(old, operand)
	case Swap:
		return operand
	}
	return old
}

func combineIntegers[T mem.Integer](a AtomicOp, old, operand T) T {
	switch a {
	case And:
		return old & operand
	case Or:
		return old | operand
	case Xor:
		return old ^ operand
	case SignedMin:
		return T(min(mem.Signed(old), mem.Signed(operand)))
	case SignedMax:
		return T(max(mem.Signed(old), mem.Signed(operand)))
	}
	return combine(a, old, operand)
}
