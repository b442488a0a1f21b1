package msg_test

import (
	"bytes"
	"errors"
	"testing"

	"github.com/ringfab/ringfab/internal/testlink"
	"github.com/ringfab/ringfab/internal/wire"
	"github.com/ringfab/ringfab/internal/xfer"
)

const (
	window   = 16 << 10
	large    = 30000 // more than half of it, and so announced
	untagged = 0     // in place of a tag
)

var (
	usual   = testlink.Ringfab(window, 1000)
	pattern = testlink.Pattern
)

// end is one side of a connection, with short ways to post and to check.
type end struct {
	*testlink.End
	t *testing.T
}

// connect joins a new sender to a receiver.
func connect(t *testing.T, receiver *testlink.Host, terms xfer.Terms) (tx, rx end) {
	a, b := testlink.Join(testlink.NewHost(t, testlink.Roomy), receiver, terms)
	return end{a, t}, end{b, t}
}

func pair(t *testing.T) (tx, rx end) { return connect(t, testlink.NewHost(t, testlink.Roomy), usual) }

func holding(t *testing.T, maxHeld int) *testlink.Host {
	return testlink.NewHost(t, xfer.RecvLimits{MaxHeld: maxHeld})
}

func (e end) send(tag uint64, p []byte) *xfer.Op {
	o := e.Op(xfer.Send, 0, p)
	o.Tag, o.Tagged = tag, tag != untagged
	e.Link.Post(o)
	return o
}

// recv posts a receive for one tag from any peer.
func (e end) recv(tag uint64, size int) (*xfer.Op, []byte) {
	buf := make([]byte, size)
	o := e.Op(xfer.Recv, 0, buf)
	o.Tag, o.Tagged = tag, tag != untagged
	e.Queue.Post(o)
	return o, buf
}

// expect receives one message, which must be want.
func (e end) expect(tag uint64, want []byte) {
	e.t.Helper()
	_, buf := e.recv(tag, len(want))
	e.Settle()
	e.received(buf, want)
}

func (e end) received(buf, want []byte) {
	e.t.Helper()
	if c := e.Completions(1)[0]; c.Err != nil || c.Len != len(want) || !bytes.Equal(buf, want) {
		e.t.Fatalf("got %+v, want %d bytes; they are right: %v", c, len(want), bytes.Equal(buf, want))
	}
}

func (e end) failed(causes ...error) {
	e.t.Helper()
	err := e.Completions(1)[0].Err
	for _, cause := range causes {
		if !errors.Is(err, cause) {
			e.t.Fatalf("got %v, want %v", err, cause)
		}
	}
}

func (e end) wantFrames(kind wire.Op, want int) {
	e.t.Helper()
	if got := len(e.Got(kind)); got != want {
		e.t.Fatalf("%d frames of op %d have arrived, want %d", got, kind, want)
	}
}

func (e end) wantHeld(messages, size int) {
	e.t.Helper()
	if m, s := e.Queue.Held(); m != messages || s != size {
		e.t.Fatalf("%d messages are held in %d bytes, want %d in %d", m, s, messages, size)
	}
}

// spent returns the credit that e has used, which the far end must agree on.
func (e end) spent() int {
	e.t.Helper()
	ours, _ := e.Link.Messages().Credit()
	if _, theirs := e.Far.Link.Messages().Credit(); ours != theirs {
		e.t.Fatalf("the sender has spent %d, but the receiver counts %d", ours, theirs)
	}
	return ours
}

func (e end) wantSpent(want int) {
	e.t.Helper()
	if got := e.spent(); got != want {
		e.t.Fatalf("%d bytes of credit are spent, want %d", got, want)
	}
}
