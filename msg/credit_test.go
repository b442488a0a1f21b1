package msg_test

import (
	"testing"
	"time"

	"github.com/ringfab/ringfab/internal/testlink"
	"github.com/ringfab/ringfab/internal/wire"
	"github.com/ringfab/ringfab/internal/xfer"
	"github.com/ringfab/ringfab/msg"
)

const (
	small   = 100
	backlog = 3 * (4000 + msg.Overhead)
)

// shortPair has spent more than half of the window on messages that nobody receives.
func shortPair(t *testing.T) (tx, rx end) {
	tx, rx = pair(t)
	for i := range byte(3) {
		tx.send(untagged, pattern(i, 4000))
	}
	tx.Settle()
	tx.Completions(3)
	tx.wantSpent(backlog)
	return tx, rx
}

func TestCreditReturnsInBatches(t *testing.T) {
	tx, rx := pair(t)
	payload := pattern(0, window/16-msg.Overhead)
	for _, spent := range []int{window / 16, 2 * window / 16, 3 * window / 16, 0} {
		tx.send(1, payload)
		rx.expect(1, payload)
		rx.Clock.Advance(time.Hour)
		tx.Settle()
		tx.wantSpent(spent)
	}
	tx.wantFrames(wire.Credit, 1)
}

func TestShortSenderIsRepaidAtOnceIfAReceiveWaited(t *testing.T) {
	for _, piece := range []int{0, 1} {
		tx, rx := shortPair(t)
		rx.Piece = piece
		tx.send(1, pattern(0, small))
		rx.expect(1, pattern(0, small))
		tx.wantFrames(wire.Credit, 1)
		tx.wantSpent(backlog)
	}
}

func TestShortSenderIsRepaidForHeldMessagesAfterADelay(t *testing.T) {
	tx, rx := shortPair(t)
	tx.send(1, pattern(0, small))
	tx.send(1, pattern(1, small))
	tx.Settle()
	rx.expect(1, pattern(0, small))
	rx.Clock.Advance(msg.CreditDelay - 1)
	rx.expect(1, pattern(1, small)) // must not put the first one's credit off
	tx.wantSpent(backlog + 2*(small+msg.Overhead))
	rx.Clock.Advance(1)
	tx.Settle()
	tx.wantFrames(wire.Credit, 1)
	tx.wantSpent(backlog)
}

// starvedPair has announced a message of tag 1 for want of credit.
func starvedPair(t *testing.T, payload []byte) (tx, rx end) {
	tx, rx = shortPair(t)
	tx.send(1, payload)
	tx.Clock.Advance(msg.StarvedAfter - 1)
	tx.Settle()
	rx.wantFrames(wire.Announce, 0)
	tx.Clock.Advance(1)
	tx.Settle()
	rx.wantFrames(wire.Announce, 1)
	rx.wantFrames(wire.Body, 0)
	tx.Completions(0)
	tx.wantSpent(backlog)
	return tx, rx
}

func TestStarvedSenderPaysOnceCreditComes(t *testing.T) {
	payload := pattern(9, 4000)
	tx, rx := starvedPair(t, payload)
	rx.expect(untagged, pattern(0, 4000))
	if rx.wantFrames(wire.Body, 1); rx.Got(wire.Body)[0].Flags&wire.FlagPaid == 0 {
		t.Error("the body was not paid for")
	}
	tx.Completions(1)
	tx.wantSpent(backlog)
	rx.wantHeld(3, backlog)
	rx.expect(1, payload)
	tx.wantFrames(wire.Clear, 1)
}

func TestStarvedSenderReachesAReceiveWithoutCredit(t *testing.T) {
	payload := pattern(9, 4000)
	tx, rx := starvedPair(t, payload)
	rx.expect(1, payload)
	tx.Completions(1)
	tx.wantFrames(wire.Credit, 0)
	tx.wantSpent(backlog)
}

func TestLastingSendAwaitsItsAckIfAHeartbeatMayCome(t *testing.T) {
	for acks, heartbeats := range []bool{false, true} {
		terms := usual
		terms.Heartbeats = heartbeats
		tx, _ := connect(t, testlink.NewHost(t, testlink.Roomy), terms)
		o := tx.Op(xfer.Send, 0, pattern(0, small))
		o.Lasting = true
		tx.Link.Post(o)
		tx.Settle()
		tx.wantFrames(wire.Ack, acks)
	}
}

// A timer for each stall would allocate several times for each batch of credit.
func TestStallsShareATimerAndEachWaitsItsWholeTime(t *testing.T) {
	tx, rx := shortPair(t)
	payload := pattern(0, 4000)
	tx.send(1, payload)
	tx.Settle()
	tx.Clock.Advance(msg.StarvedAfter / 2)
	rx.expect(untagged, pattern(0, 4000))
	tx.Settle()
	if tx.wantFrames(wire.Credit, 1); tx.Clock.Pending() != 1 {
		t.Fatalf("%d timers outlast the first stall", tx.Clock.Pending())
	}

	tx.send(2, payload)
	tx.Clock.Advance(msg.StarvedAfter - 1)
	tx.Settle()
	rx.wantFrames(wire.Announce, 0)
	tx.Clock.Advance(1)
	tx.Settle()
	rx.wantFrames(wire.Announce, 1)
}
