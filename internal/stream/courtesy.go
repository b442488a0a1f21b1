package stream

import (
	"os"
	"strconv"
	"time"

	"github.com/ringfab/ringfab/internal/engine"
	"github.com/ringfab/ringfab/internal/wire"
)

// A small request that meets a long pass waits for it, at both ends and in both directions. So while
// some streams carry bulk and others little, the mux is courteous: it serves the quiet ones
// apart, and moves one short run of bulk in between. That costs bandwidth, so it lasts no longer.

// memory is how long a stream counts as carrying bulk, and small traffic as present.
const memory = 50 * time.Millisecond

var shortRun = func() int { n, _ := strconv.Atoi(os.Getenv("RUN")); return max(n, 64) << 10 }()

// courtesy is what a mux knows of its traffic. Times count from its epoch.
type courtesy struct {
	now, bulkUntil, quietUntil time.Duration
	hasBulk, courteous         bool // as of the last transfer
	skippedBulk                bool // in the last pass
}

// load is what one stream has carried.
type load struct {
	bulkUntil  time.Duration
	pacer      *pacer // of its own socket; nil until that has sent bulk
	everLarge  bool   // a frame of it
	heavyReads bool   // its next is likely to be long
}

func (m *Mux) elapsed() time.Duration { return m.options.Clock.Now().Sub(m.epoch) }

// HasCarriedBulk reports whether the framer has been told that it CarriesBulk.
func (s *Stream) HasCarriedBulk() bool { return s.load.everLarge }

func (s *Stream) noteLargeFrame() {
	if !s.load.everLarge {
		s.load.everLarge = true
		s.framer.CarriesBulk()
	}
}

// noteSend comes before the bytes are counted as sent.
func (s *Stream) noteSend(t *engine.Transfer) {
	bulk := s.heavySends()
	if bulk || s.mux.hasBulk {
		s.noteTransfer(t.N, bulk)
	}
	if bulk && s.load.pacer == nil {
		s.load.pacer = new(pacer)
	}
	if t.Socket != s.socket {
		s.rails.to.pacer.sent(s.mux, t.Socket, t.N)
	} else if s.load.pacer != nil {
		s.load.pacer.sent(s.mux, t.Socket, t.N)
	}
}

// Courteous reports whether small traffic has been seen beside bulk lately.
func (s *Stream) Courteous() bool { return s.mux.courteous }

func (s *Stream) heavySends() bool { return s.queued-s.sent >= wire.BulkFrom }

func (s *Stream) noteRead(n int) {
	if s.state == ended || s.framer == nil {
		return
	}
	large := s.header.Payload >= wire.BulkFrom
	if large {
		s.noteLargeFrame()
	}
	s.load.heavyReads = n >= wire.BulkFrom || (large && s.phase >= awaitingPayload && s.phase != awaitingStripe)
	if bulk := large || s.load.heavyReads; (bulk || s.mux.hasBulk) && s.noteTransfer(n, bulk) {
		s.mux.heard++
	}
}

// noteTransfer reports whether it was a quiet stream's.
func (s *Stream) noteTransfer(n int, bulk bool) (quiet bool) {
	m := s.mux
	now := m.elapsed()
	m.now = now
	switch {
	case bulk:
		s.load.bulkUntil, m.bulkUntil = now+memory, now+memory
	case now >= s.load.bulkUntil && n > wire.MinHeader: // a heartbeat is in no hurry
		m.quietUntil, quiet = now+memory, true
	}
	m.hasBulk = now < m.bulkUntil
	m.courteous = m.hasBulk && now < m.quietUntil
	return quiet
}

// courteousRounds is the part of a pass that moves bytes.
func (m *Mux) courteousRounds(read bool) bool {
	heard := m.heard
	busy := m.round(read, 0)
	if m.heard != heard && !m.skippedBulk {
		m.skippedBulk = true // those who wait for what has come run first
	} else {
		m.skippedBulk = false
		busy = m.round(read, shortRun) || busy
	}
	if len(m.dirty) > 0 {
		m.round(false, 0) // replies
		return true
	}
	return busy || len(m.reading) > maxHot
}
