package rma

import (
	"github.com/ringfab/ringfab/internal/cq"
	"github.com/ringfab/ringfab/internal/mem"
	"github.com/ringfab/ringfab/internal/wire"
	"github.com/ringfab/ringfab/internal/xfer"
	"github.com/ringfab/ringfab/mr"
)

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
	operation := AtomicOp(h.Code)
	switch {
	case status != wire.OK:
		return 0, status
	case operation < Add || operation > CompareAndSwap:
		return 0, wire.BadAtomic
	case mem.Address(word)%uintptr(len(word)) != 0:
		return 0, wire.Misaligned
	}
	// With a 4-byte word moved to the top, carries and signs work as for 8 bytes.
	shift := 64 - 8*len(word)
	old, ok := mem.Update(word, func(old uint64) uint64 {
		return operation.apply(old<<shift, h.Value<<shift, h.Compare<<shift) >> shift
	})
	if !ok {
		return 0, wire.Denied
	}
	return old, wire.OK
}

func (a AtomicOp) apply(old, operand, compare uint64) uint64 {
	switch a {
	case Add:
		return old + operand
	case And:
		return old & operand
	case Or:
		return old | operand
	case Xor:
		return old ^ operand
	case Min:
		return min(old, operand)
	case Max:
		return max(old, operand)
	case SignedMin:
		return uint64(min(int64(old), int64(operand)))
	case SignedMax:
		return uint64(max(int64(old), int64(operand)))
	case Swap:
		return operand
	case CompareAndSwap:
		if old == compare {
			return operand
		}
	}
	return old
}
