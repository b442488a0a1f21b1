package stream

import "testing"

func TestCorkedBytesAreWithTheKernelAtOnceAndLeaveInTheNextRound(t *testing.T) {
	for name, next := range map[string]func(*rig, *conn){
		"a pass":                  func(r *rig, _ *conn) { r.Pass() },
		"a flush":                 func(r *rig, _ *conn) { r.Flush() },
		"a flush with more bytes": func(r *rig, c *conn) { c.queue("c"); r.Flush() },
		"a flush for two streams": func(r *rig, _ *conn) { r.connect(false).queue("x"); r.Flush() },
	} {
		r := newRig(t)
		c := r.connect(false)
		for _, text := range []string{"a", "b"} {
			if c.queue(text); !c.SendCorked() {
				t.Fatalf("%s: %q was not sent", name, text)
			}
		}
		if string(c.net.sent) != "ab" || c.app.sentUpTo != 2 || !c.net.holdsBack || !r.Gathering() {
			t.Errorf("%s: the kernel has %q, holds it back: %v; a round is due: %v", name, c.net.sent, c.net.holdsBack, r.Gathering())
		}
		if next(r, c); c.net.holdsBack || r.Gathering() {
			t.Errorf("after %s, the kernel holds back: %v; a round is due: %v", name, c.net.holdsBack, r.Gathering())
		}
	}
}

func TestCorkingLeavesOtherStreamsBytesAlone(t *testing.T) {
	r := newRig(t)
	corked, other := r.connect(false), r.connect(false)
	other.queue("first")
	corked.queue("second")
	corked.SendCorked()
	corked.queue("third")
	if r.settle(); string(other.net.sent) != "first" || string(corked.net.sent) != "secondthird" {
		t.Errorf("the streams have sent %q and %q", other.net.sent, corked.net.sent)
	}
}

func TestALoneSendThatStopsShortGoesOn(t *testing.T) {
	r := newRig(t)
	c, other := r.connect(false), r.connect(false)
	c.net.space = 2
	c.queue("whole")
	r.Flush()
	other.queue("over its place in staging memory")
	c.net.space = plenty
	if r.settle(); string(c.net.sent) != "whole" {
		t.Errorf("the kernel has %q", c.net.sent)
	}
}

func TestAnEndThatBeginsInTheLastPumpIsSent(t *testing.T) {
	r := newRig(t)
	c := r.connect(false)
	c.queue("last")
	c.app.onPump = c.CloseWrite
	r.Flush()
	if r.settle(); string(c.net.sent) != "last" || c.state != finished {
		t.Errorf("the kernel has %q, and the stream is in state %d", c.net.sent, c.state)
	}
}
