//go:build linux

package interop

import (
	"testing"

	"github.com/ringfab/ringfab/fabric"
	"github.com/ringfab/ringfab/msg"
	"github.com/ringfab/ringfab/op"
	"github.com/ringfab/ringfab/rma"
)

const someTag = 0x8877665544332211

func TestTags(t *testing.T) {
	with := func(env ...string) func(*testing.T, libfabric, linker) {
		return func(t *testing.T, lib libfabric, connect linker) {
			for name, test := range map[string]func(*testing.T, *link){
				"ours of every size":   ourTagsOfEverySize,
				"theirs of every size": theirTagsOfEverySize,
				"ours unexpected":      ourUnexpectedTags,
				"theirs unexpected":    theirUnexpectedTags,
				"theirs truncated":     theirTruncatedTag,
			} {
				t.Run(name, func(t *testing.T) { test(t, connect(t, lib, peerConfig{env: env})) })
			}
		}
	}
	t.Run("eager", func(t *testing.T) { inBothDirections(t, with()) })
	t.Run("rendezvous", func(t *testing.T) { withRendezvous(t, with("FI_TCP_MAX_SAVED_SIZE=16384")) })
}

func ourTagsOfEverySize(t *testing.T, l *link) {
	reported := tag(someTag)
	if l.peer.isNet {
		reported &^= 1 << 63 // it matches on that bit, and clears it in the completion
	}
	for _, size := range sizes {
		payload, into := pattern(size), l.peer.empty(size+1)
		l.peer.do("recv", id(1), l.us, into, tag(someTag&^0xff), ignore(0xff))
		check(t, l.PostSendMsg(msg.Send{
			Bufs: [][]byte{payload}, ID: 2, Level: op.Delivered, Tagged: true, Tag: someTag, HasData: true, Data: someData,
		}))
		l.want(op.Send, 2)
		c := l.peer.want("recv", 1)
		sameBytes(t, into.bytes[:c.len], payload)
		same(t, "the tag", c.tag, reported)
		same(t, "the CQ data", c.data, someData)
		same(t, "the sender", c.source, l.us)
	}
}

func theirTagsOfEverySize(t *testing.T, l *link) {
	for _, size := range sizes {
		for _, level := range []string{"", "delivery"} {
			payload, into := pattern(size), make([]byte, size)
			check(t, l.PostRecvMsg(msg.Recv{
				Bufs: [][]byte{into}, ID: 1, From: l.them, Tagged: true, Tag: someTag &^ 0xff, Ignore: 0xff,
			}))
			l.peer.do("send", id(2), l.us, l.peer.holding(payload), tag(someTag), cqData(someData), level)
			c := l.want(op.Recv, 1)
			l.peer.want("send", 2)
			sameBytes(t, into[:c.Len], payload)
			same(t, "the tag", c.Tag, someTag)
			same(t, "the CQ data", c.Data, someData)
		}
	}
}

func ourUnexpectedTags(t *testing.T, l *link) {
	count, size := 10, 1000
	if l.peer.isNet { // it stops reading at a fifth such message, or at one of over 128 bytes
		count, size = 4, 125
	}
	for i := range uint64(count) {
		check(t, l.PostSendMsg(msg.Send{Bufs: [][]byte{pattern(size + int(i))}, ID: i, Tagged: true, Tag: i, Level: op.Delivered}))
		l.want(op.Send, i)
	}
	for i := count - 1; i >= 0; i-- {
		into := l.peer.empty(2000)
		l.peer.do("recv", id(i), into, tag(i))
		sameBytes(t, into.bytes[:l.peer.want("recv", id(i)).len], pattern(size+i))
	}
}

// With rendezvous, the larger ones are asked for in the reverse of their order.
func theirUnexpectedTags(t *testing.T, l *link) {
	early := []int{0, 100, 20_000, 200, 300_000, 17_000}
	for i, size := range early {
		l.peer.do("send", id(i), l.us, l.peer.holding(pattern(size)), tag(i), "delivery")
	}
	// Once this message is here, so are all those, or their announcements.
	check(t, l.PostRecvMsg(msg.Recv{ID: 99}))
	l.peer.do("send", id(99), l.us)
	l.want(op.Recv, 99)

	for i := len(early) - 1; i >= 0; i-- {
		into := make([]byte, early[i])
		recv := msg.Recv{Bufs: [][]byte{into}, ID: 1, Tagged: true, Tag: uint64(i)}
		if peeked, found := l.rdm.Peek(recv); !found || peeked.Len+peeked.Excess != early[i] {
			t.Fatalf("peek at tag %d: %+v, %t; want %d bytes", i, peeked, found, early[i])
		}
		check(t, l.PostRecvMsg(recv))
		sameBytes(t, into[:l.want(op.Recv, 1).Len], pattern(early[i]))
	}
	for range len(early) + 1 {
		same(t, "the error of their send", l.peer.completion().errno, 0)
	}
}

func theirTruncatedTag(t *testing.T, l *link) {
	payload, into := pattern(100_000), make([]byte, 1000)
	check(t, l.PostRecvMsg(msg.Recv{Bufs: [][]byte{into}, Tagged: true}))
	l.peer.do("send", id(1), l.us, l.peer.holding(payload), tag(0), "delivery")
	c := l.completion()
	wantError(t, "the receive", c.Err, op.ErrTruncated)
	sameBytes(t, into[:c.Len], payload[:len(into)])
	l.peer.want("send", 1)
	l.receiveFromPeer(pattern(50))
}

// The setting must really switch rendezvous on, or TestTags proves nothing about it.
func TestRendezvousLeavesTheBytesWithTheSender(t *testing.T) {
	withRendezvous(t, func(t *testing.T, lib libfabric, connect linker) {
		l := connect(t, lib, peerConfig{env: []string{"FI_TCP_MAX_SAVED_SIZE=16384"}})
		payload, into := pattern(1<<20), make([]byte, 1<<20)
		l.peer.do("send", id(1), l.us, l.peer.holding(payload), tag(5))
		l.receiveFromPeer(pattern(8)) // overtakes it
		if received := l.rdm.Stats().BytesReceived; received >= uint64(len(payload)) {
			t.Errorf("received %d bytes before any receive matched", received)
		}
		check(t, l.PostRecvMsg(msg.Recv{Bufs: [][]byte{into}, ID: 2, Tagged: true, Tag: 5}))
		sameBytes(t, into[:l.want(op.Recv, 2).Len], payload)
		l.peer.want("send", 1)
	})
}

func TestTheirMultiReceive(t *testing.T) {
	inBothDirections(t, func(t *testing.T, lib libfabric, connect linker) {
		l := connect(t, lib, peerConfig{})
		const count, size = 3, 20_000
		payload, into := pattern(count*size), l.peer.empty(count*size)
		l.peer.do("recv", id(1), into, "multi")
		for i := range count {
			check(t, l.PostSendMsg(msg.Send{Bufs: [][]byte{payload[i*size:][:size]}, Silent: true}))
			c := l.peer.want("recv", 1)
			same(t, "the length", c.len, size)
			same(t, "the release", c.released, i == count-1)
		}
		sameBytes(t, into.bytes, payload)
	})
}

func TestSimultaneousConnectsLoseNothing(t *testing.T) {
	onEachRDM(t, func(t *testing.T, lib libfabric) {
		for range 10 { // the ports, and so the winner, differ from round to round
			t.Run("round", func(t *testing.T) {
				t.Parallel()
				l := introduce(t, lib, peerConfig{})
				payload, here, there := pattern(100), make([]byte, 100), l.peer.empty(100)
				l.peer.do("recv", id(1), there)
				check(t, l.PostRecvMsg(msg.Recv{Bufs: [][]byte{here}, ID: 2}))
				check(t, l.PostSendMsg(msg.Send{Bufs: [][]byte{payload}, Silent: true}))
				l.peer.do("send", id(3), l.us, l.peer.holding(payload))

				sameBytes(t, here[:l.want(op.Recv, 2).Len], payload)
				for range 2 {
					same(t, "their error", l.peer.completion().errno, 0)
				}
				sameBytes(t, there.bytes, payload)
				l.sendToPeer(payload)
			})
		}
	})
}

func TestAStrangerIsIdentifiedAndAnswered(t *testing.T) {
	onEachRDM(t, func(t *testing.T, lib libfabric) {
		o, p := open(t), lib.start(t, peerConfig{rdm: true, ipv6: true})
		rdm := must(o.domain.OpenRDM(p.anyPort(), fabric.RDMConfig{}))(t)
		payload, here, there := pattern(100), make([]byte, 100), p.empty(100)
		p.do("send", id(1), address(p.do("insert", rdm.Addr())), p.holding(payload))
		p.want("send", 1)
		n, stranger, err := rdm.Recv(o.ctx, here)
		check(t, err)
		addr, _ := rdm.Lookup(stranger)
		same(t, "the stranger's address", addr, p.listen())

		p.do("recv", id(2), there)
		check(t, rdm.Send(o.ctx, stranger, here[:n]))
		sameBytes(t, there.bytes[:p.want("recv", 2).len], payload)
		same(t, "the number of connections", rdm.Stats().Connections, 1)
	})
}

func TestTheirExitFailsDirectedReceives(t *testing.T) {
	inBothDirections(t, func(t *testing.T, lib libfabric, connect linker) {
		l := connect(t, lib, peerConfig{})
		check(t, l.PostRecvMsg(msg.Recv{ID: 1, From: l.them}))
		l.peer.exit()
		if c := l.completion(); c.ID != 1 || c.Err == nil {
			t.Errorf("got %+v, want the receive's failure", c)
		}
	})
}

// An atomic may be posted before the handshake has shown who the peer is.
func TestAnAtomicNeverReachesAStockRDM(t *testing.T) {
	onEachRDM(t, func(t *testing.T, lib libfabric) {
		l := introduce(t, lib, peerConfig{})
		add := rma.Atomic{Op: rma.Add, Operand: 1, Remote: l.peer.register(l.peer.empty(8), "readable writable")}
		for _, when := range []string{"while connecting", "when connected"} {
			_, err := l.rdm.Atomic(l.ctx, l.them, add)
			wantError(t, when, err, op.ErrUnsupported)
			l.sendToPeer(pattern(8))
		}
	})
}
