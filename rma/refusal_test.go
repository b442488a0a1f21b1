package rma_test

import (
	"errors"
	"testing"

	"github.com/ringfab/ringfab/internal/testlink"
	"github.com/ringfab/ringfab/internal/wire"
	"github.com/ringfab/ringfab/internal/xfer"
	"github.com/ringfab/ringfab/mr"
	"github.com/ringfab/ringfab/op"
	"github.com/ringfab/ringfab/rma"
)

func TestRefusalChangesNothingAndSparesTheNextOperation(t *testing.T) {
	wholeAndInPieces(t, func(t *testing.T, e initiator) {
		region := pattern(1, 32)
		good := part(e.expose(region, anyAccess), 0, 8)
		private, err := e.Far.Regions.Add(region, uint8(anyAccess), e.Peer+1, nil, false)
		if err != nil {
			t.Fatal(err)
		}
		for role, right := range map[xfer.Role]mr.Access{xfer.Write: mr.RemoteWrite, xfer.Read: mr.RemoteRead, xfer.Atomic: mr.RemoteAtomic} {
			for bad, want := range map[wire.IOV]error{
				{Len: 8, Key: good.Key + 1}:                    op.ErrBadKey,
				part(private, 0, 8):                            op.ErrBadKey,
				part(good, 25, 8):                              op.ErrOutOfBounds,
				part(good, -8, 8):                              op.ErrOutOfBounds,
				part(e.expose(region, anyAccess&^right), 0, 8): op.ErrDenied,
			} {
				buf, back := pattern(2, 16), make([]byte, 8)
				if role == xfer.Atomic {
					e.atomic(rma.Add, bad, 1, 0)
					e.finish(want)
				} else {
					e.post(role, buf[:8], bad)
					e.post(role, buf, good, bad)
					e.finish(want, want)
				}
				e.post(xfer.Read, back, good)
				e.finish(nil)
				wantBytes(t, "the next read", back, region[:8])
				wantBytes(t, "the buffer", buf, pattern(2, 16))
				wantBytes(t, "the region", region, pattern(1, 32))
			}
		}
	})
}

func TestRefusedAtomics(t *testing.T) {
	e, region := pair(t), make([]byte, 32)
	iov := e.expose(region, anyAccess)
	e.atomic(rma.Add, part(iov, 2, 4), 1, 0)
	e.atomic(rma.Add, part(iov, 4, 8), 1, 0)
	e.atomic(rma.Multiply+1, part(iov, 0, 8), 1, 0)
	e.finish(op.ErrMisaligned, op.ErrMisaligned, op.ErrUnsupported)
	wantBytes(t, "the region", region, make([]byte, 32))

	e = connect(t, e.Far.Host, testlink.Stock())
	e.atomic(rma.Add, part(iov, 0, 8), 1, 0)
	if err := e.finish(op.ErrUnsupported).Err; !errors.Is(err, op.ErrNotSent) {
		t.Errorf("an atomic to a stock peer gave %v", err)
	}
}

func TestRefusalOfALocalWriteComesAfterItsCompletion(t *testing.T) {
	wholeAndInPieces(t, func(t *testing.T, e initiator) {
		iov := e.expose(make([]byte, 8), mr.RemoteRead)
		o := e.prepare(xfer.Write, pattern(1, 8), iov)
		o.WantsAck = false
		e.Link.Post(o)
		if c := e.finish(nil, op.ErrDenied); c.Kind != op.Refusal || c.Data != iov.Key || c.Len != 1 || c.Peer != e.Far.Peer {
			t.Errorf("got %+v, want a refusal of one write with key %d", c, iov.Key)
		}
	})
}

func TestStockPeerIsDroppedForARefusedRead(t *testing.T) {
	e := connect(t, testlink.NewHost(t, testlink.Roomy), testlink.Stock())
	e.post(xfer.Read, make([]byte, 8), e.expose(make([]byte, 8), mr.RemoteWrite))
	if e.Settle(); !errors.Is(e.Far.Out.Aborted, op.ErrDenied) {
		t.Errorf("the connection ended with %v", e.Far.Out.Aborted)
	}
}
