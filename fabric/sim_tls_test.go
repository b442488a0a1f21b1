package fabric_test

import (
	"context"
	"testing"
	"time"

	"github.com/ringfab/ringfab/fabric"
	"github.com/ringfab/ringfab/msg"
	"github.com/ringfab/ringfab/op"
)

// The second client has spoken at once, so its time in the kernel's queue does not count against it.
func TestAFullListenerGivesEachTLSClientTenSeconds(t *testing.T) {
	w := newSimWorld(t, simSetup{Weather: simWeather{SocketBuffer: 64 << 10}, CQSize: 1, TLS: true})
	defer w.close()
	server, clients := w.addNode("server"), w.addNode("clients")
	must(server.domain.Listen(simAddr.String(), fabric.ListenConfig{EQ: server.eq, Conn: w.options(server), MaxHandshakes: 1}))
	for range 3 {
		must(clients.domain.PostDial(simAddr, w.endpointConfig(clients)))
		clients.domain.Progress()
		w.compute()
	}
	began := w.clock.Now()
	w.network.sinceData = func() time.Duration { return w.clock.Now().Sub(began) }
	for dropped := range uint64(2) {
		for server.domain.Stats().Refused == dropped {
			server.domain.Progress()
			w.clock.Advance(10 * time.Millisecond)
		}
		if waited := w.clock.Now().Sub(began).Round(time.Second); waited != time.Duration(1+dropped)*10*time.Second {
			t.Errorf("client %d was dropped after %v", dropped, waited)
		}
	}
}

func newSecuredSim(t *testing.T, setup simSetup) (w *simWorld, client, server *simEnd) {
	setup.TLS, setup.Clients, setup.CQSize, setup.Backlog = true, 1, 8, 4<<20
	w = newSimWorld(t, setup)
	t.Cleanup(w.close)
	w.build()
	return w, w.ends[0], w.ends[1]
}

// What has completed would arrive even if the process exited, as without TLS.
func TestALargeSendCompletesOnlyOnceTheKernelHasItsRecords(t *testing.T) {
	for rails, size := range []int{20 << 10, 64 << 10} {
		_, client, server := newSecuredSim(t, simSetup{Weather: simWeather{SocketBuffer: size/2 - 1<<10}, Lanes: simLanesOpen, Rails: rails})
		check(t, client.PostSend(make([]byte, size), 1))
		for range 100 {
			expectNone(t, client.node.sendCQ)
		}
		for range 100 {
			server.node.domain.Progress()
			client.node.domain.Progress()
		}
		if n := must(client.node.sendCQ.Poll(make([]op.Completion, 1))); n != 1 {
			t.Errorf("the send over %d rails has not completed", rails)
		}
	}
}

// A byte would draw a reset, which drops what the peer's kernel has yet to send.
func TestALaneThatWindsDownSendsNoCloseNotify(t *testing.T) {
	w, client, server := newSecuredSim(t, simSetup{Weather: simWeather{SocketBuffer: 1 << 20}, Lanes: simLanesOpen})
	sent := func() (n int) {
		for _, s := range w.network.sockets {
			n += s.sent
		}
		return n
	}
	check(t, client.PostSendMsg(msg.Send{Bufs: [][]byte{make([]byte, 900<<10)}, Unordered: true}))
	for client.Stats().Sends == 0 {
		client.node.domain.Progress()
	}
	check(t, client.Close())
	before := sent()
	for server.Context().Err() == nil {
		server.node.domain.Progress()
	}
	if after := sent(); after != before || server.Stats().HeldMessages != 1 {
		t.Errorf("the server has sent %d bytes, and has %+v", after-before, server.Stats())
	}
}

func TestARecordThatArrivesSlowlyCountsAsAHeartbeat(t *testing.T) {
	w, client, server := newSecuredSim(t, simSetup{Weather: simWeather{SocketBuffer: 200}, Heartbeat: simHeartbeat})
	check(t, server.PostSend(make([]byte, 16<<10), 1))
	for client.Stats().HeldBytes == 0 || server.Stats().Sends == 0 {
		server.node.domain.Progress()
		for range 8 { // until nothing is unread, which would excuse the silence
			client.node.domain.Progress()
		}
		w.clock.Advance(simHeartbeat / 8)
		check(t, context.Cause(client.Context()))
	}
}
