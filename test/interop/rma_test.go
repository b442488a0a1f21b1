//go:build linux

package interop

import (
	"slices"
	"testing"

	"github.com/ringfab/ringfab/mr"
	"github.com/ringfab/ringfab/op"
	"github.com/ringfab/ringfab/rma"
)

const readWrite = mr.RemoteRead | mr.RemoteWrite

func TestRMA(t *testing.T) {
	onEveryLink(t, peerConfig{}, map[string]func(*testing.T, *link){
		"ours of every size":   ourRMAOfEverySize,
		"theirs of every size": theirRMAOfEverySize,
		"our segments":         ourSegmentedRMA,
		"their segments":       theirSegmentedRMA,
		"our write options":    ourWriteOptions,
		"their write options":  theirWriteOptions,
		"a keyless write":      keylessWrite,
		"their spare ranges":   theirSpareRanges,
		"flush":                flushedWrite,
		"theirs to a file":     theirAccessToAFile,
		"ours with a file":     ourAccessWithAFile,
	})
}

func TestVirtualAddresses(t *testing.T) {
	inBothRoles(t, func(t *testing.T, lib libfabric, connect linker) {
		l := connect(t, lib, peerConfig{virtual: true})
		ourSegmentedRMA(t, l)

		payload, target := pattern(100), make([]byte, 200)
		region := must(l.domain.RegisterWith(target, readWrite, mr.Options{VirtualAddress: true, Pin: true}))(t)
		l.peer.do("write", id(1), l.peer.holding(payload), part(t, region.Remote(), 100, 200), "delivery")
		l.peer.want("write", 1)
		check(t, region.Close())
		sameBytes(t, target, append(make([]byte, 100), payload...))
	})
}

func part(t *testing.T, remote mr.Remote, from, to int) mr.Remote {
	t.Helper()
	return must(remote.Range(uint64(from), uint64(to-from)))(t)
}

func ourRMAOfEverySize(t *testing.T, l *link) {
	target := l.peer.empty(large + 3)
	whole := l.peer.register(target, "readable writable")
	for _, size := range sizes {
		payload, back := pattern(size), make([]byte, size)
		remotes := []mr.Remote{part(t, whole, 3, large+3)} // with room to spare
		check(t, l.PostWriteMsg(rma.Write{Bufs: [][]byte{payload}, Remotes: remotes, ID: 1}))
		l.want(op.Write, 1)
		sameBytes(t, target.bytes[3:][:size], payload)
		check(t, l.PostReadMsg(rma.Read{Bufs: [][]byte{back}, Remotes: remotes, ID: 2}))
		sameBytes(t, back[:l.want(op.Read, 2).Len], payload)
	}
}

func theirRMAOfEverySize(t *testing.T, l *link) {
	for _, size := range sizes {
		payload, target, back := pattern(size), make([]byte, size+3), l.peer.empty(size)
		region := must(l.domain.Register(target, readWrite))(t)
		remote := part(t, region.Remote(), 3, size+3)
		l.peer.do("write", id(1), l.us, l.peer.holding(payload), remote, "delivery")
		l.peer.want("write", 1)
		l.peer.do("read", id(2), l.us, back, remote)
		l.peer.want("read", 2)
		check(t, region.Close())
		sameBytes(t, target[3:], payload)
		sameBytes(t, back.bytes, payload)
	}
}

func theirSpareRanges(t *testing.T, l *link) {
	for _, size := range []int{100, 300_000} {
		payload, target := pattern(size), make([]byte, 2*size)
		region := must(l.domain.Register(target, readWrite))(t)
		l.peer.do("write", id(1), l.us, l.peer.holding(payload), part(t, region.Remote(), 0, size+1), part(t, region.Remote(), size+1, 2*size), "delivery")
		l.peer.want("write", 1)
		l.receiveFromPeer(pattern(8))
		check(t, region.Close())
		sameBytes(t, target, append(payload, make([]byte, size)...))
	}
}

// Four ranges of two regions, out of order: the longest header there is.
const half = 100_000

func interleave(t *testing.T, a, b mr.Remote) []mr.Remote {
	t.Helper()
	return []mr.Remote{part(t, b, 10, half), part(t, a, 1, half), part(t, b, 0, 10), part(t, a, 0, 1)}
}

func interleaved(a, b []byte) []byte { return slices.Concat(b[10:], a[1:], b[:10], a[:1]) }

func ourSegmentedRMA(t *testing.T, l *link) {
	a, b := l.peer.empty(half), l.peer.empty(half)
	remotes := interleave(t, l.peer.register(a, "readable writable"), l.peer.register(b, "readable writable"))
	payload, back := pattern(2*half), make([]byte, 2*half)
	split := func(p []byte) [][]byte { return [][]byte{p[:5], p[5:half], p[half : half+1], p[half+1:]} }

	// The read is not held back until the write completes, and still sees it.
	check(t, l.PostWriteMsg(rma.Write{Bufs: split(payload), Remotes: remotes, HasData: true, Data: someData, Silent: true}))
	check(t, l.PostReadMsg(rma.Read{Bufs: split(back), Remotes: remotes, ID: 1}))
	l.want(op.Read, 1)
	same(t, "the CQ data", l.peer.want("remote-write", 0).data, someData)
	sameBytes(t, interleaved(a.bytes, b.bytes), payload)
	sameBytes(t, back, payload)
}

func theirSegmentedRMA(t *testing.T, l *link) {
	a, b := make([]byte, half), make([]byte, half)
	r := interleave(t, l.register(a, readWrite), l.register(b, readWrite))
	from, back := l.peer.holding(pattern(2*half)), l.peer.empty(2*half)

	l.peer.do("write", id(1), l.us, from.slice(0, 5), from.slice(5, 2*half), r[0], r[1], r[2], r[3], cqData(someData))
	l.peer.want("write", 1)
	l.peer.do("read", id(2), l.us, back.slice(0, half+1), back.slice(half+1, 2*half), r[0], r[1], r[2], r[3])
	l.peer.want("read", 2)
	same(t, "the CQ data", l.want(op.RemoteWrite, 0).Data, someData)
	sameBytes(t, interleaved(a, b), from.bytes)
	sameBytes(t, back.bytes, from.bytes)
}

func ourWriteOptions(t *testing.T, l *link) {
	for i, write := range []rma.Write{{Level: op.Local}, {Level: op.Delivered}, {Inject: true}} {
		payload, target := pattern(500), l.peer.empty(500)
		write.Bufs, write.Remotes = [][]byte{payload}, []mr.Remote{l.peer.register(target, "writable")}
		write.ID, write.HasData, write.Data = 1, true, uint64(i)
		check(t, l.PostWriteMsg(write))
		l.want(op.Write, 1)
		c := l.peer.want("remote-write", 0)
		same(t, "the presence of CQ data", c.hasData, true)
		same(t, "the CQ data", c.data, cqData(i))
		sameBytes(t, target.bytes, payload)
	}
}

func theirWriteOptions(t *testing.T, l *link) {
	for _, option := range []string{"", "inject", "transmit", "delivery", "commit", "delivery commit"} {
		payload, target := pattern(100), make([]byte, 100)
		l.peer.do("write", id(1), l.us, l.peer.holding(payload), l.register(target, mr.RemoteWrite), cqData(someData), option)
		l.peer.want("write", 1)
		c := l.want(op.RemoteWrite, 0)
		same(t, "the length", c.Len, len(payload))
		same(t, "the CQ data", c.Data, someData)
		sameBytes(t, target, payload)
	}
	l.sendToPeer(nil) // an ack too many would have crashed it by now
}

func keylessWrite(t *testing.T, l *link) {
	check(t, l.PostWriteMsg(rma.Write{ID: 1, HasData: true, Data: someData}))
	l.want(op.Write, 1)
	same(t, "our CQ data", l.peer.want("remote-write", 0).data, someData)

	l.peer.do("write", id(2), l.us, cqData(7), "delivery")
	l.peer.want("write", 2)
	same(t, "their CQ data", l.want(op.RemoteWrite, 0).Data, 7)
}

func flushedWrite(t *testing.T, l *link) {
	payload, target := pattern(large), l.peer.empty(large)
	remotes := []mr.Remote{l.peer.register(target, "writable")}
	check(t, l.PostWriteMsg(rma.Write{Bufs: [][]byte{payload}, Remotes: remotes, Level: op.Local, Silent: true}))
	check(t, l.Flush(l.ctx))
	sameBytes(t, target.bytes, payload)
	l.sendToPeer(nil) // and the flush left nothing in its CQ
}
