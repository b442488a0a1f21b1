package fabric_test

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"net/netip"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/ringfab/ringfab/fabric"
	"github.com/ringfab/ringfab/msg"
	"github.com/ringfab/ringfab/op"
)

const simHeartbeat = 400 * time.Millisecond

// simService is a server whose clients are all behind one NAT, and all have the same port.
// Each request and each answer has the number of the client's run as its payload.
type simService struct {
	*simWorld
	server  *fabric.RDM
	clients []*simClient
	runs    uint64

	runOf     map[op.Peer]uint64
	peerOf    map[uint64]op.Peer
	askers    []op.Peer
	connected map[op.Peer]bool // as the events have it
	drained   bool
}

type simClient struct {
	*fabric.RDM
	node   *simNode
	addr   netip.AddrPort
	run    uint64
	frozen bool
}

var simServiceActions = []func(*simService){
	(*simService).ask, (*simService).ask, (*simService).ask, (*simService).answer, (*simService).answer,
	(*simService).pollEveryone, (*simService).pollEveryone, (*simService).pollEveryone, (*simService).pollEveryone,
	func(s *simService) { s.tick() }, (*simService).trouble,
}

func TestSimulationOfPeers(t *testing.T) {
	t.Parallel()
	rapid.Check(t, func(t *rapid.T) {
		script := simScripts(rapid.IntRange(0, 3).Draw(t, "stock") == 0, simOneTrouble).Draw(t, "script")
		script.setup.CQSize, script.setup.TLS = 4096, script.setup.TLS && !script.setup.Stock
		s := &simService{simWorld: newSimWorld(t, script.setup), runOf: map[op.Peer]uint64{}, peerOf: map[uint64]op.Peer{}, connected: map[op.Peer]bool{}}
		defer s.closeIfFailed()
		s.build()
		for _, step := range script.steps {
			s.reseed(step, 1)
			simPick(s.random, simServiceActions...)(s)
			s.require(s.network.misuse == nil, "%v", s.network.misuse)
		}
		s.reseed(0, 2)
		s.finish()
	})
}

func (s *simService) build() {
	n := s.addNode("server")
	options := s.options(n)
	options.Heartbeat, options.ConnectTimeout = simHeartbeat, time.Second
	s.server = must(n.domain.OpenRDM(simAddr.String(), fabric.RDMConfig{Queues: fabric.Queues{CQ: n.sendCQ}, EQ: n.eq, Conn: options}))
	s.network.nat = map[netip.Addr]netip.Addr{}
	for i := range 1 + s.Clients {
		c := &simClient{node: s.addNode(fmt.Sprint("client", i)), addr: netip.MustParseAddrPort(fmt.Sprintf("10.0.0.%d:7000", i+1))}
		s.network.nat[c.addr.Addr()] = netip.MustParseAddr("10.9.0.1")
		s.clients = append(s.clients, c)
		s.start(c)
	}
}

// start has a stock client say that it is undialable: nothing else shows the NAT.
func (s *simService) start(c *simClient) {
	s.runs++
	config := fabric.RDMConfig{Queues: fabric.Queues{CQ: c.node.sendCQ}, Conn: s.options(c.node), Undialable: s.Stock || s.oneIn(2)}
	c.RDM, c.run, c.frozen = must(c.node.domain.OpenRDM(c.addr.String(), config)), s.runs, false
	s.logf("%s begins run %d, undialable: %t", c.node.name, c.run, config.Undialable)
}

func simPayload(run uint64) msg.Send {
	return msg.Send{Bufs: [][]byte{binary.BigEndian.AppendUint64(nil, run)}}
}

func (s *simService) ask() {
	if c := simPick(s.random, s.clients...); !c.frozen {
		err := c.PostSendMsg(must(c.Insert(simAddr)), simPayload(c.run))
		s.logf("run %d asks: %v", c.run, err)
		s.require(err == nil || errors.Is(err, op.ErrDraining), "it was refused for no good reason")
	}
}

func (s *simService) answer() {
	if len(s.askers) > 0 {
		peer := simPick(s.random, s.askers...)
		s.logf("the server answers run %d", s.runOf[peer])
		s.require(s.server.PostSendMsg(peer, simPayload(s.runOf[peer])) == nil, "it was refused")
	}
}

// takeAll yields the held messages.
func (s *simService) takeAll(r *fabric.RDM, n *simNode, take func(from op.Peer, run uint64)) {
	var done [64]op.Completion
	for _, c := range done[:must(n.sendCQ.Poll(done[:]))] {
		s.require(!errors.Is(c.Err, op.ErrProtocol), "%v", c.Err)
	}
	for _, held := r.Peek(msg.Recv{}); held; _, held = r.Peek(msg.Recv{}) {
		var payload [8]byte
		var from op.Peer
		var err error
		s.block(n, func(ctx context.Context) { _, from, err = r.Recv(ctx, payload[:]) }, func() bool { return false })
		if err != nil { // it is not whole yet
			return
		}
		take(from, binary.BigEndian.Uint64(payload[:]))
	}
}

func (s *simService) pollClients() {
	s.compute()
	for _, c := range s.clients {
		if !c.frozen {
			s.takeAll(c.RDM, c.node, func(_ op.Peer, run uint64) {
				s.require(run == c.run, "run %d has got the answer for run %d", c.run, run)
			})
		}
	}
}

func (s *simService) pollEveryone() {
	s.pollClients()
	s.takeAll(s.server, s.nodes[0], func(from op.Peer, run uint64) {
		s.logf("the server hears run %d as %#x", run, from)
		s.require(!s.drained, "a request has come after the drain")
		if s.runOf[from] == 0 {
			s.runOf[from], s.askers = run, append(s.askers, from)
		}
		s.require(s.runOf[from] == run, "two runs are one peer")
		s.require(s.Stock || s.peerOf[run] == op.AnyPeer || s.peerOf[run] == from, "one run is two peers")
		s.peerOf[run] = from
	})
	var events [64]fabric.Event
	for _, e := range events[:must(s.nodes[0].eq.Poll(events[:]))] {
		s.logf("%v %#x: %v", e.Kind, e.Peer, e.Err)
		s.require(s.connected[e.Peer] == (e.Kind == fabric.EventPeerLost), "its events do not alternate")
		s.connected[e.Peer] = !s.connected[e.Peer]
	}
}

func (s *simService) trouble() {
	c, sockets := simPick(s.random, s.clients...), s.network.connections()
	switch n := s.random.IntN(16); {
	case n < 6:
		s.require(c.Close() == nil, "run %d did not close", c.run)
		s.start(c)
	case n < 10 && len(sockets) > 0:
		s.logf("a firewall forgets a connection")
		simPick(s.random, sockets...).forget()
	case n < 13:
		c.frozen = !c.frozen
		s.logf("run %d is frozen: %t", c.run, c.frozen)
	case n < 15:
		s.pass(2 * simHeartbeat)
	case !s.Stock:
		s.drainServer()
	}
}

func (s *simService) pass(d time.Duration) {
	s.logf("%v pass", d)
	for range d / (10 * time.Millisecond) {
		s.pollEveryone()
		s.clock.Advance(10 * time.Millisecond)
	}
}

func (s *simService) drainServer() {
	var err error
	rounds := 0
	s.block(s.nodes[0], func(ctx context.Context) { err = s.server.Drain(ctx) }, func() bool {
		s.pollClients()
		rounds++
		return rounds < 50
	})
	if s.logf("the server has drained: %v", err); err == nil && !s.drained {
		s.pollEveryone()
		s.drained = true
	}
}

// finish checks that the server is left with the connections of the clients that run, and knows it.
func (s *simService) finish() {
	s.network.calm = true
	s.network.timeOut()
	s.pass(2 * time.Second)
	before := s.server.Stats()
	s.pass(2 * simHeartbeat)
	s.require(s.server.Stats().Ended == before.Ended && before.SendsPending == 0, "a connection ends in calm weather, or an answer hangs")
	for _, peer := range s.server.Peers() {
		health := s.server.Link(peer).Health()
		s.require(health.Connected == s.connected[peer], "the events of %#x are not true", peer)
		s.require(health.Connected == (s.server.Link(peer).Context().Err() == nil), "nor is its context")
	}
	for _, c := range s.clients {
		health := s.server.Link(s.peerOf[c.run]).Health()
		s.require(s.Stock || !c.frozen || !health.Connected, "frozen run %d goes unnoticed", c.run)
	}
	s.close()
	for _, n := range s.nodes {
		_, _ = n.sendCQ.Poll(make([]op.Completion, s.CQSize)) // one that is closed and empty fails
	}
	s.checkRecords()
}
