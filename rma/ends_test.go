package rma_test

import (
	"bytes"
	"errors"
	"fmt"
	"testing"

	"github.com/ringfab/ringfab/internal/testlink"
	"github.com/ringfab/ringfab/internal/wire"
	"github.com/ringfab/ringfab/internal/xfer"
	"github.com/ringfab/ringfab/mr"
	"github.com/ringfab/ringfab/op"
)

const (
	large     = 3 * wire.CopyLimit // leaves straight from its buffer
	anyAccess = mr.RemoteRead | mr.RemoteWrite | mr.RemoteAtomic
)

var (
	usual   = testlink.Ringfab(16<<10, 1000)
	pattern = testlink.Pattern
)

// initiator is the end that posts. Its Far is the target.
type initiator struct {
	*testlink.End
	t *testing.T
}

func connect(t *testing.T, target *testlink.Host, terms xfer.Terms) initiator {
	e, _ := testlink.Join(testlink.NewHost(t, testlink.Roomy), target, terms)
	return initiator{e, t}
}

func pair(t *testing.T) initiator { return connect(t, testlink.NewHost(t, testlink.Roomy), usual) }

// wholeAndInPieces runs a test on the fast path and on the general one.
func wholeAndInPieces(t *testing.T, test func(*testing.T, initiator)) {
	for _, piece := range []int{0, 1, 37} {
		t.Run(fmt.Sprint("pieces of ", piece), func(t *testing.T) {
			e := pair(t)
			e.Piece, e.Far.Piece = piece, piece
			test(t, e)
			for _, pool := range []*xfer.Pool{&e.Pool, &e.Far.Pool} {
				if pool.Taken != pool.Returned {
					t.Errorf("%d records were taken, and %d returned", pool.Taken, pool.Returned)
				}
			}
		})
	}
}

// expose registers p at the target.
func (e initiator) expose(p []byte, rights mr.Access) wire.IOV {
	e.t.Helper()
	iov, err := e.Far.Regions.Add(p, uint8(rights), op.AnyPeer, nil, false)
	if err != nil {
		e.t.Fatal(err)
	}
	return iov
}

func part(iov wire.IOV, offset, n int) wire.IOV {
	return wire.IOV{Addr: iov.Addr + uint64(offset), Len: uint64(n), Key: iov.Key}
}

// prepare returns an operation for the caller to post. A write waits for its ack.
func (e initiator) prepare(role xfer.Role, buf []byte, ranges ...wire.IOV) *xfer.Op {
	o := e.Op(role, 0, buf[:len(buf)/2], buf[len(buf)/2:])
	o.WantsAck = role == xfer.Write
	for _, iov := range ranges {
		o.AddRange(iov)
	}
	return o
}

func (e initiator) post(role xfer.Role, buf []byte, ranges ...wire.IOV) {
	e.Link.Post(e.prepare(role, buf, ranges...))
}

// finish lets all that is under way end, with these errors, and returns the last completion.
func (e initiator) finish(want ...error) op.Completion {
	e.t.Helper()
	e.Settle()
	all := e.Completions(len(want))
	for i, c := range all {
		if !errors.Is(c.Err, want[i]) {
			e.t.Fatalf("operation %d gave %v, want %v", i, c.Err, want[i])
		}
	}
	if err := errors.Join(e.Out.Aborted, e.Far.Out.Aborted); err != nil {
		e.t.Fatalf("the connection has ended: %v", err)
	}
	return all[len(all)-1]
}

func wantBytes(t *testing.T, what string, got []byte, want ...[]byte) {
	t.Helper()
	if !bytes.Equal(got, bytes.Join(want, nil)) {
		t.Errorf("%s has the wrong bytes", what)
	}
}
