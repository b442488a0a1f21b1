package stream

import "github.com/ringfab/ringfab/internal/engine"

// A request and its reply are rounds of one small transfer, and so is most of the spinning between them.
// Each step of a round adds to their latency. These are the same rounds without the steps that share
// memory and time among many streams.

// mayReadAlone reports whether the next round would only look at the stream that brought data last.
func (m *Mux) mayReadAlone() bool {
	if len(m.reading) != 1 || len(m.dirty) > 0 || m.courteous || !m.options.Spinning || m.readAhead > 0 {
		return false
	}
	s := m.reading[0]
	return s == m.latest && s.state == open && s.phase == awaitingHeader && !s.more && s.header.Payload < maxRead
}

// readAlone is rounds, if mayReadAlone.
func (m *Mux) readAlone() bool {
	s, area := m.reading[0], m.in[:maxRead]
	m.pool.Evacuate()
	t := m.onlyTransfer(s.socket, area)
	t.Speculative, m.newlyReadable = true, false
	events := m.engine.Run(m.batch)
	if t.N == 0 && t.Err == nil && !t.Full && len(events) == 0 {
		return false
	}
	m.note(events)
	m.reading[0], m.reading, s.more = nil, m.reading[:0], t.Full
	m.afterRead(&read{stream: s, staged: area[:t.N]}, t)
	if len(m.events) > 0 {
		m.dispatch()
	}
	return m.followUp(true, true)
}

// sendAlone is a round for the only dirty stream. It reports false, and has sent nothing,
// unless all that the stream has to send is its tail.
//
// Its frame is small, so that a goroutine which was started for one reply need not grow its
// stack. That is why the three functions with which it appends are not inlined.
func (m *Mux) sendAlone(s *Stream) bool {
	if !s.hasOnlyTail() || len(m.dirty) > 1 {
		return false
	}
	m.dirty[0], m.dirty, s.dirty = nil, m.dirty[:0], false
	t := m.onlyTransfer(s.socket, s.tail)
	t.Send = true
	m.note(m.engine.Run(m.batch))
	s.closeTail()
	s.settleSend(t)
	m.staged, m.gathered, m.lastToStage = 0, 0, nil
	if s.afterSend(t.Err); len(m.events) > 0 {
		m.dispatch()
	}
	return true
}

// hasOnlyTail pumps the stream, which may wake another or begin this one's end.
func (s *Stream) hasOnlyTail() bool {
	return s.framer != nil && s.writable() && !s.framer.Pump() && s.state == open && len(s.segments) == 0 && len(s.tail) > 0
}

// onlyTransfer makes the batch one transfer of p.
//
//go:noinline
func (m *Mux) onlyTransfer(socket *engine.Socket, p []byte) *engine.Transfer {
	m.batch = m.batch[:0]
	t := m.nextTransfer()
	t.Socket, t.Bufs = socket, append(t.Bufs, p)
	return t
}

//go:noinline
func (m *Mux) note(events []engine.Event) { m.events = append(m.events, events...) }
