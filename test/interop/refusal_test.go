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

func TestWhatAStockPeerCannotTakeStaysHere(t *testing.T) {
	inBothRoles(t, func(t *testing.T, lib libfabric, connect linker) {
		l := connect(t, lib, peerConfig{})
		word := l.peer.register(l.peer.empty(8), "readable writable")
		five := []mr.Remote{word, word, word, word, word}
		bufs := [][]byte{make([]byte, 40)}

		wantError(t, "a tag", l.PostSendMsg(msg.Send{Bufs: bufs, Tagged: true}), op.ErrUnsupported)
		wantError(t, "an atomic", l.PostAtomic(rma.Atomic{Op: rma.Add, Remote: word}), op.ErrUnsupported)
		wantError(t, "a write of five ranges", l.PostWriteMsg(rma.Write{Bufs: bufs, Remotes: five}), op.ErrInvalid)
		wantError(t, "a read of five ranges", l.PostReadMsg(rma.Read{Bufs: bufs, Remotes: five}), op.ErrInvalid)
		wantError(t, "a write beyond its range", l.PostWriteMsg(rma.Write{Bufs: bufs, Remotes: five[:1]}), op.ErrInvalid)
		l.sendToPeer(pattern(64))
		l.receiveFromPeer(pattern(64))
	})
}

// badAccesses each give a range that may not be written.
var badAccesses = map[string]func(writable, readOnly mr.Remote) mr.Remote{
	"no such key":   func(w, _ mr.Remote) mr.Remote { w.Key++; return w },
	"out of bounds": func(w, _ mr.Remote) mr.Remote { w.Addr++; return w },
	"no right":      func(_, r mr.Remote) mr.Remote { return r },
}

func withEachBadAccess(t *testing.T, test func(t *testing.T, l *link, spoil func(writable, readOnly mr.Remote) mr.Remote)) {
	onEachRelease(t, func(t *testing.T, lib libfabric) {
		for name, spoil := range badAccesses {
			t.Run(name, func(t *testing.T) { test(t, weDial(t, lib, peerConfig{}), spoil) })
		}
	})
}

// libfabric's protocol has no way to say no but to hang up.
func TestTheirRefusalEndsTheConnection(t *testing.T) {
	withEachBadAccess(t, func(t *testing.T, l *link, spoil func(_, _ mr.Remote) mr.Remote) {
		target := l.peer.empty(64)
		remote := spoil(l.peer.register(target, "writable"), l.peer.register(target, "readable"))
		wantError(t, "the write", l.endpoint.Write(l.ctx, pattern(64), remote), op.ErrOutcomeUnknown)
		l.wantEvent(fabric.EventShutdown)
		sameBytes(t, target.bytes, make([]byte, 64))
	})
}

func TestOurRefusalEndsTheConnection(t *testing.T) {
	withEachBadAccess(t, func(t *testing.T, l *link, spoil func(_, _ mr.Remote) mr.Remote) {
		target := make([]byte, 64)
		remote := spoil(l.register(target, mr.RemoteWrite), l.register(target, mr.RemoteRead))
		l.peer.do("write", id(1), l.peer.holding(pattern(64)), remote, "delivery")
		l.peer.wantEvent("shutdown", nil)
		if c := l.peer.completion(); c.errno == 0 {
			t.Errorf("the peer's write succeeded: %+v", c)
		}
		wantError(t, "the connection's end", l.wantEvent(fabric.EventShutdown).Err, op.ErrAccess)
		sameBytes(t, target, make([]byte, 64))
	})
}
