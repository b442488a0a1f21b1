package stream

import "testing"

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
