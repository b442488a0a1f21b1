package rma

import (
	"slices"

	"github.com/ringfab/ringfab/internal/disk"
	"github.com/ringfab/ringfab/internal/list"
	"github.com/ringfab/ringfab/internal/mem"
	"github.com/ringfab/ringfab/internal/wire"
	"github.com/ringfab/ringfab/internal/xfer"
)

// memory serves one domain's regions, and revokes them.
//
// Most transfers are over before any region closes, so one that begins only marks its
// channel as changed. Revoke then lists the keys that the changed channels are using,
// and so looks at a stalled transfer once, and afterwards only for its own key.
type memory struct {
	regions xfer.Regions
	disk    disk.Disk
	reads   mem.Spares[fileRead]
	writes  mem.Spares[fileWrite]

	changed list.List[channel]
	users   list.Groups[uint64, channel] // by key; some may have finished since
}

// usage is a channel's place in those lists.
type usage struct {
	changed list.Node[channel]
	uses    []use
}

type use struct {
	key  uint64
	node list.Node[channel]
}

// NewMemory is for package fabric. Programs register memory with its Domain.
func NewMemory(regions xfer.Regions) xfer.Memory { return &memory{regions: regions} }

func (m *memory) Disk() *disk.Disk { return &m.disk }

func (m *memory) Attach(lane *xfer.Lane) xfer.Protocol {
	return &channel{lane: lane, link: lane.Link(), memory: m}
}

// use says that c has begun a transfer that may outlast the pass.
func (m *memory) use(c *channel) {
	if !c.changed.Listed() {
		m.changed.Push(&c.changed, c)
	}
}

func (m *memory) forget(c *channel) {
	if c.changed.Listed() {
		m.changed.Remove(&c.changed)
	}
	for i := range c.uses {
		m.users.Remove(c.uses[i].key, &c.uses[i].node)
	}
	c.uses = c.uses[:0]
}

// list puts c among the users of each key that it is using now.
func (m *memory) list(c *channel) {
	m.forget(c)
	add := func(ranges []wire.IOV) {
		for _, iov := range ranges {
			if !slices.ContainsFunc(c.uses, func(u use) bool { return u.key == iov.Key }) {
				c.uses = append(c.uses, use{key: iov.Key})
			}
		}
	}
	if c.write != nil {
		add(c.write.IOVs)
	}
	for o := c.lane.Responding().Head(); o != nil; o = o.Next() {
		add(o.Ranges())
	}
	for i := range c.uses { // only now, since append moves the nodes
		m.users.Push(c.uses[i].key, &c.uses[i].node, c)
	}
}

func (c *channel) Stop() {
	if c.write = nil; c.vector != nil {
		c.link.Pool.Put(c.vector)
		c.vector = nil
	}
	if c.memory.forget(c); c.files != nil {
		c.files.reader.stop()
		c.files.writer.stop()
		c.files.local.reads.stop()
	}
}

func (m *memory) Revoke(key uint64) {
	for c := range m.changed.All {
		m.list(c)
	}
	for users := m.users.Get(key); users.Len() > 0; users = m.users.Get(key) {
		c := users.Head()
		m.forget(c)
		m.use(c) // for its other keys
		if c.revoke(key) && !c.link.Extended() {
			c.link.Abort(unreportable(wire.BadKey))
		}
	}
}

// revoke reports whether it cut a transfer short.
func (c *channel) revoke(key uint64) (cut bool) {
	hasKey := func(iov wire.IOV) bool { return iov.Key == key }
	if c.write != nil && c.status == wire.OK && slices.ContainsFunc(c.write.IOVs, hasKey) {
		c.lane.Sink.Clear()
		c.status, c.key, cut = wire.BadKey, key, true
	}
	for o := c.lane.Responding().Head(); o != nil; o = o.Next() {
		if slices.ContainsFunc(o.Ranges(), hasKey) {
			c.lane.Spoil(o, wire.BadKey)
			cut = true
		}
	}
	return cut
}
