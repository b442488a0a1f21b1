//go:build linux

package interop

import (
	"testing"

	"github.com/ringfab/ringfab/msg"
	"github.com/ringfab/ringfab/op"
)

const (
	large = 6<<20 + 1 // beyond the socket's buffers and the default backlog
	// Each byte differs, so that a wrong byte order shows.
	someData = 0xf1e2d3c4b5a69788
)

// sizes lie around the points at which either library changes its method.
var sizes = []int{0, 1, 128, 129, 4096, 9001, 16385, 65537, 1 << 20, large}

// onEveryLink runs each test on a fresh link of each kind.
func onEveryLink(t *testing.T, config peerConfig, tests map[string]func(*testing.T, *link)) {
	run := func(t *testing.T, lib libfabric, connect linker) {
		for name, test := range tests {
			t.Run(name, func(t *testing.T) { test(t, connect(t, lib, config)) })
		}
	}
	t.Run("connected", func(t *testing.T) { inBothRoles(t, run) })
	t.Run("connectionless", func(t *testing.T) { inBothDirections(t, run) })
}

func TestMessages(t *testing.T) {
	onEveryLink(t, peerConfig{}, map[string]func(*testing.T, *link){
		"every size":        messagesOfEverySize,
		"our options":       ourSendOptions,
		"their options":     theirSendOptions,
		"segments":          segmentedMessages,
		"a gathered burst":  gatheredBurst,
		"before a receive":  messagesBeforeTheirReceives,
		"truncated":         truncatedMessage,
		"our multi-receive": ourMultiReceive,
	})
}

func messagesOfEverySize(_ *testing.T, l *link) {
	for _, size := range sizes {
		l.sendToPeer(pattern(size))
		l.receiveFromPeer(pattern(size))
	}
}

func ourSendOptions(t *testing.T, l *link) {
	for _, send := range []msg.Send{
		{Level: op.Local},
		{Inject: true},
		{HasData: true, Data: someData},
		{HasData: true, Level: op.Delivered},
	} {
		payload, into := pattern(300), l.peer.empty(300)
		send.Bufs, send.ID = [][]byte{payload}, 1
		l.peer.do("recv", id(2), into)
		check(t, l.PostSendMsg(send))
		l.want(op.Send, 1)
		c := l.peer.want("recv", 2)
		sameBytes(t, into.bytes[:c.len], payload)
		same(t, "the presence of CQ data", c.hasData, send.HasData)
		same(t, "the CQ data", c.data, cqData(send.Data))
	}
}

func theirSendOptions(t *testing.T, l *link) {
	for _, option := range []any{"", "inject", "transmit", "delivery", cqData(someData), cqData(0)} {
		payload, into := pattern(100), make([]byte, 100)
		check(t, l.PostRecvMsg(msg.Recv{Bufs: [][]byte{into}, ID: 1}))
		l.peer.do("send", id(2), l.us, l.peer.holding(payload), option)
		l.peer.want("send", 2)
		c := l.want(op.Recv, 1)
		sameBytes(t, into[:c.Len], payload)
		data, hasData := option.(cqData)
		same(t, "the presence of CQ data", c.HasData, hasData)
		same(t, "the CQ data", cqData(c.Data), data)
	}
}

func segmentedMessages(t *testing.T, l *link) {
	const n = 300_000
	payload, theirs, back := pattern(n), l.peer.empty(n), make([]byte, n)
	l.peer.do("recv", id(1), theirs.slice(0, 7), theirs.slice(7, 70_000), theirs.slice(70_000, n))
	check(t, l.PostSendMsg(msg.Send{Bufs: [][]byte{payload[:1], nil, payload[1:200_000], payload[200_000:]}, ID: 2}))
	l.want(op.Send, 2)
	sameBytes(t, theirs.bytes[:l.peer.want("recv", 1).len], payload)

	check(t, l.PostRecvMsg(msg.Recv{Bufs: [][]byte{back[:3], back[3:100_000], nil, back[100_000:]}, ID: 3}))
	l.peer.do("send", id(4), l.us, theirs.slice(0, 1), theirs.slice(1, 2), theirs.slice(2, 5000), theirs.slice(5000, n))
	sameBytes(t, back[:l.want(op.Recv, 3).Len], payload)
}

// Many frames share a segment, and the frame counter wraps.
func gatheredBurst(t *testing.T, l *link) {
	const count, size = 600, 24
	payload, into := pattern(count*size), l.peer.empty(count*size)
	for i := range count {
		check(t, l.PostSendMsg(msg.Send{Bufs: [][]byte{payload[i*size:][:size]}, ID: uint64(i), Level: op.Delivered}))
	}
	for i := range count {
		l.peer.do("recv", id(i), into.slice(i*size, (i+1)*size))
	}
	for i := range count {
		l.want(op.Send, uint64(i))
		l.peer.want("recv", id(i))
	}
	sameBytes(t, into.bytes, payload)
}

func messagesBeforeTheirReceives(t *testing.T, l *link) {
	for i, size := range sizes {
		l.peer.do("send", id(i), l.us, l.peer.holding(pattern(size)))
	}
	l.peer.want("send", 0) // so at least this one is early
	for _, size := range sizes {
		into := make([]byte, size)
		check(t, l.PostRecvMsg(msg.Recv{Bufs: [][]byte{into}, ID: 1}))
		sameBytes(t, into[:l.want(op.Recv, 1).Len], pattern(size))
	}
}

func truncatedMessage(t *testing.T, l *link) {
	payload, into := pattern(100_000), make([]byte, 1000)
	check(t, l.PostRecvMsg(msg.Recv{Bufs: [][]byte{into}, ID: 1}))
	l.peer.do("send", id(2), l.us, l.peer.holding(payload), "delivery")
	c := l.completion()
	wantError(t, "the receive", c.Err, op.ErrTruncated)
	same(t, "the excess", c.Excess, len(payload)-len(into))
	sameBytes(t, into[:c.Len], payload[:len(into)])
	l.peer.want("send", 2)
	l.receiveFromPeer(pattern(50))
}

func ourMultiReceive(t *testing.T, l *link) {
	check(t, l.PostRecvMsg(msg.Recv{Bufs: [][]byte{make([]byte, 4000)}, ID: 1, Multi: true, MinFree: 1500}))
	for _, size := range []int{1000, 1001, 1002} {
		l.peer.do("send", l.us, l.peer.holding(pattern(size)))
		sameBytes(t, l.want(op.Recv, 1).Buf, pattern(size))
	}
	l.want(op.Release, 1)
}
