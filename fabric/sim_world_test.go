package fabric_test

import (
	"crypto/tls"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/netip"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"pgregory.net/rapid"

	"github.com/ringfab/ringfab/cm"
	"github.com/ringfab/ringfab/fabric"
	"github.com/ringfab/ringfab/internal/disk"
	"github.com/ringfab/ringfab/internal/testlink"
	"github.com/ringfab/ringfab/internal/xfer"
	"github.com/ringfab/ringfab/op"
)

const (
	simStagingSize = 512 << 10
	simMaxRounds   = 200_000 // of polling, before the world counts as livelocked
	simQuietRounds = 4       // in which nothing moves, before it counts as drained
	// simPatience is longer than the library waits for anything but a handshake or a shutdown.
	simPatience        = 10 * time.Millisecond
	simLastBytes       = 2 * time.Second // but for one lane, once the other has ended
	simShutdownTimeout = time.Hour
)

var simAddr = netip.MustParseAddrPort("127.0.0.1:7000")

// simSetup is what stays the same throughout a run.
type simSetup struct {
	Weather      simWeather
	Stock        bool
	TLS          bool
	Files        bool // some regions are files, and so is the local side of some operations
	Clients      int
	SharedQueue  bool // the server's endpoints have one receive queue
	SharedDepth  int  // of each node's send queue, or 0 for none
	Fences       bool
	Backlog      int
	CQSize       int
	ZeroCopyFrom int
	Spinning     bool
	General      bool // no post is in a form that a fast path takes
	Lanes        simLanes
	Rails        int
	Heartbeat    time.Duration
}

// simLanes is how a run stands with further connections.
type simLanes uint8

const (
	simLanesOnDemand simLanes = iota
	simLanesOpen              // before the first step
	simLanesRefused           // since the listener has closed
)

// simWorld is a server and its clients, with the model of what they have done.
type simWorld struct {
	simSetup
	t       rapid.TB
	random  *rand.Rand
	network *simNetwork
	clock   testlink.Clock
	nodes   []*simNode // the server is first
	ends    []*simEnd

	ops      []*simOp // by id, which is also the order of posting
	returned []simReturned
	keys     uint64
	trace    []string
}

// simNode is one domain.
type simNode struct {
	name           string
	engine         *simEngine
	domain         *fabric.Domain
	sendCQ, recvCQ *fabric.CQ
	eq             *fabric.EQ
	shared         *fabric.RecvQueue
	sendQueue      *fabric.SendQueue
	counter        *fabric.Counter // of what peers cause, for triggers
	ends           []*simEnd
	closed         bool
}

// simEnd is one end of a connection.
type simEnd struct {
	*fabric.Endpoint
	*simLink
	name    string
	node    *simNode
	other   *simEnd
	socket  *simSocket
	regions []*simRegion // in its own memory, for the other end
	words   *simRegion

	outgoing, fences []*simOp
	refusals         int

	connected, closed, calledShutdown bool
	cause                             error // from its EventShutdown
}

// simLink is what both ends of a connection have been through.
type simLink struct {
	mayBreak     bool // something was done that may end it abruptly
	wasReset     bool
	shuttingDown bool
}

func newSimWorld(t rapid.TB, setup simSetup) *simWorld {
	w := &simWorld{simSetup: setup, t: t, network: &simNetwork{simWeather: setup.Weather}}
	w.reseed(0, 0)
	return w
}

func (w *simWorld) logf(format string, args ...any) {
	w.trace = append(w.trace, fmt.Sprintf(format, args...))
}

// require fails the run, with its story, unless a promise holds.
func (w *simWorld) require(holds bool, format string, args ...any) {
	if !holds {
		story := strings.Join(w.trace[max(len(w.trace)-200, 0):], "\n")
		w.t.Fatalf("%s\n%+v\n%s", fmt.Sprintf(format, args...), w.simSetup, story)
	}
}

func (w *simWorld) reseed(seed, stream uint64) {
	w.random = rand.New(rand.NewPCG(seed, stream))
	w.network.random = rand.New(rand.NewPCG(stream, ^seed))
}

func (w *simWorld) addNode(name string) *simNode {
	n := &simNode{name: name}
	n.engine = &simEngine{network: w.network, out: make([]byte, simStagingSize), in: make([]byte, simStagingSize)}
	n.engine.device = &simDevice{network: w.network, files: map[os.File]*testlink.File{}, failing: map[disk.FileID]bool{}}
	n.engine.device.MaxPipes = 2
	config := fabric.Config{ManualProgress: true, ZeroCopyFrom: w.ZeroCopyFrom, Spin: 1} // a spin that depends on real time would spoil a replay
	if !w.Spinning {
		config.Spin = -1
	}
	n.domain = fabric.OpenSimulated(config, n.engine, &w.clock)
	n.sendCQ = must(n.domain.NewCQ(fabric.CQConfig{Size: w.CQSize}))
	n.recvCQ = must(n.domain.NewCQ(fabric.CQConfig{Size: w.CQSize}))
	if n.eq, n.counter = must(n.domain.NewEQ()), n.domain.NewCounter(); w.SharedDepth > 0 {
		n.sendQueue = must(n.domain.NewSendQueue(fabric.SendQueueConfig{Depth: w.SharedDepth}))
	}
	w.nodes = append(w.nodes, n)
	return n
}

// simTLS returns the same configuration for the same node. The post-quantum key exchange would only cost time.
func simTLS(name string) *tls.Config {
	if config, known := simConfigs.Load(name); known {
		return config.(*tls.Config)
	}
	config := authority.Config(name)
	config.ServerName, config.CurvePreferences = "localhost", []tls.CurveID{tls.X25519}
	simConfigs.Store(name, config)
	return config
}

var simConfigs sync.Map

// compute lets the steps of TLS handshakes run, which takes no time.
func (w *simWorld) compute() {
	if w.TLS && w.clock.Advance(0) {
		w.network.moves++
	}
}

func (w *simWorld) options(n *simNode) cm.Options {
	options := cm.Options{ShutdownTimeout: simShutdownTimeout, Heartbeat: w.Heartbeat}
	if w.TLS {
		options.TLS = simTLS(n.name)
	}
	if w.Stock {
		options.Withhold = cm.Extended
	}
	return options
}

func (w *simWorld) endpointConfig(n *simNode) fabric.EndpointConfig {
	queues := fabric.Queues{CQ: n.sendCQ, RecvCQ: n.recvCQ, RecvQueue: n.shared, Backlog: w.Backlog, SendDepth: 4096}
	queues.SendQueue, queues.Counters = n.sendQueue, fabric.Counters{Recv: n.counter, RemoteWrite: n.counter, Read: n.counter}
	return fabric.EndpointConfig{Queues: queues, EQ: n.eq, Conn: w.options(n)}
}

func (w *simWorld) build() {
	w.ops = []*simOp{{done: true}} // no operation has the id 0
	server := w.addNode("server")
	if w.SharedQueue {
		server.shared = must(server.domain.NewRecvQueue(fabric.RecvQueueConfig{CQ: server.recvCQ}))
	}
	listener := must(server.domain.Listen(simAddr.String(), fabric.ListenConfig{EQ: server.eq, Conn: w.options(server)}))
	for i := range w.Clients {
		w.connect(w.addNode(fmt.Sprint("client", i)), server)
	}
	switch {
	case w.Lanes == simLanesRefused:
		w.require(listener.Close() == nil, "the listener did not close")
	case w.Lanes == simLanesOpen && !w.Stock:
		w.openLanes()
	}
}

// openLanes takes two steps: the first lane's rails and the bulk lane, and then that one's rails.
func (w *simWorld) openLanes() {
	for range 2 {
		for _, n := range w.nodes[1:] {
			e := simPick(w.random, n.ends[0], n.ends[0].other)
			w.postReadOp(&simOp{kind: op.Read, end: e, node: e.node, size: xfer.LargeFrom, unordered: true}, false)
			w.drain()
		}
	}
	for _, e := range w.ends {
		h := e.Health()
		w.require(h.BulkLane && h.Rails == w.Rails && h.LaneErr == nil, "%s has %+v", e.name, h)
	}
}

func (w *simWorld) connect(client, server *simNode) {
	config := w.endpointConfig(client)
	config.Rails = make([]fabric.Rail, w.Rails)
	near := w.addEnd(client, client.name, must(client.domain.PostDial(simAddr, config)))
	var events [1]fabric.Event
	for round := 0; must(server.eq.Poll(events[:])) == 0; round++ {
		w.require(round < simMaxRounds, "no request arrived")
		client.domain.Progress()
		w.compute()
	}
	far := w.addEnd(server, "server of "+client.name, must(events[0].Request.PostAccept(nil, w.endpointConfig(server))))
	near.other, far.other = far, near
	near.simLink = new(simLink)
	far.simLink = near.simLink
	for round := 0; !near.connected || !far.connected; round++ {
		w.require(round < simMaxRounds, "the handshake did not end")
		w.pollEvents(server)
		w.pollEvents(client)
	}
}

func (w *simWorld) addEnd(n *simNode, name string, endpoint *fabric.Endpoint) *simEnd {
	e := &simEnd{Endpoint: endpoint, name: name, node: n}
	e.socket = n.engine.handles[len(n.engine.handles)-1].simSocket
	w.addRegion(e)
	w.addWords(e)
	n.ends, w.ends = append(n.ends, e), append(w.ends, e)
	return e
}

func (w *simWorld) pollEvents(n *simNode) {
	var events [4]fabric.Event
	for _, event := range events[:must(n.eq.Poll(events[:]))] {
		e := n.ends[slices.IndexFunc(n.ends, func(e *simEnd) bool { return e.Endpoint == event.Endpoint })]
		w.logf("%s: %v: %v", e.name, event.Kind, event.Err)
		w.require(!e.closed && e.cause == nil, "an event after the end of %s", e.name)
		if !e.connected {
			w.require(event.Kind == fabric.EventConnected, "%s did not connect", e.name)
			e.connected = true
			continue
		}
		e.cause = event.Err
		w.require(event.Kind == fabric.EventShutdown && e.cause != nil, "%s ended without a cause", e.name)
		w.require(!errors.Is(e.cause, op.ErrProtocol), "%s ended in a protocol error", e.name)
		w.require(e.mayBreak || (e.shuttingDown && errors.Is(e.cause, op.ErrShutdown)), "%s ended for no good reason", e.name)
	}
}

// poll reads at most limit completions, and returns how many.
func (w *simWorld) poll(n *simNode, cq *fabric.CQ, limit int) int {
	var completions [64]op.Completion
	count, err := cq.Poll(completions[:limit])
	w.require(err == nil || n.closed, "Poll on the %s: %v", n.name, err)
	for _, c := range completions[:count] {
		w.completed(n, c)
	}
	w.network.moves += count
	return count
}

func (w *simWorld) pollAll(n *simNode) {
	w.compute()
	w.poll(n, n.sendCQ, 64)
	w.poll(n, n.recvCQ, 64)
	if !n.closed {
		w.pollEvents(n)
	}
}

// drain runs the world until nothing more can happen.
func (w *simWorld) drain() {
	w.network.calm = true
	for round, quiet := 0, 0; quiet < simQuietRounds; round++ {
		w.require(round < simMaxRounds, "the world never comes to rest")
		moves := w.network.moves
		w.network.tick()
		for _, n := range w.nodes {
			w.pollAll(n)
		}
		if quiet++; w.network.moves != moves {
			quiet = 0
		} else if quiet == simQuietRounds && (w.clock.Advance(simPatience) || (w.mayLackALane() && w.clock.Advance(simLastBytes))) {
			quiet = 0
		}
	}
	w.network.calm = false
	w.logf("drained")
	w.checkStep()
	w.checkNothingHangs()
	w.checkConservation()
}

func (w *simWorld) mayLackALane() bool {
	return slices.ContainsFunc(w.ends, func(e *simEnd) bool { return e.mayBreak && e.cause == nil && !e.closed && !w.Stock })
}

// finish has every message received and every connection shut down, and then
// judges the whole history.
func (w *simWorld) finish() {
	w.drain()
	for _, n := range w.nodes {
		n.counter.Add(3) // which fires every trigger
	}
	w.drain()
	for received := -1; received != w.countReceived(); {
		received = w.countReceived()
		for _, e := range w.ends {
			w.receiveTheRest(e, false)
			w.receiveTheRest(e, true)
		}
	}
	for _, o := range w.ops {
		w.require(o.done || o.silent, "%v never completed", o)
	}
	for _, n := range w.nodes[1:] {
		w.shutDown(n.ends[0])
	}
	w.drain()
	for _, e := range w.ends {
		w.require(e.closed || e.cause != nil, "the shutdown of %s hangs", e.name)
	}
	for _, n := range w.nodes {
		s := n.domain.Stats()
		w.require(s.SendsPending == 0 && s.RecvsPosted == 0 && s.Connections == 0 && s.FileBytes == 0, "the %s still has %+v", n.name, s)
	}
	w.close()
	w.checkStep()
	w.checkRecords()
	w.checkMessages()
	w.checkMemory()
}

func (w *simWorld) receiveTheRest(e *simEnd, tagged bool) {
	w.cancelIdleReceives()
	posted := false
	for _, m := range e.other.outgoing {
		if m.awaitsReceive() && m.tagged == tagged {
			r := &simOp{kind: op.Recv, end: e, node: e.node, tagged: tagged, size: max(m.size, simIDSize)}
			if tagged {
				r.ignore = ^uint64(0)
			}
			if !w.postRecv(r, false) {
				break
			}
			posted = true
		}
	}
	if posted {
		w.drain()
		w.cancelIdleReceives()
	}
}

// cancelIdleReceives is for a drained world, where no receive has a message half in.
func (w *simWorld) cancelIdleReceives() {
	for _, o := range w.ops {
		if o.kind == op.Recv && !o.done {
			w.cancel(o)
			o.canceledAt = 0
		}
	}
}

// closeIfFailed is deferred. A panic in the library may leave its lock taken, and Close would hang.
func (w *simWorld) closeIfFailed() {
	if w.t.Failed() {
		w.close()
	}
}

func (w *simWorld) close() {
	for _, n := range w.nodes {
		if err := n.domain.Close(); err != nil {
			w.network.misused("close the %s: %v", n.name, err)
		}
	}
	w.compute()
}
