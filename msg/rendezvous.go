package msg

import (
	"maps"
	"slices"

	"github.com/ringfab/ringfab/internal/wire"
	"github.com/ringfab/ringfab/internal/xfer"
)

// In a rendezvous the sender announces a message, the receiver clears it once it
// has matched, and only then do its bytes travel. Each Announce gets exactly one
// Clear, which frees its index, even if the sender has withdrawn it meanwhile.

// maxAnnounced leaves index 0 unused, as libfabric does.
const maxAnnounced = 255

func (c *channel) findAnnounced(index uint8) *xfer.Op {
	return c.link.Announced.Find(func(o *xfer.Op) bool { return o.Code == index })
}

func (c *channel) announce(h *wire.Header, o *xfer.Op) bool {
	if c.link.Announced.Len() == maxAnnounced || !c.spend(overhead) {
		return false
	}
	for c.nextIndex++; c.nextIndex == 0 || c.findAnnounced(c.nextIndex) != nil; {
		c.nextIndex++
	}
	o.Code = c.nextIndex
	h.Op, h.Code, h.Count, h.Payload = wire.Announce, o.Code, uint64(o.Len), 0
	if !o.Tagged {
		h.Flags |= wire.FlagUntagged
	}
	c.link.Reserve(h, 0)
	c.link.Announced.Push(o)
	return true
}

func (c *channel) cleared(index uint8) error {
	o := c.findAnnounced(index)
	if o == nil {
		return wire.Violation("rendezvous %d cleared but not announced", index)
	}
	c.link.Announced.Remove(o)
	if o.Account == nil { // withdrawn
		c.link.Pool.Put(o)
	} else {
		o.Frame = wire.Body
		c.link.Hasten(o)
	}
	c.link.Wake()
	return nil
}

func (c *channel) announced(m *message) {
	if c.rendezvous == nil {
		c.rendezvous = map[uint8]*message{}
	}
	c.arriving, c.rendezvous[m.index], m.stage = nil, m, announced
	if m.recv != nil {
		c.clear(m)
	}
}

func (c *channel) clear(m *message) {
	m.stage = cleared
	c.link.Reply(&wire.Header{Op: wire.Clear, Code: m.index})
}

func (c *channel) beginBody(h *wire.Header) error {
	m := c.rendezvous[h.Code]
	if m == nil || m.stage != cleared || m.length != h.Payload {
		return wire.Violation("%d bytes for rendezvous %d, which was not cleared for that", h.Payload, h.Code)
	}
	delete(c.rendezvous, h.Code)
	c.arriving = m
	c.aim(m)
	return nil
}

func (c *channel) withdrawn(index uint8) error {
	m := c.rendezvous[index]
	if m == nil {
		return wire.Violation("rendezvous %d withdrawn but not announced", index)
	}
	delete(c.rendezvous, index)
	if m.stage == announced {
		c.clear(m)
	}
	c.queue.drop(m)
	return nil
}

func (c *channel) takeRendezvous() []*message {
	var all []*message
	for _, index := range slices.Sorted(maps.Keys(c.rendezvous)) {
		all = append(all, c.rendezvous[index])
	}
	c.rendezvous = nil
	return all
}
