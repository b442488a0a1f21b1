package stream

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
	m.newlyReadable, m.batch = false, m.batch[:0]
	t := m.nextTransfer()
	t.Socket, t.Bufs, t.Speculative = s.socket, append(t.Bufs, area), true
	events := m.engine.Run(m.batch)
	if t.N == 0 && t.Err == nil && !t.Full && len(events) == 0 {
		return false
	}
	m.events = append(m.events, events...)
	m.reading[0], m.reading, s.more = nil, m.reading[:0], t.Full
	m.afterRead(&read{stream: s, staged: area[:t.N]}, t)
	if len(m.events) > 0 {
		m.dispatch()
	}
	return m.followUp(true, true)
}

// sendAlone is a round for the only dirty stream. It reports false, and has sent nothing,
// unless all that the stream has to send is its tail.
func (m *Mux) sendAlone(s *Stream) bool {
	if s.state != open || s.blocked || s.framer == nil || s.framer.Pump() || len(m.dirty) > 1 || len(s.segments) > 0 || len(s.tail) == 0 {
		return false
	}
	m.dirty[0], m.dirty, m.batch, s.dirty = nil, m.dirty[:0], m.batch[:0], false
	t := m.nextTransfer()
	t.Socket, t.Bufs, t.Send = s.socket, append(t.Bufs, s.tail), true
	m.events = append(m.events, m.engine.Run(m.batch)...)
	s.closeTail()
	s.settleSend(t)
	m.staged, m.gathered, m.lastToStage = 0, 0, nil
	if s.afterSend(t.Err); len(m.events) > 0 {
		m.dispatch()
	}
	return true
}
