package fabric_test

import (
	"bytes"
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/ringfab/ringfab/cm"
	"github.com/ringfab/ringfab/fabric"
	"github.com/ringfab/ringfab/internal/testenv"
	"github.com/ringfab/ringfab/internal/wire"
	"github.com/ringfab/ringfab/op"
)

// briefTimeout is for timeouts that a test wants to expire.
const briefTimeout = 50 * time.Millisecond

func rawHandshake(kind wire.ControlType) []byte {
	return (&wire.Control{Type: kind, Features: rawExtended, Window: rawWindow, Data: []byte("private")}).Append(nil)
}

// handshakeCuts are inside the header, after it, and inside the private data.
var handshakeCuts = []int{0, 1, wire.ControlSize - 1, wire.ControlSize, wire.ControlSize + 3}

func TestServerDiesInEachPhaseOfTheHandshake(t *testing.T) {
	eachEngine(t, func(t *testing.T, config fabric.Config) {
		e := newEnd(t, config)
		othersGoOn := newBystander(t, e.domain)
		ln, addr := rawListen(t)
		for death, die := range rawDeaths {
			for _, cut := range append([]int{-1}, handshakeCuts...) { // -1 is before it reads the request
				t.Run(fmt.Sprint(death, " at byte ", cut), func(t *testing.T) {
					e.Endpoint = must(e.domain.PostDial(addr, e.config))
					defer e.Close()
					check(t, e.PostSend([]byte("early"), 1))
					p := newRawPeer(t, must(ln.Accept()))
					if cut >= 0 {
						p.expectControl(wire.Request)
						p.write(rawHandshake(wire.Response)[:cut])
					}
					die(p)
					wantPeerGone(t, expectEvent(t, e.eq, fabric.EventFailed).Err)
					wantErr(t, nextCompletion(t, e.cq).Err, op.ErrReset, op.ErrNotSent)
					expectNoEvent(t, e.eq)
					othersGoOn(t)
				})
			}
		}
	})
}

func TestClientDiesInEachPhaseOfTheHandshake(t *testing.T) {
	eachEngine(t, func(t *testing.T, config fabric.Config) {
		e := newEnd(t, config)
		othersGoOn := newBystander(t, e.domain)
		ln := must(e.domain.Listen("127.0.0.1:0", fabric.ListenConfig{EQ: e.eq, Conn: cm.Options{AwaitConfirm: true}}))
		idle := len(testenv.Descriptors(t))
		awaitDropped := func(t *testing.T) {
			eventually(t, "the client's socket is closed", func() bool { return len(testenv.Descriptors(t)) == idle })
		}
		for death, die := range rawDeaths {
			for _, cut := range handshakeCuts {
				t.Run(fmt.Sprint(death, " at byte ", cut), func(t *testing.T) {
					p := rawDial(t, ln.Addr())
					p.write(rawHandshake(wire.Request)[:cut])
					eventually(t, "the client is accepted", func() bool { return len(testenv.Descriptors(t)) == idle+2 })
					die(p)
					awaitDropped(t)
					expectNoEvent(t, e.eq)
				})
			}
			t.Run(death+" before the answer", func(t *testing.T) {
				p := rawDial(t, ln.Addr())
				p.write(rawHandshake(wire.Request))
				request := expectEvent(t, e.eq, fabric.EventRequest).Request
				die(p)
				awaitDropped(t)
				_, err := request.PostAccept(nil, e.config)
				wantPeerGone(t, err)
				wantPeerGone(t, request.Reject(nil))
				expectNoEvent(t, e.eq)
			})
			t.Run(death+" before it confirms", func(t *testing.T) {
				p := rawDial(t, ln.Addr())
				p.write(rawHandshake(wire.Request))
				accepted := must(expectEvent(t, e.eq, fabric.EventRequest).Request.PostAccept(nil, e.config))
				defer accepted.Close()
				check(t, accepted.PostRecv(nil, 1))
				p.expectControl(wire.Response)
				die(p)
				wantPeerGone(t, expectEvent(t, e.eq, fabric.EventFailed).Err)
				wantPeerGone(t, nextCompletion(t, e.cq).Err)
			})
		}
		othersGoOn(t)
	})
}

func TestHandshakeTimesOutOnASilentServer(t *testing.T) {
	eachEngine(t, func(t *testing.T, config fabric.Config) {
		d, ctx := openDomain(t, config), bounded(t)
		_, addr := rawListen(t) // the kernel accepts for it
		options := cm.Options{ConnectTimeout: briefTimeout}
		_, err := d.Dial(ctx, addr.String(), fabric.EndpointConfig{Conn: options})
		wantErr(t, err, op.ErrTimedOut)

		rdm := must(d.OpenRDM("127.0.0.1:0", fabric.RDMConfig{Conn: options}))
		wantErr(t, rdm.Send(ctx, must(rdm.Insert(addr)), nil), op.ErrTimedOut, op.ErrNotSent)

		ctx, cancel := context.WithTimeout(ctx, briefTimeout)
		defer cancel()
		_, err = d.Dial(ctx, addr.String(), fabric.EndpointConfig{Conn: cm.Options{ConnectTimeout: -1}})
		wantErr(t, err, context.DeadlineExceeded)
	})
}

func TestHandshakeTimesOutOnASilentClient(t *testing.T) {
	eachEngine(t, func(t *testing.T, config fabric.Config) {
		e := newEnd(t, config)
		hasty := must(e.domain.Listen("127.0.0.1:0", fabric.ListenConfig{EQ: e.eq, Conn: cm.Options{ConnectTimeout: briefTimeout}}))
		rawDial(t, hasty.Addr()).expectHangUp()
		expectNoEvent(t, e.eq)

		ln := must(e.domain.Listen("127.0.0.1:0", fabric.ListenConfig{}))
		unconfirmed := rawDial(t, ln.Addr())
		unconfirmed.write(rawRequest(rawExtended))
		e.config.Conn = cm.Options{AwaitConfirm: true, ConnectTimeout: briefTimeout}
		_, err := must(ln.NextRequest(bounded(t))).Accept(bounded(t), nil, e.config)
		wantErr(t, err, op.ErrTimedOut)
		unconfirmed.expectHangUp()
	})
}

func TestShutdownTimesOutOnASilentPeer(t *testing.T) {
	eachEngine(t, func(t *testing.T, config fabric.Config) {
		for _, features := range []wire.Features{rawExtended, rawStock} {
			e := newEnd(t, config)
			e.config.Conn.ShutdownTimeout = briefTimeout
			connectRaw(t, e, features)
			wantErr(t, e.Shutdown(bounded(t)), op.ErrTimedOut)
		}
	})
}

func TestRefusedConnectDoesNotSpoilTheNext(t *testing.T) {
	eachEngine(t, func(t *testing.T, config fabric.Config) {
		d, ctx := openDomain(t, config), bounded(t)
		// A connected socket keeps its port from other programs, and refuses connections to it.
		occupant, _ := loopedPair(t, d, fabric.EndpointConfig{})
		for range 20 {
			_, err := d.Dial(ctx, occupant.LocalAddr().String(), fabric.EndpointConfig{})
			wantErr(t, err, op.ErrNoListener)
			newBystander(t, d)(t)
		}
	})
}

func TestClientRefusesAWrongAnswer(t *testing.T) {
	answer := func(c wire.Control) []byte { return c.Append(nil) }
	answers := map[string][]byte{
		"HTTP":                   []byte("HTTP/1.1 400 Bad Request\r\n\r\n"),
		"a request":              answer(wire.Control{Type: wire.Request}),
		"an unknown type":        answer(wire.Control{Type: 9}),
		"no window":              answer(wire.Control{Type: wire.Response, Features: rawExtended}),
		"too much data":          answer(wire.Control{Type: wire.Response, Features: rawExtended, Window: rawWindow, Data: make([]byte, cm.MaxData+1)}),
		"too much data if stock": answer(wire.Control{Type: wire.Response, Data: bytes.Repeat([]byte{1}, cm.MaxStockData+1)}),
	}
	eachEngine(t, func(t *testing.T, config fabric.Config) {
		e := newEnd(t, config)
		ln, addr := rawListen(t)
		for name, answer := range answers {
			t.Run(name, func(t *testing.T) {
				defer must(e.domain.PostDial(addr, e.config)).Close()
				p := newRawPeer(t, must(ln.Accept()))
				p.expectControl(wire.Request)
				p.write(answer)
				wantErr(t, expectEvent(t, e.eq, fabric.EventFailed).Err, op.ErrProtocol)
				p.expectHangUp()
			})
		}
	})
}
