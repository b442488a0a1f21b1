package xfer

import (
	"errors"
	"slices"
	"testing"

	"github.com/ringfab/ringfab/internal/wire"
	"github.com/ringfab/ringfab/op"
)

func (r *rig) cancelAt(o *Op, stage Stage) {
	r.t.Helper()
	if o.Stage() != stage {
		r.t.Fatalf("stage %d, want %d", o.Stage(), stage)
	}
	r.Cancel(o, errCause)
}

func TestCancelQueuedFreesWhatIsBehind(t *testing.T) {
	r := newRig(t)
	r.announce("a")
	write := r.post("write", Write, small)
	r.post("read", Read, small)
	r.wantFrames("a?")
	r.out.wakes = 0
	if r.cancelAt(write, Queued); r.out.wakes == 0 {
		t.Error("Cancel asks for no Pump")
	}
	r.wantDone("write", errCause, op.ErrNotSent)
	r.wantFrames("read")
}

func TestCancelWithdrawsAnAnnouncedSend(t *testing.T) {
	for _, stage := range []Stage{Announced, Cleared} {
		r := newRig(t)
		a := r.announce("a")
		r.post("b", Send, small)
		if stage == Cleared {
			r.Lane.Clear(a)
		}
		r.cancelAt(a, stage)
		r.wantDone("a", errCause, op.ErrNotSent)
		if r.protocol.withdrawn != 1 || r.protocol.copied != nil {
			t.Errorf("%d withdrawals, with copy %p", r.protocol.withdrawn, r.protocol.copied)
		}
		r.wantFrames("a? b")
		r.wantDone("b")
		r.wantClean()
	}
}

func TestStockPeerGetsACancelledSendFromACopy(t *testing.T) {
	r := connecting(t).open(stock)
	a := r.announce("a")
	r.post("b", Send, small)
	r.wantFrames("a?")
	buf := a.Bufs.Bufs()[0]
	r.cancelAt(a, Announced)
	r.wantDone("a")
	clear(buf)
	if !r.Unconfirmed() {
		t.Error("an unsent copy counts as confirmed")
	}
	r.wantFrames("") // the copy keeps the send's place
	r.Lane.Clear(r.protocol.copied)
	if f := r.frames(); len(f) != 2 || string(f[0].payload) != "aaaaaaaa" || f[1].name != "b" {
		t.Fatalf("frames %+v", f)
	}
	r.wantDone("b")
	r.wantClean()
}

func TestCancelHalfSentLocalSendSucceeds(t *testing.T) {
	r := newRig(t)
	r.cancelAt(r.post("a", Send, large), Writing)
	r.wantDone("a")
	if want := [][2]uint64{{wire.MinHeader, wire.MinHeader + large}}; !slices.Equal(r.out.copied, want) {
		t.Errorf("copied %v, want %v", r.out.copied, want)
	}
	r.sendAll()
	r.wantClean()
}

func TestTombstoneTakesTheAck(t *testing.T) {
	for stage, size := range map[Stage]int{Writing: large, Awaiting: small} {
		r := newRig(t)
		a := r.post("a", Write, size, acked)
		r.post("b", Write, small, acked)
		r.cancelAt(a, stage)
		r.wantDone("a", errCause, op.ErrOutcomeUnknown)
		r.sendAll()
		r.Lane.Acked(op.ErrBadKey)
		r.wantNoneDone()
		r.Lane.Acked(nil)
		r.wantDone("b")
		r.wantClean()
	}
}

func TestTombstoneTakesTheAnswer(t *testing.T) {
	for _, role := range []Role{Read, Atomic} {
		for stage, ahead := range map[Stage]int{Writing: large, Awaiting: small} {
			r := newRig(t)
			r.post("ahead", Write, ahead, acked)
			a := r.post("a", role, small)
			r.post("b", Read, small)
			r.cancelAt(a, stage)
			r.wantDone("a", errCause, op.ErrOutcomeUnknown)
			r.sendAll()
			if o := r.Lane.Fetching(); o.Role != Tombstone || o.Asked() != role || o.Len != small {
				t.Fatalf("role %d waits for %d bytes, in place of role %d", o.Role, o.Len, o.Asked())
			}
			r.Lane.Fetched(op.ErrBadKey)
			r.wantNoneDone()
			r.Lane.Fetched(nil)
			r.wantDone("b")
			r.Lane.Acked(nil)
			r.wantDone("ahead")
			r.wantClean()
		}
	}
}

func TestCancelledReadGetsNoMoreBytes(t *testing.T) {
	r := newRig(t)
	read := r.post("-", Read, small)
	buf := read.Bufs.Bufs()[0]
	r.Lane.Fill()
	r.Lane.Sink.Fill([]byte("123"))
	r.cancelAt(read, Awaiting)
	r.Lane.Sink.Fill([]byte("45678"))
	if string(buf) != "123-----" || r.Lane.Sink.Arrived != small {
		t.Errorf("buffer %q after %d bytes", buf, r.Lane.Sink.Arrived)
	}
}

func TestSendThatTheKernelHoldsIsStranded(t *testing.T) {
	r := newRig(t)
	r.out.lent = true
	a := r.post("a", Send, large)
	if r.cancelAt(a, Writing); !errors.Is(r.out.aborted, errCause) {
		t.Fatalf("aborted with %v", r.out.aborted)
	}
	r.Fail(r.out.aborted)
	r.cancelAt(a, Stranded)
	r.wantNoneDone()
	r.Lane.Released()
	r.wantDone("a", errCause, op.ErrOutcomeUnknown)
	r.wantClean()
}
