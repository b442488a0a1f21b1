package rpc_test

import (
	"context"
	"encoding/binary"
	"errors"
	"strings"
	"testing"

	"github.com/ringfab/ringfab/cm"
	"github.com/ringfab/ringfab/fabric"
	"github.com/ringfab/ringfab/msg"
	"github.com/ringfab/ringfab/op"
	"github.com/ringfab/ringfab/rpc"
)

// These tests write the wire format by hand, as docs/rpc.md gives it.

var be = binary.BigEndian

func rawTerms(version byte, limit uint64) []byte {
	return be.AppendUint64(append([]byte("frpc"), version), limit)
}

func rawCall(kind byte, id uint64, method string, room uint64, rest ...byte) []byte {
	b := be.AppendUint64(be.AppendUint64(be.AppendUint64([]byte{kind}, id), 0), room)
	return append(append(append(b, byte(len(method)), 0, 0, 0), method...), rest...)
}

type rawClient struct {
	*fabric.Endpoint
	t *testing.T
}

func dialRaw(t *testing.T, addr string) rawClient {
	later := append(rawTerms(9, 1<<30), "and more"...)
	return rawClient{must(openDomain(t).Dial(t.Context(), addr, fabric.EndpointConfig{Data: later})), t}
}

func (c rawClient) call(id uint64, method string, room uint64) {
	check(c.t, c.Send(c.t.Context(), rawCall(1, id, method, room)))
}

func (c rawClient) status(id uint64) uint64 {
	return must(c.RecvMsg(c.t.Context(), msg.Recv{Tagged: true, Tag: id})).Data >> 56
}

func TestALaterClientIsServedInThisVersion(t *testing.T) {
	s := serve(t, rpc.ServerConfig{MaxRequest: 1 << 20, MaxCallsPerClient: 7, Handlers: handlers{"echo": echo}})
	c := dialRaw(t, s.addr)
	if got := c.PeerData(); string(got) != string(rawTerms(1, 7)) {
		t.Errorf("the server's terms are %x", got)
	}
	remote := func(length uint64) []byte { return be.AppendUint64(be.AppendUint64(make([]byte, 8), length), 1) }
	check(t, c.Send(t.Context(), rawCall(2, 1, "echo", 0, remote(1<<63)...)))
	check(t, c.Send(t.Context(), rawCall(2, 2, "echo", 0, remote(100)...)))
	check(t, c.Send(t.Context(), be.AppendUint64([]byte{3}, 77)))
	c.call(3, "echo", 0)
	if tooLarge, badKey, good := c.status(1), c.status(2), c.status(3); tooLarge != 5 || badKey != 6 || good != 0 {
		t.Errorf("got the statuses %d, %d and %d", tooLarge, badKey, good)
	}
}

func TestAClientBeyondItsWindowIsNotRead(t *testing.T) {
	g := newGate(t)
	s := serve(t, rpc.ServerConfig{MaxCallsPerClient: 2, Handlers: g.handlers()})
	c := dialRaw(t, s.addr)
	for id := range uint64(10) {
		c.call(id, "gate", 0)
	}
	until(t, "the rest is held", func() bool { return s.domain.Stats().HeldMessages == 7 })
	if calls := s.Stats().Calls; calls != 2 {
		t.Errorf("it has %d calls", calls)
	}
	g.open()
	if status := c.status(9); status != 0 {
		t.Errorf("the last call has the status %d", status)
	}
}

func TestAClientThatBreaksTheProtocolIsDropped(t *testing.T) {
	g := newGate(t)
	s, good := pair(t, rpc.ServerConfig{Handlers: g.handlers()})
	for name, message := range map[string][]byte{
		"empty":           nil,
		"an unknown kind": rawCall(5, 2, "echo", 0),
		"cut short":       rawCall(1, 2, "echo", 0)[:30],
		"too long":        rawCall(1, 2, "echo", 0, make([]byte, 16<<10)...),
		"an id in use":    rawCall(1, 1, "echo", 0),
	} {
		c := dialRaw(t, s.addr)
		c.call(1, "gate", 0)
		inner := <-g.entered
		check(t, c.Send(t.Context(), message))
		until(t, name+" has ended the connection", func() bool { return c.Context().Err() != nil && inner.Err() != nil })
		good.mustEcho(t)
	}
	g.open()
	until(t, "each is logged", func() bool { return strings.Count(s.log.String(), "protocol error") == 5 })
}

func TestOtherProgramsAreTurnedAway(t *testing.T) {
	s, d := serve(t, rpc.ServerConfig{}), openDomain(t)
	for _, config := range []fabric.EndpointConfig{{}, {Data: rawTerms(0, 1)}, {Data: rawTerms(1, 1), Conn: cm.Options{Withhold: cm.Extended}}} {
		_, err := d.Dial(t.Context(), s.addr, config)
		if rejected, _ := errors.AsType[*cm.RejectedError](err); rejected == nil || !strings.Contains(string(rejected.Data), "package rpc") {
			t.Errorf("got %v", err)
		}
	}
}

// serveRaw accepts clients with these terms, and hands each of their calls to answer.
func serveRaw(t *testing.T, terms []byte, answer func(e *fabric.Endpoint, id uint64)) *fabric.Listener {
	listener := must(openDomain(t).Listen("127.0.0.1:0", fabric.ListenConfig{}))
	go func() {
		for message := make([]byte, 1024); ; {
			e, err := listener.Accept(t.Context(), fabric.EndpointConfig{Data: terms})
			if err != nil {
				return
			}
			if _, err := e.Recv(t.Context(), message); err == nil {
				answer(e, be.Uint64(message[1:]))
			}
		}
	}()
	return listener
}

func TestAServerThatIsNoneFailsCallsAtOnce(t *testing.T) {
	for _, terms := range [][]byte{nil, rawTerms(2, 1), rawTerms(1, 0)} {
		c := dial(t, serveRaw(t, terms, nil).Addr().String(), rpc.ClientConfig{})
		wantFailure(t, c.try(t.Context(), "echo", nil), op.ErrProtocol, op.ErrNotSent)
	}
}

func TestAServerThatBreaksTheProtocolIsDropped(t *testing.T) {
	notice := func(status, length uint64) msg.Send { return msg.Send{HasData: true, Data: status<<56 | length} }
	body := func(n int) msg.Send { return msg.Send{Bufs: [][]byte{make([]byte, n)}} }
	for name, messages := range map[string][]msg.Send{
		"a reply beyond its room": {body(1)},
		"an unknown status":       {notice(11, 0)},
		"a reply beyond MaxReply": {notice(0, 1<<50)},
		"an error without a code": {notice(1, 3), body(3)},
		"an endless text":         {notice(3, 1<<20)},
		"a short body":            {notice(0, 9), body(8)},
		"a long body":             {notice(0, 9), body(10)},
		"two notices":             {notice(0, 9), notice(0, 9)},
	} {
		t.Run(name, func(t *testing.T) {
			listener := serveRaw(t, rawTerms(1, 1), func(e *fabric.Endpoint, id uint64) {
				for _, m := range messages {
					m.Tagged, m.Tag = true, id
					_ = e.SendMsg(context.Background(), m) // the client may have had enough
				}
			})
			c := dial(t, listener.Addr().String(), rpc.ClientConfig{})
			for range 2 {
				wantFailure(t, c.try(t.Context(), "echo", nil), op.ErrProtocol, op.ErrOutcomeUnknown)
			}
			if stats := c.domain.Stats(); stats.Dialed != 2 || stats.Connections != 0 {
				t.Errorf("%d of %d connections are left", stats.Connections, stats.Dialed)
			}
		})
	}
}
