//go:build linux

package interop

import (
	"errors"
	"fmt"
	"testing"

	"github.com/ringfab/ringfab/cm"
	"github.com/ringfab/ringfab/fabric"
	"github.com/ringfab/ringfab/msg"
	"github.com/ringfab/ringfab/op"
)

// withPrivateData runs test with a request and an answer of each telling length.
func withPrivateData(t *testing.T, test func(t *testing.T, o *ours, p *peer, request, answer []byte)) {
	onEachRelease(t, func(t *testing.T, lib libfabric) {
		for _, n := range []int{0, 1, cm.MaxStockData} {
			t.Run(fmt.Sprint(n, " bytes"), func(t *testing.T) {
				both := pattern(2 * n)
				test(t, open(t), lib.start(t, peerConfig{}), both[:n], both[n:])
			})
		}
	})
}

func TestTheyAccept(t *testing.T) {
	withPrivateData(t, func(t *testing.T, o *ours, p *peer, request, answer []byte) {
		endpoint := must(o.domain.PostDial(p.listen(), o.endpointConfig(request)))(t)
		p.wantEvent("request", request)
		p.do("accept", private(answer))
		sameBytes(t, o.wantEvent(fabric.EventConnected).Data, answer)
		sameBytes(t, endpoint.PeerData(), answer)
		same(t, "the set of capabilities", endpoint.Caps(), 0)
	})
}

func TestTheyReject(t *testing.T) {
	withPrivateData(t, func(t *testing.T, o *ours, p *peer, request, answer []byte) {
		must(o.domain.PostDial(p.listen(), o.endpointConfig(request)))(t)
		p.wantEvent("request", request)
		p.do("reject", private(answer))
		err := o.wantEvent(fabric.EventFailed).Err
		rejected, ok := errors.AsType[*cm.RejectedError](err)
		if !ok {
			t.Fatalf("got %v, want a rejection", err)
		}
		sameBytes(t, rejected.Data, answer)
	})
}

func TestWeAccept(t *testing.T) {
	withPrivateData(t, func(t *testing.T, o *ours, p *peer, request, answer []byte) {
		pending := o.request(p, request)
		sameBytes(t, pending.Data(), request)
		same(t, "the set of capabilities", pending.Caps(), 0)
		config := o.endpointConfig(answer)
		config.Conn.AwaitConfirm = true // which a stock client is not held to
		must(pending.Accept(o.ctx, o.domain, config))(t)
		p.wantEvent("connected", answer)
	})
}

func TestWeReject(t *testing.T) {
	withPrivateData(t, func(t *testing.T, o *ours, p *peer, request, answer []byte) {
		check(t, o.request(p, request).Reject(answer))
		p.wantEvent("refused", answer)
	})
}

func TestLongPrivateDataNeverReachesAStockServer(t *testing.T) {
	onEachRelease(t, func(t *testing.T, lib libfabric) {
		o, p := open(t), lib.start(t, peerConfig{})
		server := p.listen()
		for _, n := range []int{cm.MaxStockData + 1, cm.MaxData} {
			_, err := o.domain.Dial(o.ctx, server.String(), fabric.EndpointConfig{Data: pattern(n)})
			if err == nil || o.ctx.Err() != nil {
				t.Fatalf("dial with %d bytes: %v, want a prompt failure", n, err)
			}
		}
		// The first request that its application sees is this one.
		endpoint := must(o.domain.PostDial(server, o.endpointConfig([]byte("short"))))(t)
		p.wantEvent("request", []byte("short"))
		p.do("accept")
		connected(o, endpoint, p).sendToPeer(pattern(64))
	})
}

func TestLongPrivateDataNeverReachesAStockClient(t *testing.T) {
	onEachRelease(t, func(t *testing.T, lib libfabric) {
		o, p := open(t), lib.start(t, peerConfig{})
		pending := o.request(p, nil)
		same(t, "the limit", pending.MaxData(), cm.MaxStockData)
		long := pattern(cm.MaxStockData + 1)
		if err := pending.Reject(long); err == nil {
			t.Fatal("rejected with too much data")
		}
		if _, err := pending.PostAccept(o.domain, o.endpointConfig(long)); err == nil {
			t.Fatal("accepted with too much data")
		}
		endpoint := must(pending.PostAccept(o.domain, o.endpointConfig(nil)))(t)
		connected(o, endpoint, p).sendToPeer(pattern(64))
	})
}

func TestRequiredCapabilityIsNotOffered(t *testing.T) {
	onEachRelease(t, func(t *testing.T, lib libfabric) {
		o, p := open(t), lib.start(t, peerConfig{})
		config := o.endpointConfig(nil)
		config.Conn.Require = cm.Atomics
		must(o.domain.PostDial(p.listen(), config))(t)
		p.wantEvent("request", nil)
		p.do("accept")
		wantError(t, "dial", o.wantEvent(fabric.EventFailed).Err, op.ErrNotOffered)
	})
}

func TestIPv6(t *testing.T) {
	inBothRoles(t, func(t *testing.T, lib libfabric, connect linker) {
		l := connect(t, lib, peerConfig{ipv6: true})
		same(t, "the peer's address", l.endpoint.PeerAddr().Addr(), l.peer.ip)
		l.sendToPeer(pattern(100))
		l.receiveFromPeer(pattern(101))
	})
}

func TestOurShutdownFlushes(t *testing.T) {
	inBothRoles(t, func(t *testing.T, lib libfabric, connect linker) {
		l := connect(t, lib, peerConfig{})
		payload := pattern(large)
		into := l.peer.empty(large)
		l.peer.do("recv", id(1), into)
		check(t, l.endpoint.PostSend(payload, 2))
		check(t, l.endpoint.Shutdown(l.ctx))
		l.want(op.Send, 2)
		sameBytes(t, into.bytes[:l.peer.want("recv", 1).len], payload)
		l.peer.wantEvent("shutdown", nil)
		l.wantEvent(fabric.EventShutdown)
	})
}

func TestOurCloseIsTheirShutdown(t *testing.T) {
	inBothRoles(t, func(t *testing.T, lib libfabric, connect linker) {
		l := connect(t, lib, peerConfig{})
		check(t, l.endpoint.Close())
		l.peer.wantEvent("shutdown", nil)
	})
}

func TestTheirShutdownFollowsTheirLastMessage(t *testing.T) {
	inBothRoles(t, func(t *testing.T, lib libfabric, connect linker) {
		l := connect(t, lib, peerConfig{})
		payload, into := pattern(1000), make([]byte, 1000)
		check(t, l.PostRecvMsg(msg.Recv{Bufs: [][]byte{into}, ID: 1}))
		check(t, l.PostRecvMsg(msg.Recv{Bufs: [][]byte{make([]byte, 1)}, ID: 2}))
		l.peer.do("send", id(3), l.peer.holding(payload))
		l.peer.want("send", 3)
		l.peer.do("shutdown")

		sameBytes(t, into[:l.want(op.Recv, 1).Len], payload)
		wantError(t, "the spare receive", l.completion().Err, op.ErrShutdown)
		l.wantEvent(fabric.EventShutdown)
	})
}
