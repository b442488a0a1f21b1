package rma

import (
	"slices"

	"github.com/ringfab/ringfab/internal/wire"
	"github.com/ringfab/ringfab/internal/xfer"
)

// memory serves one domain's regions, and revokes them.
type memory struct {
	regions xfer.Regions
	// users may be in the middle of a transfer with a region. Idle ones are
	// weeded out by Revoke, which thus never visits a quiet connection twice.
	users []*channel
}

// NewMemory is for package fabric. Programs register memory with its Domain.
func NewMemory(regions xfer.Regions) xfer.Memory { return &memory{regions: regions} }

func (m *memory) Attach(l *xfer.Link) xfer.Protocol { return &channel{link: l, memory: m} }

func (m *memory) use(c *channel) {
	if !c.listed {
		c.listed = true
		m.users = append(m.users, c)
	}
}

func (c *channel) Stop() {
	if c.write = nil; c.listed {
		c.listed = false
		c.memory.users = slices.DeleteFunc(c.memory.users, func(user *channel) bool { return user == c })
	}
}

func (m *memory) Revoke(key uint64) {
	var dropped []*channel
	m.users = slices.DeleteFunc(m.users, func(c *channel) bool {
		if c.revoke(key) && !c.link.Extended() {
			dropped = append(dropped, c)
		}
		c.listed = c.write != nil || c.link.Lent().Len() > 0
		return !c.listed
	})
	for _, c := range dropped {
		c.link.Out.End(unreportable(wire.BadKey))
	}
}

// revoke reports whether it cut a transfer short.
func (c *channel) revoke(key uint64) (cut bool) {
	hasKey := func(iov wire.IOV) bool { return iov.Key == key }
	if c.write != nil && c.status == wire.OK && slices.ContainsFunc(c.write.IOVs, hasKey) {
		c.link.Landing.Clear()
		c.status, c.key, cut = wire.BadKey, key, true
	}
	for o := c.link.Lent().Head(); o != nil; o = o.Next() {
		if o.Frame != wire.ReadResponse || !slices.ContainsFunc(o.Ranges(), hasKey) {
			continue
		}
		c.link.Spoil(o, wire.BadKey)
		cut = true
	}
	return cut
}
