package xfer

import (
	"testing"

	"github.com/ringfab/ringfab/internal/wire"
)

func TestControlFramesGoFirstInTheirOrder(t *testing.T) {
	r := newRig(t)
	r.out.room = 0
	r.post("send", Send, small)
	r.respond("response", small)
	r.Lane.QueueControl(&wire.Header{Op: wire.Clear})
	r.Lane.QueueControl(&wire.Header{Op: wire.Ack})
	if !r.Lane.Pump() {
		t.Error("Pump does not ask for room")
	}
	r.out.room = plenty // newcomers must not use it to jump the queue
	r.Lane.QueueControl(&wire.Header{Op: wire.Credit})
	r.post("late", Send, small)
	r.wantFrames("Clear Ack Credit response send late")
}

func TestPostsWaitForTheLinkToOpen(t *testing.T) {
	r := connecting(t)
	r.post("a", Write, small)
	r.post("b", Send, small, tagged)
	r.post("c", Send, small)
	r.post("d", Read, small)
	if r.open(ringfab); r.out.wakes == 0 {
		t.Error("Open asks for no Pump")
	}
	r.wantFrames("a b c d")
}

func TestResponsesAndOwnOperationsShareByBytes(t *testing.T) {
	for _, c := range []struct{ own, response int }{{100, 4000}, {4000, 100}, {1000, 1000}} {
		const total, slack = 100_000, 4000 + wire.MaxHeader
		r := newRig(t)
		r.out.room = 0
		for range total / c.own {
			r.post("own", Send, c.own)
		}
		for range total / c.response {
			r.respond("response", c.response)
		}
		left, lead := map[string]int{"own": total, "response": total}, 0
		for i, f := range r.frames() {
			size := f.Size() + f.Payload
			if f.name == "own" {
				size = -size
			}
			lead += size
			left[f.name] -= f.Payload
			if left["own"] > 0 && left["response"] > 0 && max(lead, -lead) > slack {
				t.Fatalf("%+v: responses lead by %d bytes at frame %d", c, lead, i)
			}
		}
		if left["own"] != 0 || left["response"] != 0 {
			t.Errorf("%+v: bytes left: %v", c, left)
		}
	}
}

func TestNeitherSideSavesUpTurns(t *testing.T) {
	for _, c := range []struct {
		alone func(*rig)
		want  string
	}{
		{func(r *rig) { r.respond("r", small) }, "s r s r s r"},
		{func(r *rig) { r.post("s", Send, small) }, "r r s r s s"},
	} {
		r := newRig(t)
		r.out.room = 0
		for range 50 {
			c.alone(r)
		}
		r.frames()
		r.out.room = 0
		for range 3 {
			r.post("s", Send, small)
			r.respond("r", small)
		}
		r.wantFrames(c.want)
	}
}

func TestFarewellFollowsEveryResponse(t *testing.T) {
	r := newRig(t)
	r.out.room = 0
	r.respond("a", small)
	r.respond("b", large)
	r.Lane.QueueControl(&wire.Header{Op: wire.Farewell})
	r.Lane.QueueControl(&wire.Header{Op: wire.Ack})
	r.out.room = 3
	if !r.Lane.Pump() {
		t.Error("Pump asks for no room for the Farewell")
	}
	r.wantFrames("Ack a b Farewell")
}

func TestBodiesGoFirstAmongOwnOperations(t *testing.T) {
	r := newRig(t)
	a, b := r.announce("a", tagged), r.announce("b", tagged)
	r.out.room = 0
	r.post("read", Read, small)
	r.post("tagged", Send, small, tagged)
	r.Lane.Clear(b)
	r.Lane.Clear(a)
	r.wantFrames("a? b? b a read tagged")
}

func TestPrepaidBodyNeedsNoClear(t *testing.T) {
	r := newRig(t)
	a := r.announce("a")
	r.post("b", Send, small)
	r.wantFrames("a?")
	r.protocol.prepaid = a
	r.wantFrames("a b")
}

func TestWhatPassesAnAnnouncedSend(t *testing.T) {
	roleOf := map[rune]Role{'s': Send, 't': Send, 'r': Read, 'w': Write, 'x': Atomic, 'f': Flush}
	for _, c := range []struct{ name, posts, pass, wait string }{
		{"a read passes", "r", " r", ""},
		{"a tagged send passes", "t", " t", ""},
		{"an untagged send waits", "s", "", " s"},
		{"a flush waits", "f", "", " f"},
		{"a read passes sends and flushes", "sfr", " r", " s f"},
		{"a tagged send passes sends and flushes", "sft", " t", " s f"},
		{"nothing passes a write", "wrts", "", " w r t s"},
		{"nothing passes an atomic", "xtrs", "", " x t r s"},
		{"passing stops at a write", "srtwrt", " r t", " s w r t"},
	} {
		// Post decides if there is room, and Pump if not. They must agree.
		for path, room := range map[string]int{"Post": plenty, "Pump": 0} {
			t.Run(c.name+"/"+path, func(t *testing.T) {
				r := newRig(t)
				r.out.room = room
				a := r.announce("a")
				for _, letter := range c.posts {
					r.post(string(letter), roleOf[letter], small, func(o *Op) { o.Tagged = letter == 't' })
				}
				r.wantFrames("a?" + c.pass)
				r.Lane.Clear(a)
				r.wantFrames("a" + c.wait)
			})
		}
	}
}

func TestOnlyReadsPassASendThatLacksCredit(t *testing.T) {
	for _, isTagged := range []bool{false, true} {
		r := newRig(t)
		r.protocol.stalls["a"] = true
		r.post("a", Send, small, func(o *Op) { o.Tagged = isTagged })
		r.post("tagged", Send, small, tagged)
		r.post("untagged", Send, small)
		r.post("read", Read, small)
		r.post("write", Write, small)
		r.wantFrames("read")
		clear(r.protocol.stalls)
		r.wantFrames("a tagged untagged write")
	}
}

// Towards such a peer, the send that is passed could not do without the credit.
func TestTaggedSendWaitsIfThePeerGrantsNoAnnouncements(t *testing.T) {
	r := connecting(t).open(Terms{Features: wire.FeatureExtended | wire.FeatureTagged, Theirs: Grant{Window: 1 << 20}})
	a := r.announce("a")
	r.post("untagged", Send, small)
	r.post("tagged", Send, small, tagged)
	r.wantFrames("a?")
	r.Lane.Clear(a)
	r.wantFrames("a untagged tagged")
}

func TestSmallSendCompletesAfterALargeOneBeforeIt(t *testing.T) {
	r := newRig(t)
	r.post("large", Send, large)
	r.post("small", Send, small)
	if r.MaySendFast() {
		t.Error("a fast send would complete out of turn")
	}
	r.Lane.Sent(large) // short by its header
	r.wantNoneDone()
	r.sendAll()
	r.wantDone("large")
	r.wantDone("small")
	if !r.MaySendFast() {
		t.Error("an idle link allows no fast send")
	}
}

// It would be for a cancelled read, and under TLS the peer's close could cut it in the middle of a record.
func TestNoResponseFollowsAFarewell(t *testing.T) {
	r := newRig(t)
	r.respond("owed", small)
	r.Lane.QueueControl(&wire.Header{Op: wire.Farewell})
	r.respond("late", small)
	if r.Lane.RespondFast([]byte("late too")) {
		t.Error("the fast path has responded")
	}
	r.wantFrames("owed Farewell")
}
