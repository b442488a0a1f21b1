package stream

import (
	"bytes"
	"slices"
	"strings"
	"testing"

	"github.com/ringfab/ringfab/internal/engine"
)

// post queues bytes as an endpoint does.
func (r *rig) post(c *conn, s string) {
	if c.queue(s); r.Posted() {
		r.Release()
	}
}

func (c *conn) wantSent(t *testing.T, sends int, want string) {
	t.Helper()
	if c.net.sends != sends || string(c.net.sent) != want {
		t.Fatalf("%d sends of %q, want %d of %q", c.net.sends, c.net.sent, sends, want)
	}
	c.net.sends, c.net.sent = 0, nil
}

func TestLonePostLeavesAtOnceAndABurstGathers(t *testing.T) {
	r := newRig(t)
	c := r.connect(false)
	burst := func() {
		for _, s := range []string{"a", "b", "c", "d"} {
			r.post(c, s)
		}
	}
	for range 2 {
		r.post(c, "lone")
		c.wantSent(t, 1, "lone")
		r.Pass()
	}

	burst() // whose first post looks like a lone one
	c.wantSent(t, 1, "a")
	r.Pass()
	c.wantSent(t, 1, "bcd")

	before := r.kernel.runs
	if burst(); r.kernel.runs != before || !r.Gathering() {
		t.Fatalf("a second burst made %d engine calls", r.kernel.runs-before)
	}
	r.Pass()
	c.wantSent(t, 1, "abcd")

	r.post(c, "late") // it takes one pass to learn that the bursts are over
	r.Pass()
	c.wantSent(t, 1, "late")
	r.post(c, "lone")
	c.wantSent(t, 1, "lone")
}

func TestStreamsShareOneEngineCall(t *testing.T) {
	r := newRig(t)
	a, b := r.connect(false), r.connect(false)
	for range 100 {
		a.queue("a")
		b.queue("b")
	}
	before := r.kernel.runs
	if r.Pass(); r.kernel.runs != before+1 {
		t.Errorf("%d engine calls, want 1", r.kernel.runs-before)
	}
	a.wantSent(t, 1, strings.Repeat("a", 100))
	b.wantSent(t, 1, strings.Repeat("b", 100))
}

func TestLongBurstLeavesAtTheGatherLimit(t *testing.T) {
	const size = 4 << 10
	r := newRig(t)
	c := r.connect(false)
	r.post(c, "first")
	c.wantSent(t, 1, "first")
	for range gatherLimit / size {
		if c.net.sends > 0 {
			t.Fatalf("sent early, after %d bytes", len(c.net.sent))
		}
		r.post(c, string(pattern(size)))
	}
	if c.net.sends != 1 || len(c.net.sent) != gatherLimit {
		t.Errorf("%d sends of %d bytes, want 1 of %d", c.net.sends, len(c.net.sent), gatherLimit)
	}
}

func TestBlockedBytesOutliveStagingMemory(t *testing.T) {
	r := newRig(t)
	c, other := r.connect(false), r.connect(false)
	c.net.space = 2
	c.queue("abcdef")
	if r.settle(); c.Room() || c.app.sentUpTo != 2 {
		t.Errorf("room: %v, reported sent: %d", c.Room(), c.app.sentUpTo)
	}
	other.queue("XXXXXX")
	r.settle()
	c.net.space = plenty
	r.settle()
	c.wantSent(t, 2, "abcdef")
}

func TestCopyUnsentAndZeroUnsent(t *testing.T) {
	const head, size = len("head"), 2*len(zeros) + 10
	for _, zero := range []bool{false, true} {
		for _, early := range []int{0, 2, head, head + 50, head + 100, head + size - 1, head + size} {
			r := newRig(t)
			c := r.connect(false)
			buf := pattern(size)
			c.queue("head")
			c.AppendRef(buf[:100], false)
			c.AppendRef(buf[100:], false)
			c.AppendRef([]byte("next"), false)
			want := slices.Concat([]byte("head"), buf, []byte("next"))
			c.net.space = early
			r.settle()

			from, to := uint64(head), uint64(head+size)
			unsent := want[max(early, head):to]
			if got := c.Unsent(from, to); got != len(unsent) {
				t.Errorf("after %d bytes: Unsent is %d, want %d", early, got, len(unsent))
			}
			if zero {
				c.ZeroUnsent(from, to)
				clear(unsent)
			} else if !c.CopyUnsent(from, to) {
				t.Fatalf("after %d bytes: CopyUnsent refuses", early)
			}
			copy(buf, bytes.Repeat([]byte{0xff}, size)) // it is the caller's again
			for range 4 {
				c.net.space = size / 3
				r.settle()
			}
			if !bytes.Equal(c.net.sent, want) || c.app.sentUpTo != c.Position() {
				t.Errorf("zero %v, after %d bytes: wrong bytes sent (%d of %d)", zero, early, len(c.net.sent), len(want))
			}
		}
	}
}

func TestLentMemoryIsNeededUntilItIsReleased(t *testing.T) {
	r := newRig(t)
	c := r.connect(false)
	c.queue("head")
	c.AppendRef(pattern(100), true)
	if r.settle(); len(c.net.sent) != 104 || c.app.sentUpTo != 4 || c.CopyUnsent(4, 104) {
		t.Fatalf("memory that the kernel holds is given up: %d sent, %d reported", len(c.net.sent), c.app.sentUpTo)
	}
	if c.Handle(engine.Event{Kind: engine.Released}); c.app.sentUpTo != 104 {
		t.Errorf("%d reported sent after the release, want 104", c.app.sentUpTo)
	}
}

func TestHeaderWaitsInTheKernelOnlyForAPipeBehindIt(t *testing.T) {
	r := newRig(t)
	c := r.connect(false)
	c.net.space = len("header")
	c.queue("header")
	c.AppendPipe(3, 100)
	if r.settle(); string(c.net.sent) != "header" || !c.net.holdsBack {
		t.Errorf("%q left in a packet of its own", c.net.sent)
	}
	c.net.space = plenty
	c.queue("next")
	if r.settle(); string(c.net.sent) != "headernext" || c.net.holdsBack {
		t.Errorf("after %q, the kernel waits for more: %t", c.net.sent, c.net.holdsBack)
	}
}
