package xfer

import (
	"slices"

	"github.com/ringfab/ringfab/internal/cq"
	"github.com/ringfab/ringfab/internal/list"
	"github.com/ringfab/ringfab/op"
)

// Pending holds callers' unfinished operations, and finds them for whoever takes them
// back. Each search returns the oldest, or nil. An operation's owner is named by the
// stats that count it.
type Pending struct {
	// Fast receives are added late, and so are in order only among their own kind.
	untagged, tagged list.Table[pendingKey, Op]
}

type pendingKey struct {
	owner  *cq.Stats
	number uint64
}

var (
	byID = newIndex(0, func(o *Op) pendingKey {
		if o.Blocking {
			return pendingKey{}
		}
		return pendingKey{o.Stats, o.ID}
	})
	byOwner = newIndex(1, func(o *Op) pendingKey { return pendingKey{owner: o.Stats} })
	byPeer  = newIndex(2, func(o *Op) pendingKey { return pendingKey{number: uint64(o.Name())} })
)

func newIndex(slot int, key func(*Op) pendingKey) *list.Index[pendingKey, Op] {
	return &list.Index[pendingKey, Op]{Slot: slot, Key: key, Entry: func(o *Op) *list.Entry[pendingKey, Op] { return &o.pending }}
}

func (p *Pending) tableOf(o *Op) *list.Table[pendingKey, Op] {
	if o.Tagged {
		return &p.tagged
	}
	return &p.untagged
}

// Add lists o until it finishes.
func (p *Pending) Add(o *Op) {
	o.list = p
	p.tableOf(o).Push(&o.pending, o)
}

func (p *Pending) remove(o *Op) {
	o.list = nil
	p.tableOf(o).Remove(&o.pending)
}

// Len returns the number of operations.
func (p *Pending) Len() int { return p.untagged.Len() + p.tagged.Len() }

// Oldest finds any operation.
func (p *Pending) Oldest() *Op { return older(p.untagged.Head(), p.tagged.Head()) }

// WithID finds an owner's post by its id.
func (p *Pending) WithID(owner *cq.Stats, id uint64) *Op { return p.find(byID, pendingKey{owner, id}) }

// OwnedBy finds an operation by its owner.
func (p *Pending) OwnedBy(owner *cq.Stats) *Op { return p.find(byOwner, pendingKey{owner: owner}) }

// Naming finds an operation by the peer that its caller has named.
func (p *Pending) Naming(peer op.Peer) *Op { return p.find(byPeer, pendingKey{number: uint64(peer)}) }

// AllNaming finds all of those.
func (p *Pending) AllNaming(peer op.Peer) []*Op {
	key := pendingKey{number: uint64(peer)}
	untagged, tagged := p.untagged.Group(byPeer, key), p.tagged.Group(byPeer, key)
	return slices.AppendSeq(slices.Collect(untagged.All), tagged.All)
}

func (p *Pending) find(by *list.Index[pendingKey, Op], key pendingKey) *Op {
	untagged, tagged := p.untagged.Group(by, key), p.tagged.Group(by, key)
	return older(untagged.Head(), tagged.Head())
}

func older(a, b *Op) *Op {
	if b == nil || isOlder(a, b) {
		return a
	}
	return b
}
