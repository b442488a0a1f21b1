package xfer

import (
	"github.com/ringfab/ringfab/internal/progress"
	"github.com/ringfab/ringfab/op"
)

// lastWords is how far connections that have hung up may overfill a CQ with
// what they sent before.
const lastWords = 1 << 16

// CQ holds finished operations until they are read. Each post reserves a slot.
// Entries that peers cause have an equal allowance of their own, so that neither
// kind can shut the other out.
type CQ struct {
	Arrival progress.Signal
	Space   progress.Signal
	Closed  bool

	pool        *Pool
	done        Queue
	size        int
	reserved    int
	unsolicited int
	paused      Waitlist
}

// NewCQ returns a CQ with size slots.
func NewCQ(pool *Pool, size int) *CQ { return &CQ{pool: pool, size: size} }

// Len returns the number of entries that can be read.
func (c *CQ) Len() int { return c.done.Len() }

func (c *CQ) push(o *Op) {
	c.done.Push(o)
	c.Arrival.Raise()
}

func (c *CQ) release() {
	c.reserved--
	c.Space.Raise()
}

func (c *CQ) drop(o *Op) {
	if o.unsolicited {
		c.unsolicited--
	} else {
		c.reserved--
	}
	c.pool.Put(o)
}

// Admit reports whether there is room for an entry that l's peer causes. If not,
// l resumes once there is.
func (c *CQ) Admit(l *Link) bool {
	if c.unsolicited < c.size || c.Closed || (l.HungUp && c.unsolicited < c.size+lastWords) {
		return true
	}
	c.paused.Add(l)
	return false
}

// Report adds an entry that has no reserved slot.
func (c *CQ) Report(o *Op) {
	o.unsolicited = true
	c.unsolicited++
	if c.Closed {
		c.drop(o)
	} else {
		c.push(o)
	}
}

// Read moves entries to out and returns how many.
func (c *CQ) Read(out []op.Completion) int {
	n := min(len(out), c.done.Len())
	for i := range n {
		o := c.done.Pop()
		out[i] = o.Completion
		c.drop(o)
	}
	if n > 0 {
		c.Space.Raise()
		c.paused.Resume()
	}
	return n
}

// Close refuses further posts, and further entries that peers cause.
func (c *CQ) Close() {
	c.Closed = true
	c.Arrival.Raise()
	c.Space.Raise()
	c.paused.Resume()
}

// Waitlist holds links that have stopped reading until something has room.
type Waitlist struct{ links []*Link }

// Add notes a link, unless it is noted already.
func (w *Waitlist) Add(l *Link) {
	if l.waitlist != w {
		l.leaveWaitlist()
		l.waitlist, l.waitlistIndex = w, len(w.links)
		w.links = append(w.links, l)
	}
}

// Resume lets every link try again.
func (w *Waitlist) Resume() {
	for len(w.links) > 0 {
		l := w.links[0]
		l.leaveWaitlist()
		l.Out.Resume()
	}
}

func (l *Link) leaveWaitlist() {
	w := l.waitlist
	if w == nil {
		return
	}
	last := len(w.links) - 1
	moved := w.links[last]
	w.links[l.waitlistIndex], moved.waitlistIndex = moved, l.waitlistIndex
	w.links[last], w.links, l.waitlist = nil, w.links[:last], nil
}
