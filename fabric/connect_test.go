package fabric_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"syscall"
	"testing"
	"time"

	"github.com/ringfab/ringfab/cm"
	"github.com/ringfab/ringfab/fabric"
	"github.com/ringfab/ringfab/internal/testenv"
	"github.com/ringfab/ringfab/op"
)

func TestHandshakeAsEvents(t *testing.T) {
	for _, host := range []string{"127.0.0.1", "[::1]"} {
		t.Run(host, func(t *testing.T) {
			eachEngine(t, func(t *testing.T, config fabric.Config) {
				client, server, door := newEnd(t, config), newEnd(t, config), newEnd(t, config)
				ln := must(door.domain.Listen(host+":0", fabric.ListenConfig{EQ: door.eq}))
				question, answer := pattern(cm.MaxData, 1), pattern(cm.MaxData, 2)
				client.config.DataFor = func(r fabric.Route) ([]byte, error) {
					copy(question, r.Interface)
					return question, nil
				}
				dialed := must(client.domain.PostDial(ln.Addr(), client.config))
				check(t, dialed.PostSend([]byte("early"), 1))

				request := expectEvent(t, door.eq, fabric.EventRequest).Request
				route := must(request.Route())
				if !bytes.Equal(request.Data(), question) || string(question[:2]) != "lo" || route.Interface != "lo" || route.Addr != ln.Addr() {
					t.Fatalf("the request came by %+v with other data", route)
				}
				server.config.Data = answer
				accepted := must(request.PostAccept(server.domain, server.config))
				expectEvent(t, server.eq, fabric.EventConnected)
				if e := expectEvent(t, client.eq, fabric.EventConnected); e.Endpoint != dialed || !bytes.Equal(e.Data, answer) {
					t.Fatal("the client got another answer")
				}
				if dialed.LocalAddr() != request.PeerAddr() || accepted.PeerAddr() != dialed.LocalAddr() || accepted.LocalAddr() != dialed.PeerAddr() {
					t.Errorf("addresses %v-%v and %v-%v", dialed.LocalAddr(), dialed.PeerAddr(), accepted.LocalAddr(), accepted.PeerAddr())
				}
				check(t, door.domain.Close())
				if n := must(accepted.Recv(bounded(t), make([]byte, 9))); n != len("early") {
					t.Errorf("received %d bytes", n)
				}
				wantErr(t, request.Reject(nil), op.ErrClosed)
			})
		})
	}
}

func TestWhyADialFails(t *testing.T) {
	eachEngine(t, func(t *testing.T, config fabric.Config) {
		ctx, client, server := bounded(t), openDomain(t, config), openDomain(t, config)
		listen := func(config fabric.ListenConfig) *fabric.Listener { return must(server.Listen("127.0.0.1:0", config)) }
		plain := func(serve func(net.Conn)) string {
			ln := must(net.Listen("tcp", "127.0.0.1:0"))
			served := background(func() error {
				c, err := ln.Accept()
				if err == nil {
					_, err = c.Read(make([]byte, 32))
					serve(c)
				}
				return errors.Join(err, c.Close(), ln.Close())
			})
			t.Cleanup(func() { check(t, served()) })
			return ln.Addr().String()
		}
		closed, stockServer, rejecting := listen(fabric.ListenConfig{}), listen(fabric.ListenConfig{Conn: asStock}), listen(fabric.ListenConfig{})
		check(t, closed.Close())
		rejected := background(func() error { return must(rejecting.NextRequest(ctx)).Reject([]byte("busy")) })
		accepted := background(func() error { return must(stockServer.Accept(ctx, fabric.EndpointConfig{})).Close() })
		for _, tc := range []struct {
			name, addr string
			config     fabric.EndpointConfig
			want       error
		}{
			{"nobody listens", closed.Addr().String(), fabric.EndpointConfig{}, op.ErrNoListener},
			{"rejected", rejecting.Addr().String(), fabric.EndpointConfig{}, op.ErrRejected},
			{"long data to a stock server", stockServer.Addr().String(), fabric.EndpointConfig{Data: make([]byte, 257)}, op.ErrNotOffered},
			{"we require", stockServer.Addr().String(), fabric.EndpointConfig{Conn: cm.Options{Require: cm.Tagged}}, op.ErrNotOffered},
			{"they require", listen(fabric.ListenConfig{Conn: cm.Options{Require: cm.Atomics}}).Addr().String(),
				fabric.EndpointConfig{Conn: cm.Options{Withhold: cm.Atomics}}, op.ErrNotOffered},
			{"request expires", listen(fabric.ListenConfig{RequestTimeout: time.Millisecond}).Addr().String(), fabric.EndpointConfig{}, op.ErrTimedOut},
			{"we tire", listen(fabric.ListenConfig{}).Addr().String(), fabric.EndpointConfig{Conn: cm.Options{ConnectTimeout: time.Millisecond}}, op.ErrTimedOut},
			{"hang-up", plain(func(net.Conn) {}), fabric.EndpointConfig{}, op.ErrReset},
			{"another protocol", plain(func(c net.Conn) { fmt.Fprint(c, "SSH-2.0\r\n") }), fabric.EndpointConfig{}, op.ErrProtocol},
			{"too much data", rejecting.Addr().String(), fabric.EndpointConfig{Data: make([]byte, cm.MaxData+1)}, op.ErrInvalid},
			{"no port", "127.0.0.1", fabric.EndpointConfig{}, op.ErrInvalid},
		} {
			_, err := client.Dial(ctx, tc.addr, tc.config)
			if !errors.Is(err, tc.want) {
				t.Errorf("%s: got %v, want %v", tc.name, err, tc.want)
			}
			if rejection, ok := errors.AsType[*cm.RejectedError](err); ok && string(rejection.Data) != "busy" {
				t.Errorf("rejected with %q", rejection.Data)
			}
		}
		check(t, errors.Join(rejected(), accepted()))
	})
}

func TestUnreachable(t *testing.T) {
	if !testenv.InNamespace(t) {
		return
	}
	eachEngine(t, func(t *testing.T, config fabric.Config) {
		_, err := openDomain(t, config).Dial(bounded(t), "192.0.2.1:1", fabric.EndpointConfig{})
		wantErr(t, err, op.ErrUnreachable)
	})
}

func TestAnswersToAStockClient(t *testing.T) {
	testenv.CheckLeaks(t)
	client, server := newEnd(t, fabric.Config{}), newEnd(t, fabric.Config{})
	ln := must(server.domain.Listen("127.0.0.1:0", fabric.ListenConfig{Conn: cm.Options{AwaitConfirm: true}}))
	client.config.Conn = asStock
	must(client.domain.PostDial(ln.Addr(), client.config))
	request := must(ln.NextRequest(bounded(t)))
	long := make([]byte, request.MaxData()+1)
	wantErr(t, request.Reject(long), op.ErrInvalid)
	_, err := request.Accept(bounded(t), nil, fabric.EndpointConfig{Data: long})
	wantErr(t, err, op.ErrInvalid)
	accepted := must(request.Accept(bounded(t), nil, fabric.EndpointConfig{Data: long[1:]}))
	if got := len(expectEvent(t, client.eq, fabric.EventConnected).Data); got != cm.MaxStockData || accepted.Caps() != 0 {
		t.Errorf("got %d bytes of data and %v", got, accepted.Caps())
	}
}

func TestARequestWhoseClientHasGone(t *testing.T) {
	eachEngine(t, func(t *testing.T, config fabric.Config) {
		client, server := newEnd(t, config), newEnd(t, config)
		ln := must(server.domain.Listen("127.0.0.1:0", fabric.ListenConfig{}))
		ctx, cancel := context.WithCancel(bounded(t))
		dialed := background(func() error {
			_, err := client.domain.Dial(ctx, ln.Addr().String(), client.config)
			return err
		})
		request := must(ln.NextRequest(ctx))
		cancel()
		wantErr(t, dialed(), context.Canceled)
		// Too much data fails without answering, and only after the check for a lost client.
		eventually(t, "the server knows", func() bool { return errors.Is(request.Reject(make([]byte, 9999)), op.ErrReset) })
		_, err := request.Accept(bounded(t), nil, server.config)
		wantErr(t, err, op.ErrReset)
		expectNoEvent(t, client.eq)
		expectNoEvent(t, server.eq)
	})
}

func TestServerWaitsForConfirmation(t *testing.T) {
	eachEngine(t, func(t *testing.T, config fabric.Config) {
		client, server := newEnd(t, config), newEnd(t, config)
		ln := must(server.domain.Listen("127.0.0.1:0", fabric.ListenConfig{Conn: cm.Options{AwaitConfirm: true}}))
		client.config.Conn.ManualConfirm = true
		dialed := must(client.domain.PostDial(ln.Addr(), client.config))
		must(must(ln.NextRequest(bounded(t))).PostAccept(nil, server.config))
		expectEvent(t, client.eq, fabric.EventConnected)
		check(t, dialed.Flush(bounded(t)))
		expectNoEvent(t, server.eq)
		check(t, dialed.Confirm())
		expectEvent(t, server.eq, fabric.EventConnected)
	})
}

func TestSourceAddressAndPortRange(t *testing.T) {
	eachEngine(t, func(t *testing.T, config fabric.Config) {
		client, server := newEnd(t, config), newEnd(t, config)
		first := must(server.domain.Listen("127.0.0.1:0", fabric.ListenConfig{}))
		port := first.Addr().Port()
		_, err := server.domain.Listen(first.Addr().String(), fabric.ListenConfig{LastPort: port})
		wantErr(t, err, syscall.EADDRINUSE)
		if next := must(server.domain.Listen(first.Addr().String(), fabric.ListenConfig{LastPort: 65535})); next.Addr().Port() <= port {
			t.Errorf("got port %d after %d", next.Addr().Port(), port)
		}
		client.config.Source = netip.MustParseAddrPort("127.0.0.9:0")
		client.config.Conn = cm.Options{SendBuffer: 1 << 16, RecvBuffer: 1 << 16, SYNRetries: 2, PeerTimeout: 5 * time.Second}
		connectEnds(t, client, server)
		if got := server.PeerAddr().Addr(); got != client.config.Source.Addr() {
			t.Errorf("the client came from %v", got)
		}
	})
}

func TestListenerSurvivesARestartAsAFile(t *testing.T) {
	eachEngine(t, func(t *testing.T, config fabric.Config) {
		client, old := newEnd(t, config), openDomain(t, config)
		ln := must(old.Listen("127.0.0.1:0", fabric.ListenConfig{}))
		file := must(ln.File())
		check(t, old.Close())
		must(client.domain.PostDial(ln.Addr(), client.config))
		again := must(openDomain(t, config).ListenFile(file, fabric.ListenConfig{}))
		check(t, file.Close())
		must(again.Accept(bounded(t), fabric.EndpointConfig{}))
		expectEvent(t, client.eq, fabric.EventConnected)
		_, err := client.domain.ListenFile(file, fabric.ListenConfig{})
		wantErr(t, err, op.ErrInvalid)
	})
}

func TestAcceptPassesOverAClientThatCannotTakeItsData(t *testing.T) {
	testenv.CheckLeaks(t)
	ctx, d := bounded(t), openDomain(t, fabric.Config{})
	ln := must(d.Listen("127.0.0.1:0", fabric.ListenConfig{}))
	accepted := background(func() error { return errOf(ln.Accept(ctx, fabric.EndpointConfig{Data: make([]byte, cm.MaxData)})) })
	wantErr(t, errOf(d.Dial(ctx, ln.Addr().String(), fabric.EndpointConfig{Conn: asStock})), op.ErrRejected)
	must(d.Dial(ctx, ln.Addr().String(), fabric.EndpointConfig{}))
	check(t, accepted())
}
