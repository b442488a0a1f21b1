package fabric_test

import (
	"bytes"
	"net/netip"
	"os"
	"syscall"
	"testing"

	"github.com/ringfab/ringfab/cm"
	"github.com/ringfab/ringfab/fabric"
	"github.com/ringfab/ringfab/internal/testenv"
	"github.com/ringfab/ringfab/internal/wire"
	"github.com/ringfab/ringfab/op"
)

// noHandshakeTimeout shows that a real client waits for no stranger's time to run out.
var noHandshakeTimeout = cm.Options{ConnectTimeout: -1}

// admitRealClient checks that the next event at e's listener is a real client's request.
func admitRealClient(t *testing.T, e *end, addr netip.AddrPort) {
	t.Helper()
	var client *fabric.Endpoint
	ctx := bounded(t)
	dialled := background(func() (err error) {
		client, err = e.domain.Dial(ctx, addr.String(), fabric.EndpointConfig{Data: []byte("real")})
		return err
	})
	event := expectEvent(t, e.eq, fabric.EventRequest)
	if string(event.Data) != "real" {
		t.Fatalf("a request came with the data %q", event.Data)
	}
	server := must(event.Request.Accept(ctx, nil, fabric.EndpointConfig{}))
	check(t, dialled())
	mustCarry(t, client, server)
	check(t, client.Close())
	check(t, server.Close())
}

func TestListenerIgnoresJunk(t *testing.T) {
	dropped := [][]byte{
		[]byte("GET /healthz HTTP/1.1\r\nHost: localhost\r\n\r\n"),
		[]byte("\x16\x03\x01\x02\x00\x01"), // TLS
		[]byte("\n"),
		bytes.Repeat([]byte{3}, 4096),
		rawHandshake(wire.Response),
		rawHandshake(wire.Nack),
		(&wire.Control{Type: wire.Request, Data: make([]byte, 1<<16-1)}).Append(nil)[:100],
		(&wire.Control{Type: wire.Request, Features: rawExtended, Window: 1}).Append(nil),
		append(rawRequest(rawStock), "a frame before the answer"...),
	}
	eachEngine(t, func(t *testing.T, config fabric.Config) {
		e := newEnd(t, config)
		ln := must(e.domain.Listen("127.0.0.1:0", fabric.ListenConfig{EQ: e.eq, Conn: noHandshakeTimeout}))
		idle := len(testenv.Descriptors(t))
		for _, healthCheck := range rawDeaths {
			healthCheck(rawDial(t, ln.Addr()))
		}
		for _, junk := range dropped {
			p := rawDial(t, ln.Addr())
			p.write(junk)
			p.expectHangUp()
			p.hangUp()
		}
		var lingering []*rawPeer
		for _, cut := range handshakeCuts {
			p := rawDial(t, ln.Addr())
			p.write(rawHandshake(wire.Request)[:cut])
			lingering = append(lingering, p)
		}
		admitRealClient(t, e, ln.Addr())
		for _, p := range lingering {
			p.hangUp()
		}
		eventually(t, "every stranger's socket is closed", func() bool { return len(testenv.Descriptors(t)) == idle })
		expectNoEvent(t, e.eq)
	})
}

func TestRequestMayArriveAByteAtATime(t *testing.T) {
	eachEngine(t, func(t *testing.T, config fabric.Config) {
		e := newEnd(t, config)
		ln := must(e.domain.Listen("127.0.0.1:0", fabric.ListenConfig{EQ: e.eq}))
		idle := len(testenv.Descriptors(t))
		p := rawDial(t, ln.Addr())
		eventually(t, "the client is accepted", func() bool { return len(testenv.Descriptors(t)) == idle+2 })
		for _, b := range rawHandshake(wire.Request) {
			expectNoEvent(t, e.eq)
			p.write([]byte{b})
			p.awaitTaken(e.domain)
		}
		if data := expectEvent(t, e.eq, fabric.EventRequest).Data; string(data) != "private" {
			t.Errorf("the private data is %q", data)
		}
	})
}

func TestPendingHandshakesAreCapped(t *testing.T) {
	if !inOwnProcess(t) { // to wait beside other tests, and still count descriptors
		return
	}
	const limit, strangers = 8, 100
	eachEngine(t, func(t *testing.T, config fabric.Config) {
		e := newEnd(t, config)
		ln := must(e.domain.Listen("127.0.0.1:0", fabric.ListenConfig{EQ: e.eq, Conn: noHandshakeTimeout, MaxHandshakes: limit}))
		idle := len(testenv.Descriptors(t))
		var silent []*rawPeer
		for range strangers {
			silent = append(silent, rawDial(t, ln.Addr()))
		}
		for _, oldest := range silent[:strangers-limit] {
			oldest.expectHangUp()
		}
		admitRealClient(t, e, ln.Addr())
		if held := len(testenv.Descriptors(t)) - idle - strangers; held > limit {
			t.Errorf("the listener holds %d sockets, want at most %d", held, limit)
		}
	})
}

func TestUnansweredRequestsWaitInTheKernel(t *testing.T) {
	const limit, clients = 4, 40
	eachEngine(t, func(t *testing.T, config fabric.Config) {
		e := newEnd(t, config)
		ln := must(e.domain.Listen("127.0.0.1:0", fabric.ListenConfig{MaxRequests: limit}))
		idle := len(testenv.Descriptors(t))
		var waiting []*rawPeer
		var requests []*fabric.Request
		for i := range clients {
			waiting = append(waiting, rawDial(t, ln.Addr()))
			waiting[i].write(rawRequest(rawExtended))
			if i < limit {
				requests = append(requests, must(ln.NextRequest(bounded(t))))
			}
		}
		for range clients {
			e.domain.Progress()
		}
		// One accept was already armed when the limit was reached.
		if held := len(testenv.Descriptors(t)) - idle - clients; held > limit+1 {
			t.Errorf("the listener holds %d sockets, want at most %d", held, limit+1)
		}
		for i := range clients {
			if i >= limit {
				requests = append(requests, must(ln.NextRequest(bounded(t))))
			}
			check(t, requests[i].Reject(nil))
		}
		for _, p := range waiting {
			p.expectControl(wire.Nack)
		}
	})
}

// takeAllDescriptors leaves this process none to open, until release is called.
func takeAllDescriptors(t *testing.T) (release func()) {
	var taken []*os.File
	for {
		f, err := os.Open(os.DevNull)
		if err != nil {
			wantErr(t, err, syscall.EMFILE)
			break
		}
		taken = append(taken, f)
	}
	return func() {
		for _, f := range taken {
			f.Close()
		}
	}
}

func TestAcceptOutOfDescriptorsReportsAndResumes(t *testing.T) {
	if !inOwnProcess(t) {
		return
	}
	setSoftLimit(t, syscall.RLIMIT_NOFILE, 128) // now, because an accept notes the limit when it is armed
	eachEngine(t, func(t *testing.T, config fabric.Config) {
		e := newEnd(t, config)
		client, server := loopedPair(t, e.domain, fabric.EndpointConfig{})
		ln := must(e.domain.Listen("127.0.0.1:0", fabric.ListenConfig{EQ: e.eq}))
		// A socket is made ahead, since none can be later.
		fd := must(syscall.Socket(syscall.AF_INET, syscall.SOCK_STREAM, 0))
		defer syscall.Close(fd)

		release := takeAllDescriptors(t)
		defer release()
		check(t, syscall.Connect(fd, &syscall.SockaddrInet4{Addr: ln.Addr().Addr().As4(), Port: int(ln.Addr().Port())}))
		must(syscall.Write(fd, rawRequest(rawExtended)))
		for range 4 { // it keeps trying
			wantErr(t, expectEvent(t, e.eq, fabric.EventListenError).Err, syscall.EMFILE)
		}
		mustCarry(t, client, server)
		_, err := e.domain.Dial(bounded(t), ln.Addr().String(), fabric.EndpointConfig{})
		wantErr(t, err, syscall.EMFILE)
		_, err = fabric.Open(config)
		wantErr(t, err, syscall.EMFILE)

		release()
		var events [1]fabric.Event
		for events[0].Kind != fabric.EventRequest {
			must(e.eq.Wait(bounded(t), events[:]))
		}
		check(t, events[0].Request.Reject(nil))
		admitRealClient(t, e, ln.Addr())
	})
}

func TestThousandsOfSimultaneousConnects(t *testing.T) {
	if !inOwnProcess(t) {
		return
	}
	clients := shortOr(300, 5000)
	eachEngine(t, func(t *testing.T, config fabric.Config) {
		client, server, ctx := newEnd(t, config), newEnd(t, config), bounded(t)
		ln := must(server.domain.Listen("127.0.0.1:0", fabric.ListenConfig{}))
		serving := background(func() error {
			for {
				if _, err := ln.Accept(ctx, fabric.EndpointConfig{}); err != nil {
					return err
				}
			}
		})
		dialAtOnce(t, client, ln.Addr(), clients)
		eventually(t, "the server has every connection", func() bool { return server.domain.Stats().Connections == clients })
		check(t, ln.Close())
		wantErr(t, serving(), op.ErrClosed)
	})
}

func TestListenerSharedTooWidelyIsRefusedAtOnce(t *testing.T) {
	testenv.CheckLeaks(t)
	config := fabric.Config{Engine: fabric.Epoll} // both engines watch sockets in the same way
	file := must(must(openDomain(t, config).Listen("127.0.0.1:0", fabric.ListenConfig{})).File())
	defer file.Close()
	for sharing := 1; sharing <= 100; sharing++ {
		if _, err := openDomain(t, config).ListenFile(file, fabric.ListenConfig{}); sharing < 100 {
			check(t, err)
		} else {
			wantErr(t, err, op.ErrUnsupported)
		}
	}
}
