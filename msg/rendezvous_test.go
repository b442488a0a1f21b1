package msg_test

import (
	"bytes"
	"testing"

	"github.com/ringfab/ringfab/internal/testlink"
	"github.com/ringfab/ringfab/internal/wire"
	"github.com/ringfab/ringfab/internal/xfer"
	"github.com/ringfab/ringfab/op"
)

func TestAnnouncementsStayWithinTheGrant(t *testing.T) {
	const sends, size = 300, 33000
	stock := testlink.Stock()
	stock.RendezvousFrom = size
	for name, c := range map[string]struct {
		terms xfer.Terms
		open  int
	}{
		"ample grant": {testlink.Ringfab(64<<10, 1000), sends},
		"small grant": {testlink.Ringfab(64<<10, 270), 270},
		"no grant":    {testlink.Ringfab(64<<10, 0), 255},
		"stock":       {stock, 255},
	} {
		t.Run(name, func(t *testing.T) {
			tx, rx := connect(t, testlink.NewHost(t, testlink.Roomy), c.terms)
			source := pattern(0, size+sends)
			for i := range sends {
				tx.send(1, source[i:i+size])
			}
			tx.Settle()
			rx.wantFrames(wire.Announce, c.open)
			for i := range sends {
				rx.expect(1, source[i:i+size])
			}
			tx.Completions(sends)
			for _, h := range rx.Got(wire.Announce) {
				if h.Index() > uint64(c.open) {
					t.Fatalf("index %d, with only %d open at a time", h.Index(), c.open)
				}
			}
		})
	}
}

func TestWithdraw(t *testing.T) {
	for _, stage := range []string{"held", "Clear under way", "Clear arrived"} {
		t.Run(stage, func(t *testing.T) {
			// With a grant of one, the next send shows that the index is free again.
			tx, rx := connect(t, testlink.NewHost(t, testlink.Roomy), testlink.Ringfab(window, 1))
			o := tx.send(1, pattern(1, large))
			tx.Settle()
			var buf []byte
			if stage != "held" {
				_, buf = rx.recv(1, large)
			}
			if stage == "Clear arrived" {
				rx.Push()
			}
			tx.Link.Cancel(o, op.ErrCanceled)
			tx.failed(op.ErrCanceled, op.ErrNotSent)
			tx.Settle()
			rx.wantFrames(wire.Withdraw, 1)
			rx.wantFrames(wire.Body, 0)
			tx.wantFrames(wire.Clear, 1)
			rx.wantHeld(0, 0)
			rx.Completions(0)

			if buf == nil {
				_, buf = rx.recv(1, large)
			}
			tx.send(1, pattern(2, large))
			tx.Settle()
			rx.received(buf, pattern(2, large))
			tx.wantSpent(0)
		})
	}
}

func TestStockPeerGetsACopyInPlaceOfAWithdraw(t *testing.T) {
	terms := testlink.Stock()
	terms.RendezvousFrom = large
	tx, rx := connect(t, testlink.NewHost(t, testlink.Roomy), terms)
	payload := pattern(1, large)
	o := tx.send(1, payload)
	tx.Settle()
	tx.Link.Cancel(o, op.ErrCanceled)
	if err := tx.Completions(1)[0].Err; err != nil {
		t.Errorf("a send that will arrive failed: %v", err)
	}
	clear(payload)
	rx.expect(1, pattern(1, large))
}

func TestNoMoreIsClearedThanCouldBeHeld(t *testing.T) {
	const sends, fit = 7, 4
	tx, rx := connect(t, holding(t, fit*large+large/2), usual)
	var bufs [sends][]byte
	for i := range byte(sends) {
		tx.send(1, pattern(i, large))
		_, bufs[i] = rx.recv(1, large)
	}
	tx.Push()
	rx.Push()
	tx.wantFrames(wire.Clear, fit)
	tx.Carry(large / 2) // a body that has begun no longer counts
	rx.Push()
	tx.wantFrames(wire.Clear, fit+1)
	tx.Settle()
	for i, c := range rx.Completions(sends) {
		if c.Err != nil || !bytes.Equal(bufs[i], pattern(byte(i), large)) {
			t.Errorf("receive %d has the wrong bytes, or failed: %v", i, c.Err)
		}
	}
}

func TestOneBodyIsClearedHoweverLittleCouldBeHeld(t *testing.T) {
	tx, rx := connect(t, holding(t, large/10), usual)
	tx.send(1, pattern(1, large))
	rx.expect(1, pattern(1, large))
}
