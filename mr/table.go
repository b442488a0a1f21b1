package mr

import (
	cryptorand "crypto/rand"
	"fmt"
	"math/rand/v2"

	"github.com/ringfab/ringfab/internal/disk"
	"github.com/ringfab/ringfab/internal/mem"
	"github.com/ringfab/ringfab/internal/wire"
	"github.com/ringfab/ringfab/internal/xfer"
	"github.com/ringfab/ringfab/op"
)

const allRights = RemoteRead | RemoteWrite | RemoteAtomic

// grant is what one key allows.
type grant struct {
	bytes  []byte
	file   *disk.Extent // in place of those
	base   uint64       // the address of its first byte, as peers give it
	rights Access
	to     op.Peer
}

func (g *grant) size() int {
	if g.file != nil {
		return g.file.Len
	}
	return len(g.bytes)
}

type table struct {
	grants    map[uint64]grant
	bytes     int
	primaries map[op.Peer]op.Peer // by alias
	keys      *rand.ChaCha8

	// recent is a copy of the last grant that was looked up, since accesses come in runs.
	recent    grant
	recentKey uint64
	hasRecent bool
}

// NewTable is for package fabric. Programs register memory with its Domain.
func NewTable() xfer.Regions {
	var seed [32]byte
	_, _ = cryptorand.Read(seed[:]) // it never fails
	return &table{grants: map[uint64]grant{}, primaries: map[op.Peer]op.Peer{}, keys: rand.NewChaCha8(seed)}
}

func (t *table) Add(p []byte, rights uint8, to op.Peer, chosen *uint64, virtual bool) (wire.IOV, error) {
	g := grant{bytes: p, rights: Access(rights), to: to}
	if virtual {
		g.base = uint64(mem.Address(p))
	}
	return t.add(g, chosen)
}

func (t *table) AddFile(e disk.Extent, rights uint8, to op.Peer, chosen *uint64) (wire.IOV, error) {
	return t.add(grant{file: &e, rights: Access(rights), to: to}, chosen)
}

func (t *table) add(g grant, chosen *uint64) (wire.IOV, error) {
	if g.rights&^allRights != 0 {
		return wire.IOV{}, fmt.Errorf("%w: access rights %#x", op.ErrInvalid, uint8(g.rights))
	}
	for {
		key := t.keys.Uint64()
		if chosen != nil {
			key = *chosen
		}
		if _, taken := t.grants[key]; !taken {
			t.grants[key] = g
			t.bytes += len(g.bytes)
			return wire.IOV{Addr: g.base, Len: uint64(g.size()), Key: key}, nil
		}
		if chosen != nil {
			return wire.IOV{}, fmt.Errorf("%w: key %#x is in use", op.ErrInvalid, key)
		}
	}
}

func (t *table) Remove(key uint64) {
	t.bytes -= len(t.grants[key].bytes)
	delete(t.grants, key)
	t.recent, t.hasRecent = grant{}, false
}

// lookUp returns a grant that lasts until the next call. If there is none, it is a blank one.
func (t *table) lookUp(key uint64) (g *grant, found bool) {
	if !t.hasRecent || t.recentKey != key {
		t.recent, t.hasRecent = t.grants[key]
		t.recentKey = key
	}
	return &t.recent, t.hasRecent
}

func (t *table) Alias(alias, of op.Peer) {
	if t.primaries[alias] = of; of == op.AnyPeer {
		delete(t.primaries, alias)
	}
}

func (t *table) Size() (regions, bytes int) { return len(t.grants), t.bytes }

func (t *table) IsFile(key uint64) bool {
	g, _ := t.lookUp(key)
	return g.file != nil
}

func (t *table) check(iov wire.IOV, rights uint8, from op.Peer) (g *grant, offset uint64, _ wire.Status) {
	g, found := t.lookUp(iov.Key)
	offset, size := iov.Addr-g.base, uint64(g.size()) // an address below base wraps out of bounds
	switch {
	case !found || (g.to != op.AnyPeer && g.to != from && t.primaries[g.to] != from):
		return g, 0, wire.BadKey
	case g.rights&Access(rights) == 0:
		return g, 0, wire.Denied
	case offset > size || iov.Len > size-offset:
		return g, 0, wire.OutOfBounds
	}
	return g, offset, wire.OK
}

func (t *table) Find(iov wire.IOV, rights uint8, from op.Peer) (disk.Extent, wire.Status) {
	g, offset, status := t.check(iov, rights, from)
	if g.file == nil {
		return disk.Extent{Len: int(iov.Len)}, status
	}
	return disk.Extent{Handle: g.file.Handle, Offset: g.file.Offset + int64(offset), Len: int(iov.Len)}, status
}

func (t *table) Resolve(iov wire.IOV, rights uint8, from op.Peer) ([]byte, wire.Status) {
	switch g, offset, status := t.check(iov, rights, from); {
	case status != wire.OK || iov.Len == 0:
		return nil, status
	case g.file != nil: // the key was another region's when the access began
		return nil, wire.BadKey
	default:
		return g.bytes[offset : offset+iov.Len], wire.OK
	}
}
