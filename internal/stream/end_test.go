package stream

import (
	"errors"
	"io"
	"testing"

	"github.com/ringfab/ringfab/internal/engine"
	"github.com/ringfab/ringfab/internal/wire"
	"github.com/ringfab/ringfab/op"
)

var errCause = errors.New("the cause")

func (c *conn) wantEnd(t *testing.T, want End) {
	t.Helper()
	if len(c.app.ends) != 1 || !c.net.closed {
		t.Fatalf("ends %+v, socket closed: %v", c.app.ends, c.net.closed)
	}
	got := c.app.ends[0]
	if !errors.Is(got.Cause, want.Cause) || got.Aborted != want.Aborted || got.CutShort != want.CutShort || got.Unacked != want.Unacked {
		t.Errorf("end %+v, want %+v", got, want)
	}
}

func TestEndSaysHow(t *testing.T) {
	frame, _ := messages(false, 10)
	for name, test := range map[string]struct {
		net    fakeSocket
		unsent string
		pause  bool
		want   End
	}{
		"close between frames": {net: fakeSocket{incoming: frame, readErr: io.EOF}, want: End{Cause: io.EOF}},
		"close in a header":    {net: fakeSocket{incoming: frame[:10], readErr: io.EOF}, want: End{Cause: io.EOF, CutShort: true}},
		"close in a payload":   {net: fakeSocket{incoming: frame[:len(frame)-1], readErr: io.EOF}, want: End{Cause: io.EOF, CutShort: true}},
		"close, bytes unsent":  {net: fakeSocket{readErr: io.EOF}, unsent: "x", want: End{Cause: io.EOF, CutShort: true}},
		"close, FIN unacked":   {net: fakeSocket{readErr: io.EOF, health: engine.Health{Unacked: 1}}, want: End{Cause: io.EOF}},
		"close, bytes unacked": {net: fakeSocket{readErr: io.EOF, health: engine.Health{Unacked: 2}}, want: End{Cause: io.EOF, Unacked: true}},
		"close, then a reset":  {net: fakeSocket{readErr: io.EOF, health: engine.Health{Err: op.ErrReset}}, want: End{Cause: io.EOF, Unacked: true}},
		"close while paused":   {net: fakeSocket{incoming: frame, readErr: io.EOF}, pause: true, want: End{Cause: op.ErrReset, CutShort: true}},
		"failure":              {net: fakeSocket{readErr: errCause}, want: End{Cause: errCause}},
		"bad header":           {net: fakeSocket{incoming: make([]byte, wire.MinHeader)}, want: End{Cause: op.ErrProtocol}},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			c := r.connect(false)
			c.net.space, c.net.readErr, c.net.health = 0, test.net.readErr, test.net.health
			if test.pause {
				c.app.verdict = wire.Pause
			}
			if test.unsent != "" {
				c.queue(test.unsent)
			}
			r.deliver(c, test.net.incoming)
			c.Abort(errCause) // too late to count
			c.wantEnd(t, test.want)
			if r.ReadAhead() != 0 {
				t.Errorf("%d bytes are still kept", r.ReadAhead())
			}
		})
	}
}

func TestAbortDropsWhatHasGathered(t *testing.T) {
	for _, unsent := range []string{"", "x"} {
		r := newRig(t)
		c := r.connect(false)
		c.queue(unsent)
		c.Abort(errCause)
		r.settle()
		c.wantEnd(t, End{Cause: errCause, Aborted: true, CutShort: unsent != ""})
		c.wantSent(t, 0, "")
	}
}

// unacked returns a stream whose peer's host has yet to take what it has sent.
func (r *rig) unacked() *conn {
	c := r.connect(false)
	c.net.health.Unacked = 1
	c.queue("x")
	r.settle()
	return c
}

func TestEndedStreamLeavesTheLivenessWatch(t *testing.T) {
	r := newRig(t)
	gone, live := r.unacked(), r.unacked()
	if gone.Abort(errCause); r.watched.Len() != 1 {
		t.Fatalf("%d streams are watched, want 1", r.watched.Len())
	}
	if r.clock.advance(peerTimeout); gone.net.checks != 0 || live.net.checks == 0 {
		t.Errorf("%d checks of the ended stream, and %d of the live one", gone.net.checks, live.net.checks)
	}
	live.Abort(errCause)
	if r.clock.advance(peerTimeout); r.clock.call != nil {
		t.Error("the timer runs on with nothing to watch")
	}
}

func TestOnlyASilentHostTimesOut(t *testing.T) {
	r := newRig(t)
	silent, slow, done := r.unacked(), r.unacked(), r.unacked()
	silent.net.health.Unanswered = peerTimeout
	done.net.health.Unacked = 0
	r.clock.advance(10 * peerTimeout)
	silent.wantEnd(t, End{Cause: op.ErrTimedOut})
	if slow.net.closed || !slow.watch.Listed() {
		t.Error("a peer that is slow to read is given up, or no longer watched")
	}
	if done.net.closed || done.net.checks != 1 {
		t.Errorf("with all acknowledged: closed %v after %d checks", done.net.closed, done.net.checks)
	}
}
