// Package cq is where operations end: completion queues, the quotas that keep room in
// them, counters and statistics. The domain's lock guards all of it.
package cq

import (
	"fmt"

	"github.com/ringfab/ringfab/internal/list"
	"github.com/ringfab/ringfab/internal/mem"
	"github.com/ringfab/ringfab/internal/progress"
	"github.com/ringfab/ringfab/op"
)

// hangUpAllowance is how far connections that have hung up may overfill a CQ with
// what they sent before.
const hangUpAllowance = 1 << 16

// ErrClosed reports the use of a CQ after its Close.
var ErrClosed = fmt.Errorf("CQ %w", op.ErrClosed)

// CQ holds completions until they are read. Each post reserves a slot. Entries
// that peers cause have an equal allowance of their own, so that neither kind
// can shut the other out.
type CQ struct {
	Size    int
	Arrival progress.Signal
	Space   progress.Signal
	Closed  bool

	entries  mem.FIFO[op.Completion]
	read     uint64 // entries, ever
	reserved int    // slots of posts, pending or unread

	// unsolicited numbers the unread entries that peers caused, as read counts them.
	unsolicited mem.FIFO[uint64]
	paused      list.List[Producer]
	turns       int // producers that are resumed, and have yet to try
}

// Len returns the number of entries that can be read.
func (c *CQ) Len() int { return c.entries.Len() }

// Reserved returns how many slots posts have taken.
func (c *CQ) Reserved() int { return c.reserved }

// Used is Reserved with the entries that peers have caused.
func (c *CQ) Used() int { return c.reserved + c.unsolicited.Len() }

// push returns a new, blank entry.
func (c *CQ) push() *op.Completion {
	c.Arrival.Raise()
	return c.entries.Push()
}

// Report adds an entry that a peer has caused.
func (c *CQ) Report(entry op.Completion) {
	if !c.Closed {
		*c.unsolicited.Push() = c.read + uint64(c.Len())
		*c.push() = entry
	}
}

// Read moves entries to out and returns how many.
func (c *CQ) Read(out []op.Completion) int {
	n := c.entries.PopInto(out)
	c.read += uint64(n)
	c.reserved -= n
	for c.unsolicited.Len() > 0 && *c.unsolicited.Head() < c.read {
		c.unsolicited.Pop()
		c.reserved++
		c.resumeNext()
	}
	c.Space.Raise()
	return n
}

// Close refuses further posts, and drops further entries that peers cause.
func (c *CQ) Close() {
	c.Closed = true
	c.Arrival.Raise()
	c.Space.Raise()
	for c.paused.Len() > 0 {
		c.resumeNext()
	}
}
