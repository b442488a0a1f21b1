package msg

import (
	"github.com/ringfab/ringfab/internal/xfer"
	"github.com/ringfab/ringfab/op"
)

// chain holds the receives that want exactly one tag from one peer, or from any.
type chain struct {
	tag   uint64
	from  op.Peer
	recvs xfer.Queue
	next  *chain // in its bucket, or among the spare ones
}

// posted indexes the receives of one kind, tagged or untagged, so that the cost
// of a match grows only with the number of earlier receives that have a mask.
// It is a hash table of its own because a chain comes and goes with nearly every
// message, which costs a Go map several times as much.
type posted struct {
	count    int
	buckets  []*chain
	chains   int
	recent   *chain // the last one posted to, and the only one that may be empty
	spare    *chain
	directed int // receives in chains of one peer
	masked   xfer.Queue

	// The last message that matched nothing, until a receive is added.
	passedTag  uint64
	passedFrom op.Peer
}

func accepts(recv *xfer.Op, tag uint64, from op.Peer) bool {
	return (recv.Tag^tag)&^recv.Ignore == 0 && (recv.Peer == op.AnyPeer || recv.Peer == from)
}

// slot returns the link that points, or would point, to a chain.
func (p *posted) slot(tag uint64, from op.Peer) **chain {
	const golden = 0x9e3779b97f4a7c15
	hash := (tag + uint64(from)*golden) * golden
	hash = (hash ^ hash>>32) * golden
	link := &p.buckets[int(hash>>33)&(len(p.buckets)-1)]
	for *link != nil && ((*link).tag != tag || (*link).from != from) {
		link = &(*link).next
	}
	return link
}

func (p *posted) grow() {
	old := p.buckets
	p.buckets = make([]*chain, max(2*len(old), 4))
	for _, l := range old {
		for l != nil {
			next := l.next
			l.next, *p.slot(l.tag, l.from) = nil, l
			l = next
		}
	}
}

// find returns a chain, or nil.
func (p *posted) find(tag uint64, from op.Peer) *chain {
	if l := p.recent; l == nil || (l.tag == tag && l.from == from) {
		return l
	}
	return *p.slot(tag, from)
}

// queueFor counts recv in, and returns where it belongs.
func (p *posted) queueFor(recv *xfer.Op) *xfer.Queue {
	p.count++
	p.passedFrom = op.AnyPeer
	if recv.Ignore != 0 {
		return &p.masked
	}
	if recv.Peer != op.AnyPeer {
		p.directed++
	}
	if l := p.recent; l == nil || l.tag != recv.Tag || l.from != recv.Peer {
		p.switchTo(recv.Tag, recv.Peer)
	}
	return &p.recent.recvs
}

// switchTo finds or makes a chain, which becomes the recent one.
func (p *posted) switchTo(tag uint64, from op.Peer) {
	if l := p.recent; l != nil && l.recvs.Len() == 0 {
		p.dropChain(l.tag, l.from)
	}
	if p.chains == len(p.buckets) {
		p.grow()
	}
	link := p.slot(tag, from)
	if *link == nil {
		l := p.spare
		if l == nil {
			l = new(chain)
		}
		p.spare = l.next
		l.tag, l.from, l.next, *link = tag, from, nil, l
		p.chains++
	}
	p.recent = *link
}

func (p *posted) dropChain(tag uint64, from op.Peer) {
	link := p.slot(tag, from)
	l := *link
	*link, l.next, p.spare = l.next, p.spare, l
	p.chains--
}

// add takes the newest receive.
func (p *posted) add(recv *xfer.Op) { p.queueFor(recv).Push(recv, xfer.Posted) }

// restore puts an older receive back in its place.
func (p *posted) restore(recv *xfer.Op) { p.queueFor(recv).InsertInOrder(recv, xfer.Posted) }

func (p *posted) remove(recv *xfer.Op) {
	q := recv.Queue()
	q.Remove(recv)
	p.count--
	if recv.Ignore != 0 {
		return
	}
	if recv.Peer != op.AnyPeer {
		p.directed--
	}
	if q.Len() == 0 && q != &p.recent.recvs {
		p.dropChain(recv.Tag, recv.Peer)
	}
}

// match returns the earliest receive that accepts a message, or nil. It is quick for a
// run of like messages that match none.
func (p *posted) match(tag uint64, from op.Peer) *xfer.Op {
	if p.passedFrom == from && p.passedTag == tag {
		return nil
	}
	var best *xfer.Op
	if l := p.find(tag, op.AnyPeer); l != nil {
		best = l.recvs.Head()
	}
	if p.directed > 0 {
		if l := p.find(tag, from); l != nil && l.recvs.Len() > 0 && (best == nil || l.recvs.Head().Seq < best.Seq) {
			best = l.recvs.Head()
		}
	}
	for o := p.masked.Head(); o != nil && (best == nil || o.Seq < best.Seq); o = o.Next() {
		if accepts(o, tag, from) {
			return o
		}
	}
	if best == nil {
		p.passedTag, p.passedFrom = tag, from
	}
	return best
}
