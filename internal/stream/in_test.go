package stream

import (
	"slices"
	"testing"

	"github.com/ringfab/ringfab/internal/wire"
)

func TestFramesSplitAtAnyByteArriveTheSame(t *testing.T) {
	for _, mode := range []struct{ swap, fast bool }{{false, false}, {false, true}, {true, false}, {true, true}} {
		encoded, want := messages(mode.swap, 5, 0, 0, 70, 1)
		r := newRig(t)
		c := r.connect(mode.swap)
		c.app.fast = mode.fast
		for n := 1; n <= len(encoded); n++ {
			for _, pieces := range [][][]byte{{encoded[:n], encoded[n:]}, slices.Collect(slices.Chunk(encoded, n))} {
				c.app.got = nil
				for _, p := range pieces {
					r.deliver(c, p)
				}
				if !c.received(want) || r.ReadAhead() != 0 {
					t.Fatalf("%+v, %d pieces cut at %d: got %q, with %d bytes kept", mode, len(pieces), n, c.app.got, r.ReadAhead())
				}
			}
		}
	}
}

// These are read straight to their place, beside staged bytes of the next frame.
func TestLargeFramesArriveTheSameInAnyPieces(t *testing.T) {
	encoded, want := messages(false, directFrom, 3, maxRead+1, maxRead, 9, roundBytes, 0)
	for _, size := range []int{lookAhead - 1, directFrom + 30, maxRead + 7, len(encoded)} {
		r := newRig(t)
		c := r.connect(false)
		for p := range slices.Chunk(encoded, size) {
			r.deliver(c, p)
		}
		if !c.received(want) {
			t.Errorf("in pieces of %d bytes, the %d frames that came differ from those sent", size, len(c.app.got))
		}
	}
}

func TestPausedFrameWaitsForResume(t *testing.T) {
	encoded, want := messages(false, 10, 20, 30)
	r := newRig(t)
	c, other := r.connect(false), r.connect(false)
	c.app.verdict = wire.Pause
	r.deliver(c, encoded[:40]) // into the second header
	r.deliver(c, encoded[40:])
	c.app.verdict = wire.Proceed
	r.deliver(other, encoded) // reuses the staging memory
	if !other.received(want) {
		t.Error("a pause holds up another stream")
	}
	if c.app.offers != 1 || len(c.net.incoming) != len(encoded)-40 {
		t.Fatalf("while paused: %d offers, %d bytes unread", c.app.offers, len(c.net.incoming))
	}
	c.Resume()
	c.Resume()
	if r.settle(); !c.received(want) || c.app.offers != len(want)+1 || r.ReadAhead() != 0 {
		t.Errorf("got %q in %d offers, with %d bytes kept", c.app.got, c.app.offers, r.ReadAhead())
	}
}

func TestYieldedFrameIsOfferedOnceInEachPass(t *testing.T) {
	encoded, want := messages(false, 10, 20)
	r := newRig(t)
	c := r.connect(false)
	c.app.verdict, c.net.incoming = wire.Yield, encoded
	for pass := 1; pass <= 4; pass++ {
		if r.Pass(); c.app.offers != pass || !r.Pending() {
			t.Fatalf("%d offers in %d passes, pending: %v", c.app.offers, pass, r.Pending())
		}
	}
	c.app.verdict = wire.Proceed
	if r.Pass(); !c.received(want) {
		t.Errorf("got %q", c.app.got)
	}
}

// The frame may have been paused for want of room to reply.
func TestSendingResumesAPausedFrame(t *testing.T) {
	encoded, want := messages(false, 10)
	r := newRig(t)
	c := r.connect(false)
	c.app.verdict = wire.Pause
	r.deliver(c, encoded)
	c.app.verdict = wire.Proceed
	c.queue("reply")
	if r.settle(); !c.received(want) {
		t.Errorf("got %q", c.app.got)
	}
}

func TestReadAheadIsBoundedAndGivenBack(t *testing.T) {
	const ample = maxReadAhead / maxRead
	encoded, want := messages(false, slices.Repeat([]int{1000}, 300)...)
	r := newRig(t)
	var conns []*conn
	for i := range ample + 8 {
		c, before, limit := r.connect(false), r.ReadAhead(), maxRead
		if i >= ample {
			limit = scarceReadAhead
		}
		c.app.verdict = wire.Pause
		r.deliver(c, encoded)
		if read, kept := len(encoded)-len(c.net.incoming), r.ReadAhead()-before; read != limit || kept != limit {
			t.Fatalf("stream %d read %d bytes and keeps %d, want %d", i, read, kept, limit)
		}
		conns = append(conns, c)
	}
	// The last goes first, and so must get by while memory is scarce.
	for i, c := range slices.Backward(conns) {
		if i%2 == 0 {
			c.Abort(errCause)
			continue
		}
		c.app.verdict = wire.Proceed
		c.Resume()
		if r.settle(); !c.received(want) {
			t.Fatalf("the %d frames of stream %d differ from those sent", len(c.app.got), i)
		}
	}
	if r.ReadAhead() != 0 {
		t.Errorf("%d bytes are still kept", r.ReadAhead())
	}
}
