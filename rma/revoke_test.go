package rma_test

import (
	"errors"
	"testing"

	"github.com/ringfab/ringfab/internal/testlink"
	"github.com/ringfab/ringfab/internal/wire"
	"github.com/ringfab/ringfab/internal/xfer"
	"github.com/ringfab/ringfab/op"
)

const begun = 1000 // bytes of a frame that arrive before a region closes

func (e initiator) revoke(iov wire.IOV) {
	e.Far.Regions.Remove(iov.Key)
	e.Far.Memory.Revoke(iov.Key)
}

// begin leaves a write or a response under way.
func (e initiator) begin(role xfer.Role, buf []byte, ranges ...wire.IOV) {
	if e.post(role, buf, ranges...); role == xfer.Write {
		e.Carry(begun)
		return
	}
	e.Push()
	e.Far.Carry(begun)
}

func TestRevokeInTheMiddleOfAWrite(t *testing.T) {
	e := pair(t)
	bystander := connect(t, e.Far.Host, usual)
	closing, staying, next := make([]byte, large), make([]byte, large), make([]byte, large)
	iov := e.expose(closing, anyAccess)
	e.begin(xfer.Write, pattern(1, large), iov)
	e.post(xfer.Write, pattern(2, large), e.expose(next, anyAccess))
	bystander.begin(xfer.Write, pattern(3, large), e.expose(staying, anyAccess))
	wantBytes(t, "the start of the region", closing[:begun/2], pattern(1, begun/2))

	e.revoke(iov)
	clear(closing)
	e.finish(op.ErrBadKey, nil)
	bystander.finish(nil)
	wantBytes(t, "the closed region", closing, make([]byte, large))
	wantBytes(t, "the next write's region", next, pattern(2, large))
	wantBytes(t, "the other peer's region", staying, pattern(3, large))
}

func TestRevokeInTheMiddleOfAResponse(t *testing.T) {
	e := pair(t)
	closing, cut, other, unsent := pattern(1, large), make([]byte, large), make([]byte, large), pattern(4, large)
	iov := e.expose(closing, anyAccess)
	e.begin(xfer.Read, cut, iov)
	e.post(xfer.Read, other, e.expose(pattern(2, large), anyAccess))
	e.post(xfer.Read, unsent, iov)
	e.Push()

	e.revoke(iov)
	copy(closing, pattern(3, large)) // the program's again, and not for the peer to see
	e.finish(op.ErrBadKey, nil, op.ErrBadKey)
	arrived := begun - wire.MinHeader
	wantBytes(t, "the read that was cut", cut, pattern(1, arrived), make([]byte, large-arrived))
	wantBytes(t, "the read of another key", other, pattern(2, large))
	wantBytes(t, "the read that had not begun", unsent, make([]byte, large))
}

// The first Revoke lists a stalled transfer under its keys, where a later one must find it.
func TestRevokeFindsATransferThatAnEarlierOneSpared(t *testing.T) {
	for _, role := range []xfer.Role{xfer.Write, xfer.Read} {
		for _, want := range []error{nil, op.ErrBadKey} {
			e := pair(t)
			first, second := e.expose(make([]byte, large), anyAccess), e.expose(make([]byte, large), anyAccess)
			e.begin(role, make([]byte, 2*large), first, second)
			if e.revoke(e.expose(make([]byte, 1), anyAccess)); want != nil {
				e.revoke(second)
			}
			e.finish(want)
		}
	}
}

func TestRevokeDropsAStockPeerOnlyInTheMiddleOfATransfer(t *testing.T) {
	for _, role := range []xfer.Role{xfer.Write, xfer.Read} {
		e := connect(t, testlink.NewHost(t, testlink.Roomy), testlink.Stock())
		iov := e.expose(make([]byte, large), anyAccess)
		e.begin(role, make([]byte, large), iov)
		e.revoke(e.expose(make([]byte, 1), anyAccess))
		e.finish(nil)
		if e.revoke(iov); e.Far.Out.Aborted != nil {
			t.Fatalf("role %d: dropped for a transfer that was over", role)
		}
		iov = e.expose(make([]byte, large), anyAccess)
		e.begin(role, make([]byte, large), iov)
		if e.revoke(iov); !errors.Is(e.Far.Out.Aborted, op.ErrBadKey) {
			t.Errorf("role %d: the connection ended with %v", role, e.Far.Out.Aborted)
		}
	}
}
