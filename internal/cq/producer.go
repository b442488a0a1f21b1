package cq

import "github.com/ringfab/ringfab/internal/list"

// Producer is a connection as a CQ sees it: something whose peer causes entries, and
// which pauses while there is no room for them. Each entry that is read gives one
// paused producer a turn, which keeps the room for it until its next try.
type Producer struct {
	Stream interface{ Resume() }

	node list.Node[Producer]
	cq   *CQ // that it waits for if it is listed, and otherwise has a turn at
}

// Admit reports whether p may begin a frame that ends in a Report. If not, p is
// resumed once there is room. Tried must follow.
func (c *CQ) Admit(p *Producer, hungUp bool) bool {
	hasTurn := p.cq == c && !p.node.Listed()
	if hasTurn || c.hasRoom() || (hungUp && c.unsolicited.Len() < c.Size+hangUpAllowance) {
		return true
	}
	if p.cq != c {
		p.Leave()
		p.cq = c
		c.paused.Push(&p.node, p)
	}
	return false
}

func (c *CQ) hasRoom() bool { return c.unsolicited.Len()+c.turns < c.Size || c.Closed }

func (c *CQ) resumeNext() {
	if p := c.paused.Head(); p != nil && c.hasRoom() {
		c.paused.Remove(&p.node)
		c.turns++
		p.Stream.Resume()
	}
}

// Tried follows each try at a frame, and says whether that is paused.
func (p *Producer) Tried(paused bool) {
	if p.cq != nil && (!paused || !p.node.Listed()) {
		p.Leave()
	}
}

// Leave gives up p's place or its turn. A turn passes on if the room is still free,
// since a frame that has begun may never end.
func (p *Producer) Leave() {
	c := p.cq
	if p.cq = nil; p.node.Listed() {
		c.paused.Remove(&p.node)
	} else if c != nil {
		c.turns--
		c.resumeNext()
	}
}
