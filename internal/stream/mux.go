package stream

import (
	"math/bits"
	"slices"
	"time"

	"github.com/ringfab/ringfab/internal/engine"
	"github.com/ringfab/ringfab/internal/list"
	"github.com/ringfab/ringfab/internal/mem"
	"github.com/ringfab/ringfab/internal/progress"
	"github.com/ringfab/ringfab/internal/record"
)

const (
	// gatherLimit is how many bytes may gather before they are sent.
	gatherLimit = 768 << 10
	// maxRead is the most staging memory that one stream reads into.
	maxRead = 256 << 10

	// roundBytes is what the sends of one round share, and its receives likewise,
	// beyond staging memory. That bounds how long the domain's lock is held.
	roundBytes = 4 << 20
	// quietOnly is the budget of a round that leaves bulk out.
	quietOnly = 0

	maxSends = engine.MaxBatch / 2
	maxReads = engine.MaxBatch / 2

	// maxHot is how many streams are read on the chance that they have data,
	// which is quicker than being told. One stays hot for hotPasses without any.
	maxHot    = 4
	hotPasses = 512

	// dialsPerPass is few enough for one pass to serve them all.
	dialsPerPass = 32
)

// Options configure a Mux.
type Options struct {
	Spinning     bool // somebody may spin, so hot streams pay
	ZeroCopyFrom int  // 0 for never
	Clock        progress.Clock
	Aside        record.Aside
	// Failed says that the engine can do no more.
	Failed func(cause error)
}

// Side is other work that a mux does in its passes. What makes it Pending also ends the engine's Sleep.
type Side interface {
	Pending() bool
	// Delegating reports whether other threads are at work for it.
	Delegating() bool
	// Pass reports whether there was anything to do.
	Pass() bool
}

// Mux serves the streams of one engine. It implements progress.Work.
type Mux struct {
	engine  *record.Layer
	pool    *mem.Pool
	options Options
	side    Side // or nil

	out, in     []byte
	staged      int // bytes of out that are taken
	lastToStage *Stream
	lastStart   int // where its tail begins
	gathered    int

	posts int  // since the last pass
	eager bool // posts have been coming one to a pass
	dials int

	dirty, unfinished []*Stream
	reading, resumed  []*Stream
	newlyReadable     bool
	latest            *Stream // to bring data
	readAhead         int     // memory in leftovers
	passes            uint64
	courtesy

	watched    list.Heap[Stream] // by when their next check is due
	epoch      time.Time         // of elapsed
	sweepDue   time.Duration
	sweepTimer progress.Timer

	// One round's work, kept to spare allocations.
	sending []*Stream
	heavy   []*Stream
	faults  []error
	reads   []read
	batch   []engine.Transfer
	events  []engine.Event
}

// NewMux returns a mux that takes its heap buffers from pool.
func NewMux(e engine.Engine, pool *mem.Pool, options Options) *Mux {
	m := &Mux{engine: record.NewLayer(e, pool, options.Aside), pool: pool, options: options, eager: true, epoch: options.Clock.Now()}
	m.out, m.in = e.Staging()
	pool.SetStaging(m.in)
	m.batch, m.reads = make([]engine.Transfer, 0, engine.MaxBatch), make([]read, 0, maxReads)
	return m
}

// Serve adds side to every pass from now on.
func (m *Mux) Serve(side Side) { m.side = side }

// elapsed is the time that the mux keeps.
func (m *Mux) elapsed() time.Duration { return m.options.Clock.Now().Sub(m.epoch) }

// Close stops the mux's timer, after its streams have ended.
func (m *Mux) Close() {
	m.Flush() // closes what was accepted too late
	m.pool.Evacuate()
	m.sweepTimer.Stop()
}

// Posted follows each outgoing post, and reports whether Release must follow. The first post
// since a pass leaves at once, unless the last ones came in a burst. The others gather.
func (m *Mux) Posted() bool {
	m.posts++
	return m.posts == 1 || m.gathered >= gatherLimit
}

// Release reports whether it made a pass.
func (m *Mux) Release() (passed bool) {
	if m.gathered >= gatherLimit {
		m.Pass()
		return true
	}
	if m.eager {
		m.Flush()
	}
	return false
}

// Dialed follows a dial, and now and then makes a pass. Thousands of goroutines that dial can
// keep the driver from the lock for seconds, and a server drops clients that stay silent.
func (m *Mux) Dialed() (passed bool) {
	if m.dials++; m.dials%dialsPerPass != 0 {
		return false
	}
	m.Pass()
	return true
}

// Eager reports whether the next post would leave at once.
func (m *Mux) Eager() bool { return m.eager && m.posts == 0 }

// ReadAhead returns how much memory holds bytes that streams have read but not yet used.
func (m *Mux) ReadAhead() int { return m.readAhead }

// Passes counts the passes so far.
func (m *Mux) Passes() uint64 { return m.passes }

// Gathering reports whether bytes wait for the next pass.
func (m *Mux) Gathering() bool { return len(m.dirty) > 0 }

// Pass sends, receives and handles events, and reports whether there were any.
func (m *Mux) Pass() bool {
	m.passes++
	if m.posts > 0 {
		m.eager, m.posts = m.posts == 1, 0
	}
	// A stream that has just worked through its leftover is read in the next pass,
	// after the program has had the chance to post receives.
	read := len(m.resumed) == 0 || m.passes%2 == 0
	busy := len(m.resumed) > 0
	if busy {
		m.retryResumed()
	}
	if events := m.engine.Poll(len(m.reading) == 0); len(events) > 0 {
		m.events, busy = append(m.events, events...), true
		m.dispatch()
	}
	if m.side == nil {
		if read && m.mayReadAlone() {
			return m.readAlone() || busy
		}
		return m.rounds(read) || busy
	}
	busy = m.side.Pass() || busy // only after the poll, which takes the event that would end a Sleep
	busy = m.rounds(read) || busy
	return m.side.Pass() || busy
}

// rounds is the part of a pass that moves bytes, and reports whether there may be more.
func (m *Mux) rounds(read bool) bool {
	if m.courteous {
		return m.courteousRounds(read)
	}
	return m.followUp(m.round(read, roundBytes), read)
}

// followUp sends the replies to what a round has read, and reads the sockets that it has found ready.
func (m *Mux) followUp(busy, read bool) bool {
	switch {
	case read && m.newlyReadable:
		m.round(true, roundBytes)
	case len(m.dirty) > 0:
		m.send(roundBytes)
	default:
		return busy
	}
	return true
}

// send is a round that reads nothing.
func (m *Mux) send(budget int) {
	if len(m.dirty) != 1 || budget != roundBytes || !m.sendAlone(m.dirty[0]) {
		m.round(false, budget)
	}
}

// Flush sends what has gathered.
func (m *Mux) Flush() {
	for _, s := range m.dirty {
		s.flushedAfter = m.passes
	}
	if !m.courteous || !m.round(false, quietOnly) {
		m.send(m.budget())
	}
}

// FlushLone is Flush for a post that looks like the only one: no other stream has
// any, and its own has had none since the last pass.
func (m *Mux) FlushLone() {
	if len(m.dirty) == 1 && m.dirty[0].flushedAfter != m.passes {
		m.Flush()
	}
}

func (m *Mux) retryResumed() {
	n := len(m.resumed)
	for i := range n {
		m.resumed[i].retry()
	}
	m.resumed = slices.Delete(m.resumed, 0, n)
}

// round is one trip to the engine, or more if very many streams are dirty.
// Handlers run only at its end, so that none changes a stream under its transfer.
// The budget is what its sends share, and its receives likewise.
func (m *Mux) round(read bool, budget int) bool {
	if len(m.dirty) > 0 {
		m.pumpDirty(budget)
	}
	unsent, limit := m.sending, fairShare(budget, len(m.sending))
	for ; len(unsent) > maxSends; unsent = unsent[maxSends:] {
		m.run(unsent[:maxSends], limit, false, budget)
	}
	m.run(unsent, limit, read, budget)
	m.staged, m.gathered, m.lastToStage = 0, 0, nil

	busy := len(m.sending) > 0 || len(m.events) > 0
	if len(m.sending) > 0 || len(m.unfinished) > 0 {
		m.afterSends()
	}
	if len(m.reads) > 0 {
		busy = m.afterReads(m.batch[len(unsent):]) || busy
	}
	if len(m.events) > 0 {
		m.dispatch()
	}
	return busy
}

// fairShare is what each of n transfers may move of a budget: at most half, and
// at least what is worth a system call. A short round has one long transfer each way.
func fairShare(budget, n int) int {
	if budget < roundBytes {
		return max(budget, shortRun)
	}
	return budget / min(max(n, 2), maxSends)
}

// pumpDirty picks the streams that send in this round. Those that it passes over
// are first in the next.
func (m *Mux) pumpDirty(budget int) {
	starved := 0 // how many of unfinished got no staging memory
	short, limit := budget < roundBytes, fairShare(budget, len(m.dirty))
	passedOver := 0
	for i := 0; i < len(m.dirty); i++ { // a pump may wake another stream
		s := m.dirty[i]
		if budget <= 0 && !s.sending && s.mayStandBack(short) {
			m.dirty[passedOver] = s
			passedOver++
		} else if s.pump() {
			if !s.sending {
				s.sending, m.sending = true, append(m.sending, s)
				if s.heavySends() || !short {
					budget -= min(int(s.queued-s.sent), limit)
				}
			}
		} else if n := len(m.unfinished); n > 0 && m.unfinished[n-1] == s {
			m.unfinished[n-1], m.unfinished[starved] = m.unfinished[starved], s
			starved++
		}
	}
	clear(m.dirty[passedOver:])
	m.dirty = m.dirty[:passedOver]
	for _, s := range m.dirty { // only now, since one lane's pump may have framed something on the other
		if s.staged {
			s.closeTail()
			s.leaveStaging()
		}
	}
	m.sending = slices.DeleteFunc(m.sending, func(s *Stream) bool { return s.state == ended })
}

func (m *Mux) run(sending []*Stream, limit int, read bool, budget int) {
	m.batch = m.batch[:0]
	for _, s := range sending {
		s.prepareSend(m.nextTransfer(), limit)
	}
	if read {
		m.prepareReads(budget)
	}
	if events := m.engine.Run(m.batch); len(events) > 0 {
		m.events = append(m.events, events...)
	}
	for i, s := range sending {
		s.settleSend(&m.batch[i])
		m.faults = append(m.faults, m.batch[i].Err)
		clear(m.batch[i].Bufs) // callers' buffers must not be kept alive
	}
	for i := range m.reads {
		m.reads[i].settle(&m.batch[len(sending)+i])
	}
}

// nextTransfer adds a blank transfer to the batch. Its Bufs keep their capacity.
func (m *Mux) nextTransfer() *engine.Transfer {
	n := len(m.batch)
	batch := m.batch[:n+1]
	m.batch = batch
	t := &batch[n]
	bufs := t.Bufs[:0]
	*t = engine.Transfer{}
	t.Bufs = bufs
	return t
}

// prepareReads shares staging memory among the streams that have waited longest.
func (m *Mux) prepareReads(budget int) {
	m.newlyReadable = false
	n := len(m.reading)
	if budget < roundBytes {
		n = m.pickLightReads(budget != quietOnly)
	}
	n = min(n, maxReads)
	if n == 0 {
		return
	}
	m.pool.Evacuate()
	share := min(len(m.in)>>bits.Len(uint(n-1)), maxRead)
	for j, s := range m.reading[:n] {
		m.reading[j] = nil
		if s.state == ended || s.phase == awaitingVerdict {
			s.reading = false
			continue
		}
		reads := m.reads[:len(m.reads)+1]
		m.reads = reads
		s.prepareRead(m.nextTransfer(), &reads[len(reads)-1], m.in[j*share:(j+1)*share], fairShare(budget, n))
	}
	if n == len(m.reading) {
		m.reading = m.reading[:0]
	} else {
		m.reading = slices.Delete(m.reading, 0, n)
	}
}

func (m *Mux) afterSends() {
	for _, s := range m.unfinished { // those that got no staging memory are first
		s.Wake()
	}
	for i, s := range m.sending {
		s.afterSend(m.faults[i])
	}
	clear(m.unfinished)
	clear(m.sending)
	m.unfinished, m.sending, m.faults = m.unfinished[:0], m.sending[:0], m.faults[:0]
}

func (m *Mux) afterReads(results []engine.Transfer) (busy bool) {
	for i := range m.reads {
		busy = m.afterRead(&m.reads[i], &results[i]) || busy
	}
	m.reads = m.reads[:0]
	return busy
}

// afterRead hands over what a receive has brought, and decides when its stream is read again.
func (m *Mux) afterRead(r *read, t *engine.Transfer) (busy bool) {
	s := r.stream
	r.stream = nil
	if busy = t.N > 0 || t.Err != nil; busy {
		m.latest = s
	}
	s.afterRead(r.staged, t)
	hot := m.options.Spinning && len(m.reading) < maxHot && (s == m.latest || m.passes-s.lastData < hotPasses)
	switch {
	case s.state == ended || s.phase == awaitingVerdict:
		s.reading = false
	case s.more || s.state == hungUp || hot:
		m.reading = append(m.reading, s)
	default:
		s.cool()
	}
	return busy
}

// cool has the engine say when s is readable.
func (s *Stream) cool() {
	if s.reading = false; s.phase == awaitingRail {
		s.awaitRail()
	} else {
		s.mux.engine.Arm(s.socket, engine.Readable)
	}
}

func (m *Mux) dispatch() {
	for _, e := range m.events {
		switch {
		case e.Kind == engine.Failed:
			m.options.Failed(e.Err)
		case e.Socket.Owner != nil:
			e.Socket.Owner.Handle(e)
		case e.Kind == engine.Accepted && e.Err == nil:
			m.engine.Discard(e.FD)
		}
	}
	clear(m.events)
	m.events = m.events[:0]
}

// Pending reports work that would not end a Sleep.
func (m *Mux) Pending() bool {
	return len(m.dirty) > 0 || len(m.resumed) > 0 || len(m.reading) > 0 || m.engine.Pending() || (m.side != nil && m.side.Pending())
}

// Delegating is the side's.
func (m *Mux) Delegating() bool { return m.side != nil && m.side.Delegating() }

// PrepareSleep cools the hot streams, and reports whether Sleep may follow.
func (m *Mux) PrepareSleep() bool {
	m.reading = slices.DeleteFunc(m.reading, func(s *Stream) bool {
		if s.state < hungUp && !s.more {
			s.cool()
		}
		return s.state == ended || !s.reading
	})
	if (m.engine.Pending() && m.round(false, m.budget())) || m.Pending() {
		return false
	}
	m.engine.PrepareSleep()
	return true
}

// Sleep waits for an event or a Wake. It is called without the lock.
func (m *Mux) Sleep() { m.engine.Sleep() }

// Wake ends a Sleep.
func (m *Mux) Wake() { m.engine.Wake() }

// YieldToNetpoller is the engine's. It is called without the lock.
func (m *Mux) YieldToNetpoller() { m.engine.YieldToNetpoller() }

// YieldCore is the engine's. It is called without the lock.
func (*Mux) YieldCore() { engine.YieldCore() }
