package mr

import (
	cryptorand "crypto/rand"
	"fmt"
	"math/rand/v2"

	"github.com/ringfab/ringfab/internal/mem"
	"github.com/ringfab/ringfab/internal/wire"
	"github.com/ringfab/ringfab/internal/xfer"
	"github.com/ringfab/ringfab/op"
)

const allRights = RemoteRead | RemoteWrite | RemoteAtomic

// grant is what one key allows.
type grant struct {
	bytes  []byte
	base   uint64 // the address of bytes[0], as peers give it
	rights Access
	to     op.Peer
}

type table struct {
	grants    map[uint64]grant
	bytes     int
	primaries map[op.Peer]op.Peer // by alias
	keys      *rand.ChaCha8
}

// NewTable is for package fabric. Programs register memory with its Domain.
func NewTable() xfer.Regions {
	var seed [32]byte
	_, _ = cryptorand.Read(seed[:]) // it never fails
	return &table{grants: map[uint64]grant{}, primaries: map[op.Peer]op.Peer{}, keys: rand.NewChaCha8(seed)}
}

func (t *table) Add(p []byte, rights uint8, to op.Peer, chosen *uint64, virtual bool) (wire.IOV, error) {
	g := grant{bytes: p, rights: Access(rights), to: to}
	if g.rights&^allRights != 0 {
		return wire.IOV{}, fmt.Errorf("%w: access rights %#x", op.ErrInvalid, rights)
	}
	if virtual {
		g.base = uint64(mem.Address(p))
	}
	for {
		key := t.keys.Uint64()
		if chosen != nil {
			key = *chosen
		}
		if _, taken := t.grants[key]; !taken {
			t.grants[key] = g
			t.bytes += len(p)
			return wire.IOV{Addr: g.base, Len: uint64(len(p)), Key: key}, nil
		}
		if chosen != nil {
			return wire.IOV{}, fmt.Errorf("%w: key %#x is in use", op.ErrInvalid, key)
		}
	}
}

func (t *table) Remove(key uint64) {
	t.bytes -= len(t.grants[key].bytes)
	delete(t.grants, key)
}

func (t *table) Alias(alias, of op.Peer) {
	if t.primaries[alias] = of; of == op.AnyPeer {
		delete(t.primaries, alias)
	}
}

func (t *table) Size() (regions, bytes int) { return len(t.grants), t.bytes }

func (t *table) Resolve(iov wire.IOV, rights uint8, from op.Peer) ([]byte, wire.Status) {
	g, found := t.grants[iov.Key]
	offset, size := iov.Addr-g.base, uint64(len(g.bytes)) // an address below base wraps out of bounds
	switch {
	case !found || (g.to != op.AnyPeer && g.to != from && t.primaries[g.to] != from):
		return nil, wire.BadKey
	case g.rights&Access(rights) == 0:
		return nil, wire.Denied
	case offset > size || iov.Len > size-offset:
		return nil, wire.OutOfBounds
	}
	return g.bytes[offset : offset+iov.Len], wire.OK
}
