package fabric_test

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"net/netip"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/ringfab/ringfab/fabric"
	"github.com/ringfab/ringfab/internal/life"
	"github.com/ringfab/ringfab/internal/xfer"
	"github.com/ringfab/ringfab/msg"
	"github.com/ringfab/ringfab/op"
)

const simLargestLetter = xfer.LargeFrom + 8<<10

// simJob is RDMs that write to each other, with the model of what they have sent.
type simJob struct {
	*simWorld
	ranks   []*simRank
	letters []*simLetter // by id
	buffers [][]byte     // of the receives, by id; nil once they are back
}

// simRank is an address, and the RDM that has it at present.
type simRank struct {
	*fabric.RDM // nil while it is down
	node        *simNode
	addr        life.Address
	service     life.Address // which leads there too
	contexts    []*simRank   // of its scalable endpoint, or nil
	dropped     int          // letters that it may have discarded, or has been told are lost with a receive
}

// simLetter is one message.
type simLetter struct {
	from, to *simRank
	via      life.Address
	tag      uint64
	payload  []byte

	done     bool
	err      error
	receive  int  // the id of the one that took it, or 0
	vouched  bool // its sender has been told that it has arrived
	reported bool // or that it may be lost; or has closed without asking
}

// simJobActions are drawn evenly, so some come twice.
var simJobActions = []func(*simJob){
	(*simJob).send, (*simJob).send, (*simJob).send, (*simJob).send, (*simJob).recv, (*simJob).recv,
	(*simJob).pollEveryone, (*simJob).pollEveryone, (*simJob).pollEveryone, (*simJob).pollOne, (*simJob).pollOne,
	func(j *simJob) { j.tick() }, (*simJob).flush, (*simJob).cancel, (*simJob).trouble, (*simJob).drop,
}

func TestSimulationOfRDMs(t *testing.T) {
	t.Parallel()
	rapid.Check(t, func(t *rapid.T) {
		script := simScripts(rapid.IntRange(0, 3).Draw(t, "stock") == 0, simOneTrouble).Draw(t, "script")
		script.setup.TLS = script.setup.TLS && !script.setup.Stock
		j := &simJob{simWorld: newSimWorld(t, script.setup), letters: []*simLetter{{done: true, reported: true}}, buffers: [][]byte{nil}}
		defer j.closeIfFailed()
		j.network.services = map[netip.AddrPort]netip.AddrPort{}
		for i := range 1 + j.Clients {
			r := &simRank{node: j.addNode(fmt.Sprint("rank", i))}
			if r.addr.AddrPort = netip.AddrPortFrom(simAddr.Addr(), simAddr.Port()+uint16(i)); i == 1 && j.Files && !j.Stock { // in half of the jobs that can have contexts
				first := j.ranks[0]
				r.addr, r.contexts = life.Address{AddrPort: first.addr.AddrPort, Context: 1}, []*simRank{first, r}
				first.contexts = r.contexts
			}
			if r.service = r.addr; !j.Stock && !j.Spinning { // in half of the jobs that can have aliases
				r.service.AddrPort = netip.AddrPortFrom(netip.MustParseAddr("10.96.0.1"), r.addr.Port())
				j.network.services[r.service.AddrPort] = r.addr.AddrPort
			}
			if j.SharedQueue { // so small that it is often full
				r.node.shared = must(r.node.domain.NewRecvQueue(fabric.RecvQueueConfig{CQ: r.node.recvCQ, MaxHeld: smallestMaxHeld}))
			}
			j.ranks = append(j.ranks, r)
		}
		j.startAll()
		for _, step := range script.steps {
			j.reseed(step, 1)
			simPick(j.random, simJobActions...)(j)
			j.require(j.network.misuse == nil, "%v", j.network.misuse)
		}
		j.reseed(0, 2)
		j.finish()
	})
}

func (j *simJob) queuesOf(r *simRank) fabric.Queues {
	return fabric.Queues{CQ: r.node.sendCQ, RecvCQ: r.node.recvCQ, RecvQueue: r.node.shared, SendQueue: r.node.sendQueue, Backlog: j.Backlog}
}

func (j *simJob) startAll() {
	for _, r := range j.ranks {
		if r.RDM == nil {
			j.start(r)
		}
	}
}

// start opens a scalable endpoint as a whole, so it first kills the context that is left.
func (j *simJob) start(r *simRank) {
	j.logf("%s starts", r.node.name)
	config := fabric.RDMConfig{Conn: j.options(r.node)}
	config.Conn.ConnectTimeout = time.Second
	if j.Backlog >= 4<<20 && !j.SharedQueue { // with less room, a stock peer's body can be stuck behind its later messages
		config.RendezvousFrom = 1
	}
	if r.contexts == nil {
		config.Queues = j.queuesOf(r)
		r.RDM = must(r.node.domain.OpenRDM(r.addr.String(), config))
		return
	}
	var contexts []fabric.ScalableContext
	for _, c := range r.contexts {
		if contexts = append(contexts, fabric.ScalableContext{Domain: c.node.domain, Queues: j.queuesOf(c)}); c.RDM != nil {
			j.kill(c)
		}
	}
	config.Conn.TLS = j.options(r.contexts[0].node).TLS
	for i, opened := range must(fabric.OpenScalable(r.addr.AddrPort.String(), config, contexts)) {
		r.contexts[i].RDM = opened
	}
}

func (j *simJob) kill(r *simRank) {
	j.logf("%s is killed", r.node.name)
	j.judge(j.letters, r, life.Address{}, op.ErrClosed)
	j.stop(r)
}

func (r *simRank) insert(addr life.Address) op.Peer {
	return must(r.InsertScalable(addr.AddrPort, int(addr.Context)))
}

func (r *simRank) lookUp(peer op.Peer) (life.Address, bool) {
	addr, index, known := r.LookupScalable(peer)
	return life.Address{AddrPort: addr, Context: uint16(index)}, known
}

func (r *simRank) find(addr life.Address) (op.Peer, bool) {
	if addr.Context == 0 {
		return r.Find(addr.AddrPort)
	}
	return r.insert(addr), true
}

// anyRank returns one that is up.
func (j *simJob) anyRank() *simRank {
	r := simPick(j.random, j.ranks...)
	if r.RDM == nil {
		j.start(r)
	}
	return r
}

func (j *simJob) anyAddrOf(r *simRank) life.Address { return simPick(j.random, r.addr, r.service) }

func (j *simJob) send() {
	l := &simLetter{from: j.anyRank(), to: simPick(j.random, j.ranks...), tag: j.random.Uint64N(3)}
	id := uint64(len(j.letters))
	l.via = j.anyAddrOf(l.to)
	size, unordered, to := j.anySize(), j.oneIn(6), l.from.insert(l.via)
	if unordered {
		size = j.bulkSize()
		j.require(l.from.SetRails(to, make([]fabric.Rail, j.Rails)) == nil, "its rails were refused")
	}
	l.payload = bytes.Clone(simNoise()[id:][:min(max(size, simIDSize), simLargestLetter)])
	binary.BigEndian.PutUint64(l.payload, id)
	level := simPick(j.random, op.Local, op.Local, op.Delivered)
	if !j.Stock && j.oneIn(10) {
		level = op.Matched
	}
	err := l.from.PostSendMsg(to, msg.Send{Bufs: [][]byte{l.payload}, ID: id, Tagged: true, Tag: l.tag, Level: level, Unordered: unordered, Fence: j.mayFence()})
	j.logf("%s posts #%d to %v: %d bytes, tag %d, %v: %v", l.from.node.name, id, l.via, len(l.payload), l.tag, level, err)
	if j.require(err == nil || errors.Is(err, op.ErrQueueFull), "it was refused for no good reason"); err == nil {
		l.vouched = level != op.Local
		j.letters = append(j.letters, l)
	}
}

func (j *simJob) recv() {
	r, m := j.anyRank(), msg.Recv{Tag: j.random.Uint64N(3)}
	if j.oneIn(3) {
		m.From = r.insert(j.anyAddrOf(simPick(j.random, j.ranks...)))
	}
	j.postRecv(r, m)
}

func (j *simJob) postRecv(r *simRank, m msg.Recv) bool {
	m.Bufs, m.ID, m.Tagged = [][]byte{make([]byte, simLargestLetter)}, uint64(len(j.buffers)), true
	err := r.PostRecvMsg(m)
	if j.logf("%s posts receive %d for tag %d: %v", r.node.name, m.ID, m.Tag, err); err == nil {
		j.buffers = append(j.buffers, m.Bufs[0])
	}
	return err == nil
}

// cancel takes back a receive or a send, whichever has the id.
func (j *simJob) cancel() {
	r, id := j.anyRank(), j.random.Uint64N(uint64(len(j.letters)))
	j.logf("%s cancels %d: %t", r.node.name, id, r.Cancel(id))
}

// drop gives up on a letter or on a peer. Only some jobs do, since it excuses losses.
func (j *simJob) drop() {
	r, addr := j.anyRank(), j.anyAddrOf(simPick(j.random, j.ranks...))
	switch peer, known := r.find(addr); {
	case !j.SharedQueue:
	case known && !j.oneIn(4):
		j.logf("%s removes %v: %v", r.node.name, addr, r.Remove(peer))
		j.judge(j.letters, r, addr, op.ErrUnknownPeer)
	default:
		tag := j.random.Uint64N(3)
		j.logf("%s discards tag %d: %v", r.node.name, tag, r.Discard(msg.Recv{Tagged: true, Tag: tag}))
		r.dropped++
	}
	j.require(r.Audit() == nil, "%v", r.Audit())
}

func (j *simJob) poll(r *simRank) {
	j.compute()
	var done [16]op.Completion
	for _, cq := range []*fabric.CQ{r.node.sendCQ, r.node.recvCQ} {
		for _, c := range done[:must(cq.Poll(done[:]))] {
			j.network.moves++
			j.logf("%s got %v %d: %v", r.node.name, c.Kind, c.ID, c.Err)
			j.require(!errors.Is(c.Err, op.ErrProtocol), "that is never the outcome")
			if errors.Is(c.Err, op.ErrTruncated) {
				j.require(j.SharedQueue, "there was room to keep that letter")
				r.dropped++
			}
			if c.Kind == op.Send {
				l := j.letters[c.ID]
				j.require(!l.done && l.from == r, "it completed twice, or elsewhere")
				l.done, l.err = true, c.Err
			} else {
				j.received(r, c)
			}
		}
	}
}

func (j *simJob) received(r *simRank, c op.Completion) {
	buffer := j.buffers[c.ID]
	j.require(buffer != nil, "it completed twice")
	if j.buffers[c.ID] = nil; c.Err != nil {
		return
	}
	l := j.letters[binary.BigEndian.Uint64(buffer)]
	j.logf("  which is #%d", binary.BigEndian.Uint64(buffer))
	j.require(l.receive == 0 && l.to == r && l.tag == c.Tag && bytes.Equal(buffer[:c.Len], l.payload), "it came twice, astray or corrupt")
	if r.RDM != nil {
		addr, known := r.lookUp(c.Peer)
		j.require(!known || addr == l.from.addr || addr == l.from.service, "it seems to be from %v", addr)
	}
	l.receive = int(c.ID)
}

func (j *simJob) pollOne() { j.poll(simPick(j.random, j.ranks...)) }

func (j *simJob) pollEveryone() {
	for _, r := range j.ranks {
		j.poll(r)
	}
}

// wait makes a blocking call, while everyone polls and time passes.
func (j *simJob) wait(r *simRank, rounds int, call func(context.Context) error) (err error) {
	j.block(r.node, func(ctx context.Context) { err = call(ctx) }, func() bool {
		j.pollEveryone()
		j.clock.Advance(time.Millisecond)
		rounds--
		return rounds > 0
	})
	return err
}

// judge takes a flush's or a shutdown's word on the letters that it was about.
func (j *simJob) judge(letters []*simLetter, from *simRank, via life.Address, err error) {
	for _, l := range letters {
		if l.from == from && (!via.IsValid() || l.via == via) && !l.reported {
			l.vouched = l.vouched || err == nil
			l.reported = err != nil && !l.vouched
		}
	}
}

func (j *simJob) flush() {
	r, to, earlier := j.anyRank(), j.anyAddrOf(simPick(j.random, j.ranks...)), j.letters
	if _, known := r.find(to); !known {
		return
	}
	err := j.wait(r, simPick(j.random, 3, 100), func(ctx context.Context) error { return r.Flush(ctx, r.insert(to)) })
	j.logf("%s has flushed %v: %v", r.node.name, to, err)
	if !errors.Is(err, errSimTimeout) {
		j.judge(earlier, r, to, err)
	}
}

func (j *simJob) trouble() {
	switch r := j.anyRank(); j.random.IntN(6) {
	case 0:
		if sockets := j.network.connections(); len(sockets) > 0 {
			j.logf("a connection is reset")
			simPick(j.random, sockets...).abort()
		}
	case 1:
		j.kill(r)
	case 2:
		_ = j.shutDown(r, simPick(j.random, 5, 200)) // the model has judged it
	case 3:
		j.logf("two seconds pass")
		j.clock.Advance(2 * time.Second)
	case 4:
		if sockets := j.network.connections(); len(sockets) > 0 {
			j.logf("a firewall forgets a connection")
			simPick(j.random, sockets...).forget()
		}
	}
}

func (j *simJob) shutDown(r *simRank, rounds int) error {
	err := j.wait(r, rounds, r.Shutdown)
	j.logf("%s has shut down: %v", r.node.name, err)
	if j.Stock && err == nil { // a bare FIN proves too little
		j.judge(j.letters, r, life.Address{}, op.ErrShutdown)
	} else {
		j.judge(j.letters, r, life.Address{}, err)
	}
	j.stop(r)
	return err
}

// stop closes an RDM, once the model has seen all that had reached it.
func (j *simJob) stop(r *simRank) {
	for round := 0; ; round++ {
		j.require(round < simMaxRounds, "its held messages never run out")
		for _, peer := range r.Peers() { // which leaves only the messages that are whole
			j.require(r.Remove(peer) == nil, "a peer could not be removed")
		}
		if r.Stats().HeldMessages+r.node.domain.Stats().HeldMessages == 0 { // in its own queue, or in a shared one
			break
		}
		if !j.postRecv(r, msg.Recv{Ignore: ^uint64(0)}) { // the CQ is full
			j.cancelRecvs(r)
		}
		j.poll(r)
	}
	j.require(r.Audit() == nil && r.Close() == nil, "%v", r.Audit())
	for r.RDM = nil; r.node.sendCQ.Reserved()+r.node.recvCQ.Reserved() > 0; {
		j.poll(r)
	}
}

func (j *simJob) cancelRecvs(r *simRank) {
	for id := range j.buffers {
		r.CancelRecv(uint64(id))
	}
}

// finish has everyone receive all that there is, and then judges the history.
func (j *simJob) finish() {
	j.network.calm = true
	j.network.timeOut()
	j.startAll()
	for _, r := range j.ranks {
		j.cancelRecvs(r)
	}
	for quiet, round := 0, 0; quiet < 300; round++ { // longer than the longest pause between dials
		j.require(round < simMaxRounds, "the job never comes to rest")
		moves := j.network.moves
		j.pollEveryone()
		for _, r := range j.ranks {
			if r.node.domain.Stats().RecvsPosted == 0 {
				j.postRecv(r, msg.Recv{Ignore: ^uint64(0)})
			}
		}
		if j.network.moves == moves {
			quiet += 10
			j.clock.Advance(10 * time.Millisecond)
		} else {
			quiet = 0
		}
	}
	for id, l := range j.letters {
		j.require(l.done, "#%d hangs", id)
	}
	for _, r := range j.ranks {
		err := j.shutDown(r, 1000)
		j.require(!errors.Is(err, errSimTimeout), "that shutdown hangs")
	}
	j.checkLetters()
	j.close()
	j.checkRecords()
}

func (j *simJob) checkLetters() {
	for _, r := range j.ranks {
		r.dropped += int(r.node.domain.Stats().Evictions)
	}
	for id, l := range j.letters[1:] {
		if l.receive == 0 && l.err == nil && (!l.reported || l.vouched) {
			l.to.dropped--
			j.require(l.to.dropped >= 0, "#%d was lost in silence", id+1)
		}
		j.require(l.receive == 0 || !errors.Is(l.err, op.ErrNotSent), "#%d arrived although it was reported as not sent", id+1)
	}
}
