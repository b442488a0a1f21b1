package msg_test

import (
	"testing"

	"github.com/ringfab/ringfab/internal/wire"
	"github.com/ringfab/ringfab/internal/xfer"
	"github.com/ringfab/ringfab/op"
)

// probe posts one for untagged messages. Its Claim is set once it has matched.
func (e end) probe() *xfer.Op {
	o := e.Pool.Get(xfer.Probe)
	o.Blocking = true
	e.Admit(o)
	e.Queue.Post(o)
	return o
}

func (e end) recvClaimed(probe *xfer.Op) (*xfer.Op, []byte) {
	buf := make([]byte, probe.Placed)
	o := e.Op(xfer.Recv, 0, buf)
	o.Claim = probe.Claim
	e.Queue.Post(o)
	return o, buf
}

func TestAProbeHasItsTurnAmongTheReceives(t *testing.T) {
	tx, rx := pair(t)
	_, before := rx.recv(untagged, 10)
	probe := rx.probe()
	_, behind := rx.recv(untagged, 30)
	for _, size := range []int{10, 20, 30} {
		tx.send(untagged, pattern(1, size))
	}
	tx.Settle()
	rx.Completions(2)
	rx.wantHeld(1, 20+128)
	_, claimed := rx.recvClaimed(probe)
	rx.received(claimed, pattern(1, 20))
	if before[9] != pattern(1, 10)[9] || behind[29] != pattern(1, 30)[29] {
		t.Error("the receives have taken other messages")
	}
}

func TestAClaimOutlastsACancelledReceive(t *testing.T) {
	for _, arrived := range []int{0, 1000} {
		tx, rx := pair(t)
		probe := rx.probe()
		tx.send(untagged, pattern(1, large))
		tx.Settle()
		rx.wantFrames(wire.Body, 0)
		first, _ := rx.recvClaimed(probe)
		rx.Push()
		tx.Carry(arrived)
		rx.recv(untagged, large) // which must not get it
		rx.Queue.Cancel(first, op.ErrCanceled)
		rx.failed(op.ErrCanceled)
		_, buf := rx.recvClaimed(probe)
		tx.Settle()
		rx.received(buf, pattern(1, large))
	}
}

func TestAClaimedReceiveFailsIfItsMessageNeverComes(t *testing.T) {
	tx, rx := pair(t)
	probe, send := rx.probe(), tx.send(untagged, pattern(1, large))
	tx.Settle()
	rx.recvClaimed(probe)
	tx.Link.Cancel(send, op.ErrCanceled)
	tx.send(untagged, pattern(2, 10))
	tx.Settle()
	rx.failed(op.ErrCanceled)
	rx.expect(untagged, pattern(2, 10))
}

func TestAMatchedSendIsNotPaidForAhead(t *testing.T) {
	tx, rx := pair(t)
	o := tx.Op(xfer.Send, 0, pattern(1, 10))
	o.AwaitsMatch, o.WantsAck = true, true
	tx.Link.Post(o)
	tx.Settle()
	rx.wantFrames(wire.Body, 0)
	tx.Completions(0)
	rx.expect(untagged, pattern(1, 10))
	tx.Completions(1)
}
