package fabric_test

import (
	"bufio"
	"bytes"
	"context"
	"fmt"
	"io"
	"log/slog"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/ringfab/ringfab/cm"
	"github.com/ringfab/ringfab/fabric"
	"github.com/ringfab/ringfab/internal/testenv"
	"github.com/ringfab/ringfab/internal/wire"
	"github.com/ringfab/ringfab/mr"
	"github.com/ringfab/ringfab/msg"
	"github.com/ringfab/ringfab/op"
	"github.com/ringfab/ringfab/rma"
)

// briefAttempts is for RDMs whose attempts are meant to fail.
var briefAttempts = cm.Options{ConnectTimeout: 50 * time.Millisecond}

func TestRDMReportsPeersThatConnectAndAreLost(t *testing.T) {
	eachEngine(t, func(t *testing.T, config fabric.Config) {
		server := &node{domain: openDomain(t, config)}
		eq := must(server.domain.NewEQ())
		server.RDM = must(server.domain.OpenRDM("127.0.0.1:0", fabric.RDMConfig{EQ: eq}))
		for cause, leave := range map[error]func(*node) error{
			op.ErrReset:    (*node).Close,
			op.ErrShutdown: func(n *node) error { return n.Shutdown(bounded(t)) },
		} {
			client := plainNode(t, config)
			_, peer := greet(t, client, server, server.Addr())
			ctx := server.Link(peer).Context()
			if e := expectEvent(t, eq, fabric.EventPeerConnected); e.Peer != peer || e.RDM != server.RDM || ctx.Err() != nil {
				t.Fatalf("got %+v, and a context that has ended with %v", e, ctx.Err())
			}
			check(t, leave(client))
			wantErr(t, expectEvent(t, eq, fabric.EventPeerLost).Err, cause)
			wantErr(t, context.Cause(ctx), cause)
			wantErr(t, context.Cause(server.Link(peer).Context()), cause)
		}

		client := plainNode(t, config)
		var peer op.Peer
		for range 5 { // unread events do not pile up
			var to op.Peer
			to, peer = greet(t, client, server, server.Addr())
			check(t, client.Remove(to))
			<-server.Link(peer).Context().Done()
		}
		greet(t, client, server, server.Addr())
		expectEvent(t, eq, fabric.EventPeerConnected)
		expectNoEvent(t, eq)
		ctx := server.Link(peer).Context()
		check(t, ctx.Err())
		check(t, server.Remove(peer))
		wantErr(t, context.Cause(ctx), op.ErrUnknownPeer)
		wantErr(t, context.Cause(server.Link(peer).Context()), op.ErrUnknownPeer)
		wantErr(t, expectEvent(t, eq, fabric.EventPeerLost).Err, op.ErrUnknownPeer)

		_, peer = greet(t, plainNode(t, config), server, server.Addr())
		check(t, server.Remove(peer))
		expectNoEvent(t, eq)

		greet(t, plainNode(t, config), server, server.Addr())
		ctx = server.Link(must(server.Insert(client.Addr()))).Context()
		check(t, server.Close())
		wantErr(t, context.Cause(ctx), op.ErrClosed)
		expectNoEvent(t, eq)
	})
}

func TestDomainListsItsEndpointsAndPeers(t *testing.T) {
	n := plainNode(t, fabric.Config{})
	client, server := loopedPair(t, n.domain, fabric.EndpointConfig{})
	if got := n.domain.Endpoints(); len(got) != 2 || !slices.Contains(got, client) || !slices.Contains(got, server) || !slices.Equal(n.domain.RDMs(), []*fabric.RDM{n.RDM}) {
		t.Errorf("the domain lists %v and %v", got, n.domain.RDMs())
	}
	other := plainNode(t, fabric.Config{})
	idle := must(n.Insert(client.LocalAddr()))
	_, sender := greet(t, other, n, n.Addr())
	if !slices.Equal(n.Peers(), []op.Peer{idle, sender}) {
		t.Errorf("the RDM lists %v", n.Peers())
	}
	for peer, want := range map[op.Peer]bool{idle: false, sender: true, client.Peer(): false} {
		if h := n.Link(peer).Health(); h.Connected != want || (h.RTT > 0) != want {
			t.Errorf("%+v; want connected to be %v", h, want)
		}
	}
	check(t, client.Shutdown(bounded(t)))
	<-server.Context().Done()
	if len(n.domain.Endpoints()) > 0 || client.Health() != (fabric.Health{}) {
		t.Errorf("after the end there are %v, with %+v", n.domain.Endpoints(), client.Health())
	}
}

// frozenPeer connects e to a process, and returns a function that stops that.
func frozenPeer(t *testing.T, e *end) (freeze func()) {
	const addrVariable = "RINGFAB_TEST_ADDR"
	if isRerun(t) {
		must(e.domain.Dial(bounded(t), os.Getenv(addrVariable), fabric.EndpointConfig{}))
		_, _ = bufio.NewReader(os.Stdin).ReadByte() // until the parent has gone
		os.Exit(0)
	}
	ln := must(e.domain.Listen("127.0.0.1:0", fabric.ListenConfig{}))
	child := rerun(t, addrVariable+"="+ln.Addr().String())
	must(child.StdinPipe())
	check(t, child.Start())
	t.Cleanup(func() { _ = child.Wait() }) // the test's context has killed it
	e.Endpoint = must(ln.Accept(bounded(t), e.config))
	return func() {
		check(t, child.Process.Signal(syscall.SIGSTOP))
		must(syscall.Wait4(child.Process.Pid, nil, syscall.WUNTRACED, nil))
	}
}

func TestHeartbeatNoticesAFrozenProcess(t *testing.T) {
	t.Parallel()
	e := newEnd(t, fabric.Config{})
	e.config.Conn = cm.Options{Heartbeat: 500 * time.Millisecond, PeerTimeout: -1}
	frozenPeer(t, e)()
	wantErr(t, expectEvent(t, e.eq, fabric.EventShutdown).Err, op.ErrTimedOut)
}

func TestHealthShowsAStoppedPeer(t *testing.T) {
	t.Parallel()
	e := newEnd(t, fabric.Config{})
	frozenPeer(t, e)()
	began := time.Now()
	check(t, e.PostWrite(make([]byte, 32<<20), rawRemote, 1))
	eventually(t, "the silence shows", func() bool {
		return e.Health().SinceHeard > 50*time.Millisecond && e.Health().OldestPending > 50*time.Millisecond
	})
	if h := e.Health(); !h.Connected || h.Pending != 1 || h.OldestPending > time.Since(began) || h.UnsentBytes == 0 || h.Credit != h.PeerBacklog || h.AwaitingMatch > 0 {
		t.Errorf("got %+v", h)
	}
}

func TestHealthShowsAFullBacklog(t *testing.T) {
	eachEngine(t, func(t *testing.T, config fabric.Config) {
		const size = 64 << 10
		client, server := plainNode(t, config), newNode(t, config, "127.0.0.1:0", fabric.RDMConfig{Queues: fabric.Queues{Backlog: 4 * size}})
		to, _ := greet(t, client, server, server.Addr())
		for range 5 {
			check(t, client.PostSendMsg(to, msg.Send{Bufs: [][]byte{make([]byte, size)}, Tagged: true}))
		}
		eventually(t, "the sends wait for a match", func() bool {
			h := client.Link(to).Health()
			return h.AwaitingMatch == 2 && h.Pending == 2 && h.OldestPending > 0 && h.UnsentBytes == 0 && h.Credit < size && h.PeerBacklog == 4*size
		})

		e := newEnd(t, config)
		connectRaw(t, e, rawStock).send(wire.Header{Op: wire.Msg, Payload: 64 << 20}, []byte{1})
		eventually(t, "our pause shows", func() bool { return e.Health().Paused })
	})
}

func TestHealthShowsALossyLink(t *testing.T) {
	t.Parallel()
	testenv.Tool(t, "nft")
	if !testenv.InNamespace(t) {
		return
	}
	client, server := newPair(t, fabric.Config{})
	region := must(server.Register(make([]byte, 8), mr.RemoteWrite)).Remote()
	nft(t, dropOnArrival+fmt.Sprintf("tcp dport %d drop", client.PeerAddr().Port()))
	before := client.Health().Retransmits
	check(t, client.PostWrite(make([]byte, 8), region, 1))
	eventually(t, "the loss shows", func() bool { return client.Health().Retransmits > before && client.Health().UnsentBytes > 0 })
	nft(t, "delete table inet t")
	expect(t, client.cq, op.Write, 1)
	if h := client.Health(); h.Retransmits <= before || h.Pending > 0 {
		t.Errorf("got %+v", h)
	}
}

func TestStatsCountConnectionsAndErrorsByKind(t *testing.T) {
	eachEngine(t, func(t *testing.T, config fabric.Config) {
		ctx, d := bounded(t), openDomain(t, config)
		cq := must(d.NewCQ(fabric.CQConfig{Size: 4}))
		must(d.NewCQ(fabric.CQConfig{Size: 12}))
		must(d.Register(make([]byte, 10), mr.RemoteRead))
		check(t, must(d.Register(make([]byte, 20), mr.RemoteRead)).Close())

		client, server := loopedPair(t, d, fabric.EndpointConfig{Queues: fabric.Queues{CQ: cq}})
		check(t, client.Send(ctx, make([]byte, 2)))
		_, err := server.Recv(ctx, make([]byte, 1))
		wantErr(t, err, op.ErrTruncated)
		check(t, server.PostRecv(nil, 1))
		server.Cancel(1)
		check(t, server.PostRecv(nil, 2))
		if s := d.Stats(); s.CQSlots != 16 || s.CQUsed != 2 || s.FullestCQ != 0.5 || s.RecvsPosted != 1 || server.Stats().CQSlots != 4 {
			t.Errorf("with two slots taken: %+v", s)
		}
		check(t, client.Shutdown(ctx))
		<-server.Context().Done()

		client, server = loopedPair(t, d, fabric.EndpointConfig{})
		check(t, client.Close())
		<-server.Context().Done()
		occupant, _ := loopedPair(t, openDomain(t, config), fabric.EndpointConfig{}) // nobody can listen on its port
		_, err = d.Dial(ctx, occupant.LocalAddr().String(), fabric.EndpointConfig{})
		wantErr(t, err, op.ErrNoListener)

		s := d.Stats()
		if s.ErrorsBy != (fabric.Causes{Truncated: 1, Canceled: 1, Shutdown: 1}) || s.Ended != (fabric.Causes{Shutdown: 2, Canceled: 1, Reset: 1}) ||
			s.Failed != (fabric.Causes{Unreachable: 1}) || s.Dialed != 2 || s.Accepted != 2 || s.Connections+s.RecvsPosted != 0 || s.Regions != 1 || s.RegionBytes != 10 {
			t.Errorf("the domain has %+v", s)
		}
		if s := server.Stats(); s.Ended != (fabric.Causes{Reset: 1}) || s.Accepted != 1 {
			t.Errorf("the last endpoint has %+v", s)
		}
	})
}

func TestRefusalsAreCountedAndLoggedOncePerCause(t *testing.T) {
	const each = 20
	rxm := append([]byte{1}, make([]byte, 23)...)
	strangers := map[string][]byte{
		"tcp;ofi_rxm":        (&wire.Control{Type: wire.Request, Data: rxm}).Append(nil),
		"connected endpoint": rawRequest(rawExtended),
		"sockets provider":   {2, 0x0c},
		"HTTP":               []byte("GET / HTTP/1.1\r\n\r\n"),
		"TLS":                {0x16, 3, 1},
	}
	eachEngine(t, func(t *testing.T, config fabric.Config) {
		var log bytes.Buffer
		config.Logger = slog.New(slog.NewTextHandler(&log, nil))
		server := plainNode(t, config)
		rawDial(t, server.Addr()).hangUp() // a health check
		for _, request := range strangers {
			for range each {
				p := rawDial(t, server.Addr())
				p.write(request)
				_, _ = io.Copy(io.Discard, p.conn)
			}
		}
		if refused := server.domain.Stats().Refused; refused != uint64(each*len(strangers)) {
			t.Errorf("%d clients count as refused", refused)
		}
		check(t, server.domain.Close())
		for cause := range strangers {
			if n := strings.Count(log.String(), cause); n == 0 || n == each || !strings.Contains(log.String(), "peer=127.0.0.1:") {
				t.Errorf("%q is logged %d times in:\n%s", cause, n, &log)
			}
		}
	})
}

func TestHealthDoesNotSwallowAReset(t *testing.T) {
	eachEngine(t, func(t *testing.T, config fabric.Config) {
		config.ManualProgress = true
		e := newEnd(t, config)
		connectRaw(t, e, rawStock).reset()
		e.Health()
		wantErr(t, expectEvent(t, e.eq, fabric.EventShutdown).Err, op.ErrReset)
	})
}

// The heartbeats are the only frames that either end gets through.
func TestHeartbeatSparesAPeerThatIsIdleOrHasPaused(t *testing.T) {
	w := newSimWorld(t, simSetup{Weather: simWeather{SocketBuffer: 64 << 10}, CQSize: 1})
	defer w.close()
	var rdms [2]*fabric.RDM
	for i := range rdms {
		n := w.addNode("")
		config := fabric.RDMConfig{Queues: fabric.Queues{CQ: n.sendCQ}, Conn: cm.Options{Heartbeat: simHeartbeat}}
		rdms[i] = must(n.domain.OpenRDM(fmt.Sprint("127.0.0.1:", 7000+i), config))
	}
	pass := func() {
		for range 1000 {
			w.nodes[0].domain.Progress()
			w.nodes[1].domain.Progress()
			w.clock.Advance(simHeartbeat / 100)
		}
	}
	to := must(rdms[0].Insert(rdms[1].Addr()))
	region := must(w.nodes[1].domain.Register(make([]byte, 1), mr.RemoteWrite)).Remote()
	for range 2 { // the second finds the peer's CQ full
		check(t, rdms[0].PostWriteMsg(to, rma.Write{Remotes: []mr.Remote{region}, HasData: true, Level: op.Local, Silent: true}))
		pass()
	}
	if h := rdms[1].Link(rdms[1].Peers()[0]).Health(); !h.Paused || rdms[0].Stats().Ended != (fabric.Causes{}) {
		t.Errorf("the receiver has %+v, and the sender %+v", h, rdms[0].Stats())
	}
}
