package stream

import (
	"time"

	"github.com/ringfab/ringfab/internal/engine"
	"github.com/ringfab/ringfab/internal/wire"
)

// A small request that meets a long pass waits for it, at both ends and in both directions. So while
// some streams carry bulk and others are quiet, the mux is courteous: it serves the quiet ones in
// rounds of their own, and between those moves one run of bulk each way.
//
// Short runs cost a third of the bandwidth. So they are used only while an exchange is open: from
// one small transfer until one goes the other way, which is likely its reply.

const (
	longRun, shortRun = 768 << 10, 128 << 10
	longestExchange   = 150 * time.Microsecond
	// Small frames are bulk too, from so many bytes at once. A few dozen replies are not.
	bulkBatch = 192 << 10
	// bulkLasts is how long a stream counts as carrying bulk.
	bulkLasts = 50 * time.Millisecond
	// Small traffic counts as present for a few of its gaps, so that one request costs bulk little.
	quietGaps                   = 4
	shortestQuiet, longestQuiet = 20 * time.Millisecond, 500 * time.Millisecond
)

// courtesy is what a mux knows of its traffic. Times count from its epoch.
type courtesy struct {
	now                   time.Duration // of the last transfer, while it hasBulk
	bulkUntil, quietUntil time.Duration
	lastMet               time.Duration // when small traffic has met bulk
	hasBulk, courteous    bool
	lastBulk              *Stream

	exchangeUntil time.Duration
	weAsked       bool // that began with a send

	heard       bool // a quiet stream has brought bytes in this round
	skippedBulk bool // in the last pass
}

// load is what one stream has carried.
type load struct {
	bulkUntil  time.Duration
	pacer      *pacer // of its own socket; nil until that has sent bulk
	largeEnd   uint64 // where the last large buffer that is queued ends
	everLarge  bool   // a frame of it
	heavyReads bool   // its next is likely to be long
}

// Courteous reports whether small traffic has been seen beside bulk recently.
func (s *Stream) Courteous() bool { return s.mux.courteous }

// HasCarriedBulk reports whether the framer has been told that it CarriesBulk.
func (s *Stream) HasCarriedBulk() bool { return s.load.everLarge }

func (s *Stream) noteLargeFrame() {
	if !s.load.everLarge {
		s.load.everLarge = true
		s.framer.CarriesBulk()
	}
}

func (s *Stream) heavySends() bool { return s.queued-s.sent >= wire.BulkFrom }

// noteSend comes before the bytes are counted as sent.
func (s *Stream) noteSend(t *engine.Transfer) {
	bulk := s.sent < s.load.largeEnd || s.queued-s.sent >= bulkBatch
	if bulk || s.mux.hasBulk {
		s.noteTransfer(t.N, bulk, true)
	}
	if bulk && s.load.pacer == nil {
		s.load.pacer = &pacer{socket: s.socket}
		s.mux.engine.ExpectBulk(s.socket)
	}
	switch p := s.load.pacer; {
	case t.Socket != s.socket:
		s.rails.to.pacer.sent(s.mux, t.N)
	case p != nil && s.mux.now < s.load.bulkUntil:
		p.sent(s.mux, t.N)
	case p != nil && p.pace > 0:
		p.update(s.mux, 0)
	}
}

func (s *Stream) noteRead(n int) {
	if s.state == ended || s.framer == nil {
		return
	}
	large := s.header.Payload >= wire.BulkFrom
	if large {
		s.noteLargeFrame()
	}
	s.load.heavyReads = n >= wire.BulkFrom || (large && (s.phase == awaitingPayload || s.phase == awaitingRail))
	if bulk := large || n >= bulkBatch; bulk || s.mux.hasBulk {
		s.noteTransfer(n, bulk, false)
	}
}

func (s *Stream) noteTransfer(n int, bulk, sent bool) {
	m := s.mux
	m.now = m.elapsed()
	switch {
	case bulk:
		s.load.bulkUntil, m.bulkUntil = m.now+bulkLasts, m.now+bulkLasts
		m.lastBulk = s
	case m.now >= s.load.bulkUntil && n > wire.MinHeader && s.framer != nil: // heartbeats and handshakes are in no hurry
		if m.noteQuiet(sent); m.lastBulk != nil && m.lastBulk.load.pacer != nil {
			m.lastBulk.load.pacer.glance(m)
		}
	}
	m.hasBulk = m.now < m.bulkUntil
	m.courteous = m.hasBulk && m.now < m.quietUntil
}

// underWay reports whether a transfer has begun, in either direction, and is not over.
func (s *Stream) underWay() bool {
	switch {
	case s == nil:
		return false
	case s.heavySends() || s.phase > awaitingHeader:
		return true
	case s.rails != nil:
		return s.Health().Unacked >= wire.BulkFrom
	}
	return s.mux.engine.Unacked(s.socket) >= wire.BulkFrom
}

func (c *courtesy) noteQuiet(sent bool) {
	// Where requests and their bulk take turns, nobody waits and courtesy would only cost.
	if gap := c.now - c.lastMet; (gap >= shortestQuiet/quietGaps || !c.courteous) && c.lastBulk.underWay() {
		lasts := shortestQuiet
		if c.lastMet > 0 && gap < longestQuiet {
			lasts = min(max(quietGaps*gap, shortestQuiet), longestQuiet)
		}
		c.lastMet, c.quietUntil = c.now, max(c.quietUntil, c.now+lasts)
	}
	c.heard = c.heard || !sent
	if c.now < c.exchangeUntil && sent != c.weAsked {
		c.exchangeUntil = 0
	} else {
		c.exchangeUntil, c.weAsked = c.now+longestExchange, sent
	}
}

// budget returns how much the next round may move each way.
func (c *courtesy) budget() int {
	switch {
	case !c.courteous:
		return roundBytes
	case c.now < c.exchangeUntil:
		return shortRun
	}
	return longRun
}

// courteousRounds is rounds for a mux that is courteous.
func (m *Mux) courteousRounds(read bool) bool {
	m.heard = false
	busy := m.round(read, quietOnly)
	// Those who wait for what has come run first. But bulk has at least every other pass.
	if m.skippedBulk = m.heard && !m.skippedBulk; !m.skippedBulk {
		busy = m.round(read, m.budget()) || busy
	}
	if len(m.dirty) > 0 {
		m.round(false, quietOnly) // replies
		return true
	}
	return busy || len(m.reading) > maxHot
}

// mayStandBack reports whether s can wait for the next round. Moving its staged bytes for
// that is worth it only to keep a round short.
func (s *Stream) mayStandBack(short bool) bool {
	if short {
		return s.heavySends()
	}
	return !s.staged
}

// pickLightReads moves to the front the streams that have little to read, and perhaps the
// heavy one that has waited longest. It returns their number.
func (m *Mux) pickLightReads(oneHeavy bool) (n int) {
	heavy := m.heavy[:0]
	for _, s := range m.reading {
		if s.load.heavyReads && !oneHeavy {
			heavy = append(heavy, s)
			continue
		}
		oneHeavy = oneHeavy && !s.load.heavyReads
		m.reading[n] = s
		n++
	}
	copy(m.reading[n:], heavy)
	clear(heavy)
	m.heavy = heavy
	return n
}
