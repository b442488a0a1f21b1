package fabric_test

import (
	"bytes"
	"encoding/binary"
	"errors"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/ringfab/ringfab/fabric"
	"github.com/ringfab/ringfab/internal/wire"
	"github.com/ringfab/ringfab/internal/xfer"
	"github.com/ringfab/ringfab/mr"
	"github.com/ringfab/ringfab/msg"
	"github.com/ringfab/ringfab/op"
	"github.com/ringfab/ringfab/rma"
)

// simIDSize is how many bytes name a message that has no CQ data.
const simIDSize = 8

func simPick[T any](random *rand.Rand, choices ...T) T { return choices[random.IntN(len(choices))] }

func (w *simWorld) oneIn(n int) bool { return w.random.IntN(n) == 0 }
func (w *simWorld) anyEnd() *simEnd  { return simPick(w.random, w.ends...) }

// anySize is mostly small, and otherwise on or about one of the library's thresholds.
func (w *simWorld) anySize() int {
	switch w.random.IntN(8) {
	case 0, 1, 2:
		return simPick(w.random, 0, 1, 8, w.random.IntN(100), w.random.IntN(1000))
	case 3, 4:
		return w.random.IntN(40 << 10)
	case 5:
		if w.oneIn(12) {
			return simPick(w.random, 256<<10, 1<<20, 2<<20) - 100 + w.random.IntN(200)
		}
	}
	rendezvous := min(w.Backlog, 256<<10)/2 - simMessageOverhead
	return simPick(w.random, msg.MaxInject, wire.CopyLimit, 16<<10, 32<<10, 64<<10, rendezvous) - 1 + w.random.IntN(3)
}

// split cuts p into the buffers of one operation, of which some may be empty.
func (w *simWorld) split(p []byte) (bufs [][]byte) {
	for len(bufs) < op.MaxSegments-1 && w.oneIn(3) {
		cut := w.random.IntN(len(p) + 1)
		bufs, p = append(bufs, p[:cut:cut]), p[cut:]
	}
	return append(bufs, p)
}

// splitMessage is split that keeps a message off the fast paths, if the setup says so.
func (w *simWorld) splitMessage(p []byte) [][]byte {
	bufs := w.split(p)
	if len(bufs) == 1 && w.General {
		bufs = append(bufs, nil)
	}
	return bufs
}

// post gives o its id and its buffer, and reports whether the library took it.
func (w *simWorld) post(o *simOp, submit func() error) bool {
	o.id = uint64(len(w.ops))
	o.buffer = make([]byte, o.size)
	if o.kind == op.Send || o.kind == op.Write {
		o.payload = bytes.Clone(simNoise()[simRegionSize+o.id*7919%(512<<10):][:o.size])
		if o.size >= simIDSize {
			binary.BigEndian.PutUint64(o.payload, o.id)
		}
		copy(o.buffer, o.payload)
	}
	if err := submit(); err != nil {
		w.logf("refused %v: %v", o, err)
		ended := o.end != nil && (o.end.mayBreak || o.end.shuttingDown)
		w.require(ended || errors.Is(err, op.ErrQueueFull), "%v was refused for no good reason", o)
		w.takeBack(o)
		return false
	}
	w.logf("posted %v", o)
	w.ops = append(w.ops, o)
	if o.kind != op.Recv {
		o.end.outgoing = append(o.end.outgoing, o)
	}
	if o.fence {
		o.end.fences = append(o.end.fences, o)
	}
	if o.inject {
		w.takeBack(o)
	}
	return true
}

// newPush describes what sends and writes have in common.
func (w *simWorld) newPush(kind op.Kind, e *simEnd, size int) *simOp {
	return &simOp{
		kind: kind, end: e, node: e.node, size: size, level: simPick(w.random, op.Local, op.Delivered),
		hasData: w.oneIn(3), silent: w.oneIn(10), inject: size <= msg.MaxInject && w.oneIn(4),
		unordered: w.mayBeUnordered(size), fence: w.mayFence(),
	}
}

func (w *simWorld) mayFence() bool { return w.Fences && w.oneIn(8) }

func (w *simWorld) mayBeUnordered(size int) bool {
	return !w.Stock && (w.oneIn(8) || (size >= wire.BulkFrom && w.oneIn(2)))
}

func (w *simWorld) bulkSize() int { return xfer.LargeFrom - 8<<10 + w.random.IntN(64<<10) }

// bulk posts something that is large enough for the bulk lane, and for rails.
func (w *simWorld) bulk() {
	switch e, size := w.anyEnd(), w.bulkSize(); w.random.IntN(3) {
	case 0:
		w.postSend(e, size)
	case 1:
		w.postWrite(e, size, false)
	default:
		w.postRead(e, size, false)
	}
}

func (w *simWorld) send() { w.postSend(w.anyEnd(), w.anySize()) }

func (w *simWorld) newSend(e *simEnd, size int) *simOp {
	o := w.newPush(op.Send, e, size)
	o.hasData = o.hasData || size < simIDSize
	if o.tagged = !w.Stock && w.oneIn(2); o.tagged {
		o.tag = w.random.Uint64N(4)
	}
	if !w.Stock && w.oneIn(16) {
		o.level = op.Matched
	}
	return o
}

func (w *simWorld) describeSend(o *simOp) msg.Send {
	return msg.Send{
		Bufs: w.splitMessage(o.buffer), ID: o.id, Level: o.level, Tag: o.tag, Tagged: o.tagged,
		Data: o.data(), HasData: o.hasData, Silent: o.silent, Inject: o.inject, Unordered: o.unordered, Fence: o.fence,
	}
}

func (w *simWorld) postSend(e *simEnd, size int) bool {
	o := w.newSend(e, size)
	w.mayArm(o)
	return w.post(o, func() error {
		m := w.describeSend(o)
		if o.trigger != 0 {
			return o.after().PostSendMsg(m)
		}
		if o.level == op.Local && !o.tagged && !o.hasData && !o.silent && !o.inject && !o.unordered && !o.fence && w.oneIn(2) {
			if !w.General {
				return e.PostSend(o.buffer, o.id)
			}
			m.Bufs = [][]byte{nil, o.buffer}
		}
		return e.PostSendMsg(m)
	})
}

func (w *simWorld) recv() {
	e := w.anyEnd()
	o := &simOp{kind: op.Recv, end: e, node: e.node, size: max(w.anySize(), w.anySize(), simIDSize)}
	switch {
	case w.oneIn(6):
		o.multi, o.size = true, o.size+w.random.IntN(64<<10)
	case !w.Stock && w.oneIn(2):
		o.tagged, o.tag, o.ignore = true, w.random.Uint64N(4), simPick(w.random, 0, 0, 1, 2, ^uint64(0))
	}
	onShared := e.node.shared != nil && !w.oneIn(3)
	if onShared && !w.oneIn(3) {
		o.end = nil
	}
	w.postRecv(o, onShared)
}

func (w *simWorld) postRecv(o *simOp, onShared bool) bool {
	o.onShared = onShared
	return w.post(o, func() error {
		m := msg.Recv{Bufs: w.splitMessage(o.buffer), ID: o.id, Tag: o.tag, Ignore: o.ignore, Tagged: o.tagged}
		if o.multi {
			m.Bufs, m.Multi, m.MinFree = [][]byte{o.buffer}, true, simPick(w.random, 0, 1, 500)
		}
		if o.end != nil && (onShared || w.oneIn(2)) {
			m.From = o.end.Peer()
		}
		if onShared {
			return o.node.shared.PostRecvMsg(m)
		}
		if !o.multi && !o.tagged && w.oneIn(2) {
			if !w.General {
				return o.end.PostRecv(o.buffer, o.id)
			}
			m.Bufs, m.From = [][]byte{nil, o.buffer}, op.AnyPeer
		}
		return o.end.PostRecvMsg(m)
	})
}

// aim picks the part of a region that o reaches, in as many ranges as it likes.
func (w *simWorld) aim(o *simOp) []mr.Remote {
	regions := o.end.other.regions
	o.region = regions[len(regions)-1]
	o.size = min(o.size, simRegionSize)
	o.offset = w.random.IntN(min(simRegionSize-o.size, simPick(w.random, 100, simRegionSize)) + 1)
	var remotes []mr.Remote
	offset := o.offset
	for _, p := range w.split(o.region.memory[o.offset:][:o.size]) {
		remotes = append(remotes, must(o.region.Remote().Range(uint64(offset), uint64(len(p)))))
		offset += len(p)
	}
	return remotes
}

// spoil makes an access one that its target must refuse.
func (w *simWorld) spoil(o *simOp, remote *mr.Remote) {
	switch o.refusal = simPick(w.random, op.ErrBadKey, op.ErrOutOfBounds, op.ErrDenied); {
	case errors.Is(o.refusal, op.ErrBadKey):
		remote.Key = ^remote.Key
	case errors.Is(o.refusal, op.ErrOutOfBounds):
		remote.Addr = simPick(w.random, simRegionSize+1-remote.Len, ^uint64(0))
	default:
		remote.Key, remote.Addr = o.end.other.words.Remote().Key, 0
	}
	o.end.mayBreak = o.end.mayBreak || w.Stock
}

func (w *simWorld) write()    { w.postWrite(w.anyEnd(), w.anySize(), false) }
func (w *simWorld) read()     { w.postRead(w.anyEnd(), w.anySize(), false) }
func (w *simWorld) badWrite() { w.postWrite(w.anyEnd(), 1+w.anySize(), true) }
func (w *simWorld) badRead()  { w.postRead(w.anyEnd(), 1+w.anySize(), true) }

func (w *simWorld) postWrite(e *simEnd, size int, bad bool) bool {
	o := w.newPush(op.Write, e, size)
	remotes := w.aim(o)
	if bad {
		w.spoil(o, &remotes[0])
	}
	w.useFiles(o)
	post := e.PostWriteMsg
	if w.mayArm(o); o.trigger != 0 {
		post = o.after().PostWriteMsg
	}
	return w.post(o, func() error { return post(w.describeWrite(o, remotes)) })
}

func (w *simWorld) postRead(e *simEnd, size int, bad bool) bool {
	o := &simOp{kind: op.Read, end: e, node: e.node, size: size, unordered: w.mayBeUnordered(size), fence: w.mayFence()}
	w.mayArm(o)
	return w.postReadOp(o, bad)
}

func (w *simWorld) postReadOp(o *simOp, bad bool) bool {
	remotes := w.aim(o)
	if bad {
		w.spoil(o, &remotes[0])
	}
	w.useFiles(o)
	post := o.end.PostReadMsg
	if o.trigger != 0 {
		post = o.after().PostReadMsg
	}
	return w.post(o, func() error { return post(w.describeRead(o, remotes)) })
}

func (w *simWorld) atomic() {
	e := w.anyEnd()
	o := &simOp{kind: op.Atomic, end: e, node: e.node, region: e.other.words}
	word := simPick(w.random, simWords...)
	o.offset, o.atomic = int(word.Addr), rma.Atomic{
		Op:      rma.Add + rma.AtomicOp(w.random.IntN(int(rma.Multiply))),
		Remote:  must(o.region.Remote().Range(word.Addr, word.Len)),
		Operand: simPick(w.random, 0, 1, w.random.Uint64()),
		Compare: w.random.Uint64N(2),
	}
	w.post(o, func() error {
		o.atomic.ID = o.id
		return e.PostAtomic(o.atomic)
	})
}

// burst posts enough, with no poll between, to fill windows and staging memory.
func (w *simWorld) burst() {
	e, count, limit := w.anyEnd(), 5+w.random.IntN(40), simPick(w.random, 16, 600, 20<<10)
	if limit == 16 && w.oneIn(10) {
		count = 1200
	}
	kinds := simPick(w.random, []op.Kind{op.Send}, []op.Kind{op.Send, op.Write, op.Read})
	for accepted := true; accepted && count > 0; count-- {
		switch size := w.random.IntN(limit); simPick(w.random, kinds...) {
		case op.Write:
			accepted = w.postWrite(e, size, false)
		case op.Read:
			accepted = w.postRead(e, size, false)
		default:
			accepted = w.postSend(e, size)
		}
	}
}

func (w *simWorld) progress() {
	n := simPick(w.random, w.nodes...)
	w.logf("progress on the %s", n.name)
	for range 1 + w.random.IntN(3) {
		n.domain.Progress()
	}
}

func (w *simWorld) tick() {
	delay := time.Duration(w.random.Int64N(int64(simPatience)))
	w.logf("%v pass", delay)
	w.clock.Advance(delay)
}

// outwait lets every shutdown that is under way time out.
func (w *simWorld) outwait() {
	w.logf("a long time passes")
	for _, e := range w.ends {
		e.mayBreak = e.mayBreak || e.shuttingDown
	}
	w.clock.Advance(simShutdownTimeout)
}

func (w *simWorld) pollOne() {
	n := simPick(w.random, w.nodes...)
	w.logf("poll on the %s", n.name)
	w.poll(n, simPick(w.random, n.sendCQ, n.recvCQ), 1+w.random.IntN(8))
}

func (w *simWorld) pollEveryone() {
	w.logf("poll everywhere")
	for range 1 + w.random.IntN(4) {
		for _, n := range w.nodes {
			w.pollAll(n)
		}
	}
}

func (w *simWorld) cancelAny() {
	pending := slices.DeleteFunc(slices.Clone(w.ops), func(o *simOp) bool { return o.done || o.silent })
	if len(pending) > 0 {
		w.cancel(simPick(w.random, pending...))
	}
}

func (w *simWorld) cancel(o *simOp) {
	o.canceled, o.canceledAt = true, uint64(len(w.ops))
	cq := o.node.recvCQ
	var found bool
	if o.onShared {
		found = o.node.shared.Cancel(o.id)
	} else {
		found = o.end.Cancel(o.id)
	}
	if o.kind != op.Recv {
		cq = o.node.sendCQ
		o.end.mayBreak = o.end.mayBreak || (found && w.mayBeZeroCopy(o))
	}
	w.logf("cancel %v: %t", o, found)
	w.collect(o, cq)
}

func (w *simWorld) mayBeZeroCopy(o *simOp) bool {
	return o.payload != nil && !o.fromFile && w.ZeroCopyFrom > 0 && o.size >= w.ZeroCopyFrom
}

// collect reads o's completion, which must be there without further progress.
func (w *simWorld) collect(o *simOp, cq *fabric.CQ) {
	for runs := o.node.engine.runs; !o.done; {
		count := w.poll(o.node, cq, 1)
		w.require(count == 1 && o.node.engine.runs <= runs+2, "the completion of %v is not ready", o)
	}
}

func (w *simWorld) closeRegion() {
	e := w.anyEnd()
	if e.node.closed {
		return
	}
	r := e.regions[len(e.regions)-1]
	w.logf("%s closes region %d", e.name, r.Remote().Key)
	w.require(r.Close() == nil, "a region did not close")
	r.atClose = bytes.Clone(r.memory)
	w.poison(r.memory, "a closed region")
	e.mayBreak = e.mayBreak || w.Stock
	w.addRegion(e)
}

func (w *simWorld) shutDownAny() {
	e := w.anyEnd()
	// A stock peer hears of it by a bare FIN, which cuts off whatever it has under way.
	e.mayBreak = e.mayBreak || w.Stock
	w.shutDown(e)
}

func (w *simWorld) shutDown(e *simEnd) {
	w.logf("%s shuts down", e.name)
	e.shuttingDown, e.calledShutdown = true, e.calledShutdown || !e.socket.closed
	err := e.PostShutdown()
	w.require(err == nil || e.closed, "PostShutdown: %v", err)
}

func (w *simWorld) closeEnd() {
	e := w.anyEnd()
	e.mayBreak, e.closed = true, true
	if e.node != w.nodes[0] && w.oneIn(2) {
		w.logf("%s closes its domain", e.name)
		e.node.closed = true
		w.require(e.node.domain.Close() == nil, "a domain did not close")
	} else {
		w.logf("%s closes", e.name)
		w.require(e.Close() == nil, "an endpoint did not close")
	}
	for _, o := range w.ops {
		switch {
		case o.end != e || o.onShared:
		case o.kind == op.Recv:
			w.collect(o, e.node.recvCQ)
		case o.silent:
			w.takeBack(o)
		default:
			w.collect(o, e.node.sendCQ)
		}
	}
}

func (w *simWorld) reset() { w.harm("is reset", (*simSocket).abort) }

// tamper adds more bytes than any record has, so the one that they fall into cannot stay open.
func (w *simWorld) tamper() {
	if w.TLS {
		w.harm("is tampered with", func(s *simSocket) {
			if junk := simNoise()[:17<<10]; !s.reset && !s.sentFIN {
				s.flying, s.flyingBytes = append(s.flying, junk), s.flyingBytes+len(junk)
			}
		})
	}
}

// harm does something to one of a connection's sockets.
func (w *simWorld) harm(what string, do func(*simSocket)) {
	e := w.anyEnd()
	e.mayBreak, e.wasReset = true, true
	socket := e.socket
	if handles := e.node.engine.handles; e.node != w.nodes[0] && len(handles) > 0 { // a client's are all of one connection
		socket = simPick(w.random, handles...).simSocket
		socket = simPick(w.random, socket, socket.other)
	}
	w.logf("socket %d of %s %s", socket.fd, e.name, what)
	do(socket)
}
