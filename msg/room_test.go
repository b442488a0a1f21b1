package msg_test

import (
	"testing"

	"github.com/ringfab/ringfab/internal/cq"
	"github.com/ringfab/ringfab/internal/testlink"
	"github.com/ringfab/ringfab/internal/xfer"
	"github.com/ringfab/ringfab/msg"
	"github.com/ringfab/ringfab/op"
)

const (
	unit   = 1000
	charge = unit + msg.Overhead
)

// leave has a new peer send a unit for each tag, and then lose its connection.
func leave(t *testing.T, host *testlink.Host, tags ...uint64) op.Peer {
	tx, rx := connect(t, host, usual)
	for _, tag := range tags {
		tx.send(tag, pattern(byte(tag), unit))
	}
	tx.Settle()
	rx.Link.Fail(op.ErrReset)
	return tx.Peer
}

func (e end) wantEvictions(want uint64) {
	e.t.Helper()
	if got := e.Stats.Counts.Of[cq.Eviction]; got != want {
		e.t.Fatalf("%d evictions, want %d", got, want)
	}
}

func TestEvictionTakesTheNewestOfThePeerThatDepartedFirst(t *testing.T) {
	host := holding(t, 6*charge)
	second, first := leave(t, host, 4), leave(t, host, 1, 2, untagged, 3)
	host.Queue.Depart(first)
	host.Queue.Depart(second)
	tx, rx := connect(t, host, usual)
	for evictions := range uint64(3) { // the first still fits
		tx.send(9, pattern(9, unit))
		tx.Settle()
		rx.wantEvictions(evictions)
		rx.wantHeld(6, 6*charge)
		for i, tag := range []uint64{3, untagged} {
			var probe xfer.Op
			probe.Tag, probe.Tagged = tag, tag != untagged
			if _, held := host.Queue.Peek(&probe); held != (uint64(i) >= evictions) {
				t.Fatalf("after %d evictions, tag %d is held: %v", evictions, tag, held)
			}
		}
	}
	for _, tag := range []uint64{1, 2, 4, 9, 9, 9} {
		rx.expect(tag, pattern(byte(tag), unit))
	}
	rx.wantHeld(0, 0)
}

func TestNothingIsEvictedUntilItsPeerDeparts(t *testing.T) {
	host := holding(t, 2*charge)
	gone := leave(t, host, 1, 2)
	tx, rx := connect(t, host, usual)
	tx.send(9, pattern(9, unit))
	if tx.Settle(); !rx.Paused() {
		t.Fatal("a full queue took a message")
	}
	rx.wantEvictions(0)
	if host.Queue.Depart(gone); rx.Paused() {
		t.Fatal("the departure did not resume the connection")
	}
	rx.wantEvictions(1)
	rx.expect(1, pattern(1, unit))
	rx.expect(9, pattern(9, unit))
}

func TestNothingIsEvictedInVain(t *testing.T) {
	host := holding(t, 3*charge)
	leave(t, host, 1, 2)
	host.Queue.Depart(leave(t, host, 3))
	tx, rx := connect(t, host, usual)
	tx.send(9, pattern(9, 2*unit))
	if tx.Settle(); !rx.Paused() {
		t.Fatal("a full queue took a message")
	}
	rx.wantEvictions(0)
	rx.expect(3, pattern(3, unit))
}

func TestFullQueueResumesOnlyThoseThatFit(t *testing.T) {
	host := holding(t, 4*charge)
	leave(t, host, 1, 2, 3, 4)
	sizes := []int{2 * unit, unit, unit / 2}
	var waiting []end
	for _, size := range sizes {
		tx, rx := connect(t, host, usual)
		tx.send(uint64(size), pattern(0, size))
		tx.Settle()
		waiting = append(waiting, rx)
	}
	// Each receive frees one charge, and the least need is served first.
	for i, paused := range []int{2, 1, 1, 0} {
		waiting[0].recv(uint64(i+1), unit)
		host.Completions(1)
		for j, rx := range waiting {
			if rx.Paused() != (j < paused) {
				t.Fatalf("after %d receives, the message of %d bytes is paused: %v", i+1, sizes[j], rx.Paused())
			}
		}
	}
	for i, rx := range waiting {
		rx.expect(uint64(sizes[i]), pattern(0, sizes[i]))
	}
	waiting[0].wantHeld(0, 0)
}

func TestStockPeerGets64TaggedMessagesWithinMaxStock(t *testing.T) {
	for name, c := range map[string]struct {
		tag                  uint64
		size, maxStock, held int
	}{
		"beyond the window":     {1, large, 100 * large, 64},
		"exactly MaxStock":      {1, large, 64 * large, 64},
		"MaxStock comes first":  {1, large, 10*large - 1, 9},
		"more within a window":  {1, 0, 0, window / msg.Overhead},
		"untagged get a window": {untagged, 4000, 100 * large, 3},
	} {
		t.Run(name, func(t *testing.T) {
			tx, rx := connect(t, testlink.NewHost(t, xfer.RecvLimits{MaxHeld: 64 << 20, MaxStock: c.maxStock}), testlink.Stock())
			sends := byte(c.held + 2)
			for i := range sends {
				tx.send(c.tag, pattern(i, c.size))
			}
			if tx.Settle(); !rx.Paused() {
				t.Fatal("the peer was never paused")
			}
			rx.wantHeld(c.held+1, c.held*(c.size+msg.Overhead)) // the paused one has no memory
			for i := range sends {
				rx.expect(c.tag, pattern(i, c.size))
			}
			rx.wantHeld(0, 0)
		})
	}
}
