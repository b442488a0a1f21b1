//go:build linux

package interop

import (
	"testing"

	"github.com/ringfab/ringfab/fabric"
	"github.com/ringfab/ringfab/mr"
	"github.com/ringfab/ringfab/msg"
	"github.com/ringfab/ringfab/op"
	"github.com/ringfab/ringfab/rma"
)

func TestLibfabricAndAScalableEndpoint(t *testing.T) {
	onRelease2(t, func(t *testing.T, lib libfabric) {
		l := &link{peer: lib.start(t, peerConfig{rdm: true}), ours: open(t)}
		contexts := must(fabric.OpenScalable(l.peer.anyPort(), fabric.RDMConfig{}, []fabric.ScalableContext{
			{Domain: l.domain, Queues: fabric.Queues{CQ: l.cq}}, {Domain: open(t).domain}, {Domain: open(t).domain},
		}))(t)
		l.rdm = contexts[0]
		l.meet(l.peer.listen())
		l.receiveFromPeer(pattern(8))
		for range 2 { // no context's connection replaces another's
			for _, c := range contexts {
				into := l.peer.empty(100)
				l.peer.do("recv", id(1), into)
				check(t, c.Send(l.ctx, must(c.Insert(l.peer.listen()))(t), pattern(100)))
				sameBytes(t, into.bytes[:l.peer.want("recv", 1).len], pattern(100))
			}
		}
		err := l.rdm.Flush(l.ctx, must(l.rdm.InsertScalable(l.peer.listen(), 1))(t))
		wantError(t, "naming a context of theirs", err, op.ErrNotOffered)
		l.receiveFromPeer(pattern(8))
		for _, c := range contexts {
			same(t, "the connections made", c.Stats().Dialed+c.Stats().Accepted, 1)
		}
	})
}

func TestClaimsAndFencesNeedNothingOfLibfabric(t *testing.T) {
	onRelease2(t, func(t *testing.T, lib libfabric) {
		l := introduce(t, lib, peerConfig{env: []string{"FI_TCP_MAX_SAVED_SIZE=16384"}})
		for _, size := range []int{100, 1 << 20} {
			l.peer.do("send", id(1), l.us, l.peer.holding(pattern(size)), tag(someTag))
			c, claim, err := l.rdm.Probe(l.ctx, msg.Recv{Tagged: true, Tag: someTag})
			check(t, err)
			got := make([]byte, c.Len)
			must(l.rdm.RecvMsg(l.ctx, msg.Recv{Bufs: [][]byte{got}, Claim: claim}))(t)
			sameBytes(t, got, pattern(size))
			l.peer.want("send", 1)
		}

		const size = 8 << 20
		remote, got := l.peer.register(l.peer.empty(size), "readable writable"), make([]byte, size)
		check(t, l.rdm.PostRead(l.them, got, remote, 1))
		check(t, l.PostWriteMsg(rma.Write{Bufs: [][]byte{{1}}, Remotes: []mr.Remote{must(remote.Range(size-1, 1))(t)}, ID: 2, Fence: true}))
		l.want(op.Read, 1)
		l.want(op.Write, 2)
		same(t, "the last byte that was read", got[size-1], 0)

		wantError(t, "a matched send", l.PostSendMsg(msg.Send{Level: op.Matched}), op.ErrUnsupported)
		wantError(t, "a vector", l.PostAtomic(rma.Atomic{Op: rma.Add, Operands: []float32{1}, Remote: remote}), op.ErrUnsupported)
	})
}
