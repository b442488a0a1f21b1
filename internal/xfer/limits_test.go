package xfer

import (
	"slices"
	"testing"

	"github.com/ringfab/ringfab/internal/wire"
)

func TestMaxAwaitedHoldsBackOnlyOwnOperations(t *testing.T) {
	r := newRig(t)
	r.post("write", Write, small, acked)
	for range maxAwaited - 2 {
		r.post("read", Read, small)
	}
	r.post("unsent", Send, large)
	r.post("a", Read, small)
	r.post("b", Read, small)
	if n := len(r.frames()); n != maxAwaited {
		t.Fatalf("%d frames, want %d", n, maxAwaited)
	}
	r.respond("response", small)
	r.Lane.QueueControl(&wire.Header{Op: wire.Ack})
	r.wantFrames("Ack response")

	r.out.wakes = 0
	if r.Lane.Acked(nil); r.out.wakes == 0 {
		t.Error("an ack asks for no Pump")
	}
	r.wantFrames("a")
	r.Lane.Fetched(nil)
	r.wantFrames("b")
	if r.MaySendFast() {
		t.Error("a fast send may pass the limit")
	}
}

func TestMayReplyCountsRepliesAndResponses(t *testing.T) {
	r := newRig(t)
	r.out.room = 0
	for range maxReplies/2 - 1 {
		r.Lane.QueueControl(&wire.Header{Op: wire.Ack})
		r.respond("response", small)
	}
	r.respond("response", small)
	r.Lane.QueueControl(&wire.Header{Op: wire.Clear})
	r.Lane.QueueControl(&wire.Header{Op: wire.Withdraw})
	if !r.Lane.MayReply() {
		t.Fatal("refused below the limit")
	}
	if r.Lane.QueueControl(&wire.Header{Op: wire.Ack}); r.Lane.MayReply() {
		t.Fatal("allowed at the limit")
	}
	r.out.room = 1
	if r.Lane.Pump(); !r.Lane.MayReply() {
		t.Fatal("refused after a reply has left")
	}
	r.respond("response", small)
	if r.Lane.HungUp = true; !r.Lane.MayReply() {
		t.Fatal("the last frames of a peer that has hung up are refused")
	}
}

func TestMayHoldResultsCountsThoseThatWait(t *testing.T) {
	r := newRig(t)
	r.out.room = 0
	for range maxAwaited + 1 {
		if !r.Lane.MayHoldResults() {
			t.Fatal("refused below the limit")
		}
		r.Lane.QueueResponse(r.newOp("results", Answer, small))
	}
	if r.Lane.MayHoldResults() {
		t.Fatal("allowed beyond the limit")
	}
	r.out.room = 1
	if r.Lane.Pump(); !r.Lane.MayHoldResults() {
		t.Fatal("refused after an answer has left")
	}
}

func TestMayClearHasALimitOfItsOwn(t *testing.T) {
	r := newRig(t)
	r.out.room = 0
	for _, frame := range []wire.Op{wire.Clear, wire.Ack, wire.Clear} {
		r.Lane.QueueControl(&wire.Header{Op: frame})
	}
	if r.Lane.MayClear(2) || !r.Lane.MayClear(3) {
		t.Error("two Clears do not count as two")
	}
	if r.frames(); !r.Lane.MayClear(1) {
		t.Error("Clears count after they have left")
	}
}

func TestCreditsMergeWhileTheyWait(t *testing.T) {
	r := newRig(t)
	r.out.room = 0
	credit := func(n uint64) { r.Lane.QueueControl(&wire.Header{Op: wire.Credit, Count: n}) }
	credit(1)
	r.Lane.QueueControl(&wire.Header{Op: wire.Ack})
	credit(2)
	r.out.room = 1
	r.Lane.Pump() // the first Credit is out of reach now
	credit(40)
	credit(80)
	var counts []uint64
	for _, f := range r.frames() {
		counts = append(counts, f.Count)
	}
	if want := []uint64{3, 0, 120}; !slices.Equal(counts, want) {
		t.Errorf("counts %v, want %v", counts, want)
	}
}

func TestRefusalsMergeOnlyAsALastResort(t *testing.T) {
	const extra = 500
	r := newRig(t)
	r.out.room = 0
	for key := range uint64(maxAwaited + extra) {
		r.Lane.QueueControl(&wire.Header{Op: wire.Refuse, Value: key, Count: 1})
	}
	// This one stands for an ack, so it neither merges nor takes others in.
	r.Lane.QueueControl(&wire.Header{Op: wire.Refuse, Flags: wire.FlagAck, Count: 1})
	r.Lane.QueueControl(&wire.Header{Op: wire.Refuse, Count: 1})

	frames := r.frames()
	if len(frames) != maxAwaited+1 {
		t.Fatalf("%d frames, want %d", len(frames), maxAwaited+1)
	}
	var total uint64
	for i, f := range frames[:maxAwaited] {
		if total += f.Count; f.Value != uint64(i) {
			t.Fatalf("refusal %d has key %d", i, f.Value)
		}
	}
	if want := uint64(maxAwaited + extra + 1); total != want {
		t.Errorf("%d writes refused, want %d", total, want)
	}
	if last := frames[maxAwaited]; !last.WantsAck() || last.Count != 1 {
		t.Errorf("the refusal in place of an ack is %+v", last.Header)
	}
}
