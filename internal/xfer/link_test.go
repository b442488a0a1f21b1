package xfer

import (
	"errors"
	"testing"

	"github.com/ringfab/ringfab/internal/wire"
	"github.com/ringfab/ringfab/op"
)

func TestUnconfirmedUntilALaterAck(t *testing.T) {
	for name, send := range map[string]func(*rig){
		"EmitFast":         func(r *rig) { r.Lane.EmitFast([]byte("x"), 0, false) },
		"small Local send": func(r *rig) { r.post("a", Send, small) },
		"large Local send": func(r *rig) { r.post("a", Send, large); r.sendAll() },
		"half-sent cancel": func(r *rig) { r.cancelAt(r.post("a", Send, large), Writing) },
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			want := func(unconfirmed bool, when string) {
				t.Helper()
				if r.Unconfirmed() != unconfirmed {
					t.Fatalf("Unconfirmed is %v %s", !unconfirmed, when)
				}
			}
			r.post("earlier", Write, small, acked)
			want(false, "at first")
			send(r)
			want(true, "after the send")
			r.post("later", Flush, 0, acked)
			r.sendAll()
			r.Lane.Acked(nil)
			want(true, "after an earlier frame's ack")
			r.Lane.Acked(nil)
			want(false, "after a later frame's ack")
		})
	}
}

func TestFailFinishesEverything(t *testing.T) {
	r := newRig(t)
	r.cancelAt(r.post("buried", Read, small), Awaiting)
	r.wantDone("buried", errCause)
	r.post("unacked", Write, small, acked)
	r.post("fetching", Read, small)
	r.Lane.Fill()
	r.post("writing", Send, large)
	r.respond("responding", large)
	cleared := r.announce("cleared", tagged)
	r.announce("announced", tagged)
	r.protocol.stalls["tagged"] = true
	r.post("untagged", Send, small)
	r.post("tagged", Send, small, tagged)
	r.post("queued", Write, small)
	r.wantFrames("buried unacked fetching writing responding cleared? announced?")
	r.Lane.Clear(cleared)
	r.respond("waiting", small)
	r.out.room = 0
	r.Lane.QueueControl(&wire.Header{Op: wire.Ack})
	r.Lane.QueueControl(&wire.Header{Op: wire.Farewell})

	r.Fail(errCause)
	for _, name := range []string{"unacked", "fetching", "writing"} {
		r.wantDone(name, errCause, op.ErrOutcomeUnknown)
	}
	for _, name := range []string{"cleared", "announced", "untagged", "tagged", "queued"} {
		r.wantDone(name, errCause, op.ErrNotSent)
	}
	r.wantClean()
	r.wantFrames("")
	if r.State() != Ended || r.protocol.stops != 2 || len(r.Lane.Sink.Bufs()) > 0 {
		t.Errorf("state %d, %d protocols stopped, %d buffers in the sink", r.State(), r.protocol.stops, len(r.Lane.Sink.Bufs()))
	}
}

func TestFailBeforeOpen(t *testing.T) {
	r := connecting(t)
	r.post("a", Send, small)
	r.Fail(errCause)
	r.wantDone("a", errCause, op.ErrNotSent)
	r.wantClean()
}

func TestCopyLostToFailIsALoss(t *testing.T) {
	r := connecting(t).open(stock)
	r.cancelAt(r.announce("a"), Announced)
	r.wantDone("a")
	r.Fail(errCause)
	r.wantClean()
	if r.Loss() == nil {
		t.Error("a send that succeeded and never left is not reported")
	}
}

func TestAnswerThatNothingWaitsFor(t *testing.T) {
	r := newRig(t)
	if _, err := r.Lane.Expect(r.Lane.Unacked(), "an ack"); !errors.Is(err, op.ErrProtocol) {
		t.Errorf("got %v, want a protocol error", err)
	}
	r.out.lent = true // then the ack may just have outrun the kernel's notice
	if verdict, err := r.Lane.Expect(r.Lane.Unacked(), "an ack"); verdict != wire.Pause || err != nil {
		t.Errorf("got verdict %d and %v, want a pause", verdict, err)
	}
}
