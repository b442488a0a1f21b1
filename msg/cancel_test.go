package msg_test

import (
	"errors"
	"testing"

	"github.com/ringfab/ringfab/internal/wire"
	"github.com/ringfab/ringfab/internal/xfer"
	"github.com/ringfab/ringfab/msg"
	"github.com/ringfab/ringfab/op"
)

// cancel takes back a receive, which must not lose its message.
func (e end) cancel(o *xfer.Op) {
	e.t.Helper()
	e.Queue.Cancel(o, op.ErrCanceled)
	if err := e.Completions(1)[0].Err; !errors.Is(err, op.ErrCanceled) || errors.Is(err, op.ErrTruncated) {
		e.t.Fatalf("a cancelled receive gave %v", err)
	}
}

func TestCancelledReceiveKeepsItsMessage(t *testing.T) {
	for name, c := range map[string]struct {
		size  int
		stage xfer.Stage
		reach func(tx, rx end)
	}{
		"posted":       {4000, xfer.Posted, func(_, _ end) {}},
		"landing":      {4000, xfer.Matched, func(tx, _ end) { tx.Carry(1000) }},
		"cleared":      {large, xfer.Matched, func(tx, _ end) { tx.Push() }},
		"body landing": {large, xfer.Matched, func(tx, rx end) { tx.Push(); rx.Push(); tx.Carry(1000) }},
	} {
		for _, next := range []string{"before the cancel", "at once", "once all has come"} {
			t.Run(name+", next receive "+next, func(t *testing.T) {
				tx, rx := pair(t)
				o, abandoned := rx.recv(1, c.size)
				tx.send(1, pattern(1, c.size))
				if c.reach(tx, rx); o.Stage() != c.stage {
					t.Fatalf("the receive is at stage %d, want %d", o.Stage(), c.stage)
				}
				var buf []byte
				if next == "before the cancel" {
					_, buf = rx.recv(1, c.size)
				}
				rx.cancel(o)
				clear(abandoned)
				tx.send(1, pattern(2, small)) // must not pass it
				if next == "once all has come" {
					tx.Settle()
				}
				if buf == nil {
					_, buf = rx.recv(1, c.size)
				}
				tx.Settle()
				rx.received(buf, pattern(1, c.size))
				rx.expect(1, pattern(2, small))
				rx.wantHeld(0, 0)
				tx.spent()
				if string(abandoned) != string(make([]byte, c.size)) {
					t.Error("the buffer was written after its receive had ended")
				}
			})
		}
	}
}

func TestCancelBeforeItsClearLeavesTheMessageAtTheSender(t *testing.T) {
	const fit = 4
	tx, rx := connect(t, holding(t, fit*large), usual)
	var last *xfer.Op
	for i := range byte(fit + 1) {
		tx.send(1, pattern(i, large))
		last, _ = rx.recv(1, large)
	}
	tx.Push()
	rx.cancel(last)
	tx.Settle()
	rx.Completions(fit)
	rx.wantFrames(wire.Body, fit)
	rx.wantHeld(1, 0)
	rx.expect(1, pattern(fit, large))
}

func TestCancelKeepsAMessageThatWaitsInTheSocket(t *testing.T) {
	tx, rx := connect(t, holding(t, 1000+msg.Overhead), usual)
	tx.send(1, pattern(1, 1000))
	tx.send(2, pattern(2, 1000))
	tx.Settle()
	o, _ := rx.recv(2, 1000)
	rx.cancel(o)
	if tx.Settle(); !rx.Paused() {
		t.Error("the message was let into a full queue")
	}
	rx.expect(2, pattern(2, 1000))
	rx.expect(1, pattern(1, 1000))
}

func TestCancelReportsAMessageThatCannotBeKept(t *testing.T) {
	for name, c := range map[string]struct{ maxHeld, room int }{
		"too large to hold": {large, large},
		"truncated already": {100 * large, 10},
	} {
		t.Run(name, func(t *testing.T) {
			tx, rx := connect(t, holding(t, c.maxHeld), usual)
			o, _ := rx.recv(1, c.room)
			tx.send(1, pattern(1, large))
			tx.Push()
			rx.Push()
			tx.Carry(1000)
			rx.Queue.Cancel(o, op.ErrCanceled)
			rx.failed(op.ErrCanceled, op.ErrTruncated)
			tx.send(1, pattern(2, small))
			rx.expect(1, pattern(2, small))
			rx.wantHeld(0, 0)
		})
	}
}
