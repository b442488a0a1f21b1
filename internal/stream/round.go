package stream

import (
	"math/bits"
	"slices"

	"github.com/ringfab/ringfab/internal/engine"
)

// This file has one round: how the streams share its batch, and what follows from the results.

const (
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
)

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
