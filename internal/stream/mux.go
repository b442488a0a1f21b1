package stream

import (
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
