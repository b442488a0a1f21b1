package xfer

import (
	"github.com/ringfab/ringfab/internal/mem"
	"github.com/ringfab/ringfab/internal/progress"
	"github.com/ringfab/ringfab/op"
)

// lastWords is how far connections that have hung up may overfill a CQ with
// what they sent before.
const lastWords = 1 << 16

// CQ holds completions until they are read. Each post reserves a slot. Entries
// that peers cause have an equal allowance of their own, so that neither kind
// can shut the other out.
type CQ struct {
	Size    int
	Arrival progress.Signal
	Space   progress.Signal
	Closed  bool

	entries     []op.Completion // zero outside [head:len]
	head        int
	reserved    int
	unsolicited int
	paused      Waitlist
}

// Len returns the number of entries that can be read.
func (c *CQ) Len() int { return len(c.entries) - c.head }

// push returns a new, blank entry.
func (c *CQ) push() *op.Completion {
	c.Arrival.Raise()
	n := len(c.entries)
	if n == cap(c.entries) {
		c.entries, c.head = mem.Compact(c.entries, c.head), 0
		n = len(c.entries)
	}
	entries := c.entries[:n+1]
	c.entries = entries
	return &entries[n]
}

func (c *CQ) release() {
	c.reserved--
	c.Space.Raise()
}

// Admit reports whether there is room for an entry that l's peer causes. If not,
// l resumes once there is.
func (c *CQ) Admit(l *Link) bool {
	if c.unsolicited < c.Size || c.Closed || (l.HungUp && c.unsolicited < c.Size+lastWords) {
		return true
	}
	c.paused.Add(l)
	return false
}

// Report adds an entry that a peer has caused.
func (c *CQ) Report(entry op.Completion) {
	if !c.Closed {
		c.unsolicited++
		*c.push() = entry
	}
}

// isUnsolicited is true for exactly what is given to Report.
func isUnsolicited(c *op.Completion) bool {
	return c.Kind == op.RemoteWrite || c.Kind == op.Refusal || (c.Kind == op.Recv && c.Buf != nil)
}

// Read moves entries to out and returns how many.
func (c *CQ) Read(out []op.Completion) int {
	n := copy(out, c.entries[c.head:])
	if n == 0 {
		return 0
	}
	clear(c.entries[c.head : c.head+n])
	if c.head += n; c.head == len(c.entries) {
		c.entries, c.head = c.entries[:0], 0
	}
	c.reserved -= n
	for i := 0; i < n && c.unsolicited > 0; i++ {
		if isUnsolicited(&out[i]) {
			c.reserved++
			c.unsolicited--
		}
	}
	c.Space.Raise()
	c.paused.Resume()
	return n
}

// Close refuses further posts, and drops further entries that peers cause.
func (c *CQ) Close() {
	c.Closed = true
	c.Arrival.Raise()
	c.Space.Raise()
	c.paused.Resume()
}
