//go:build linux

package interop

import (
	"testing"

	"github.com/ringfab/ringfab/msg"
	"github.com/ringfab/ringfab/op"
)

func TestWeHoldWhatLibfabricHolds(t *testing.T) {
	inBothDirections(t, func(t *testing.T, lib libfabric, connect linker) {
		const count = 64
		l, payload := connect(t, lib, peerConfig{}), pattern(1<<20)
		from, into := l.peer.holding(payload), make([]byte, len(payload))
		for i := range count + 1 {
			l.peer.do("send", id(i), l.us, from, tag(i))
		}
		for i := count; i >= 0; i-- {
			clear(into)
			check(t, l.PostRecvMsg(msg.Recv{Bufs: [][]byte{into}, Tagged: true, Tag: uint64(i)}))
			sameBytes(t, into[:l.want(op.Recv, 0).Len], payload)
		}
	})
}

// Without a rendezvous, the first of these messages would stop the peer's connection.
func TestWeStartARendezvous(t *testing.T) {
	withRendezvous(t, func(t *testing.T, lib libfabric, connect linker) {
		const saved = 16 << 10
		l := connect(t, lib, peerConfig{env: []string{"FI_TCP_MAX_SAVED_SIZE=16384"}, rendezvousFrom: saved})
		sizes := []int{1 << 20, saved + 1, 100_000, saved, 100}
		for i, size := range sizes {
			check(t, l.PostSendMsg(msg.Send{
				Bufs: [][]byte{pattern(size)}, ID: uint64(i), Tagged: true, Tag: uint64(i), HasData: true, Data: someData,
				Level: op.Local + op.Level(i%2),
			}))
		}
		l.want(op.Send, 4)
		l.rdm.Cancel(2) // libfabric has been told of it, so it goes from a copy
		l.want(op.Send, 2)
		for i := len(sizes) - 1; i >= 0; i-- {
			into := l.peer.empty(sizes[i])
			l.peer.do("recv", id(i), into, tag(i))
			c := l.peer.want("recv", id(i))
			sameBytes(t, into.bytes[:c.len], pattern(sizes[i]))
			same(t, "the CQ data", c.data, someData)
			if i != 4 && i != 2 {
				l.want(op.Send, uint64(i))
			}
		}
		check(t, l.Flush(l.ctx))
	})
}
