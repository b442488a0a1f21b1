package mem

// Sink is where the payload of the incoming frame goes. Bytes for which it
// has no buffer are discarded.
type Sink struct {
	Span
	Arrived int // bytes so far, discarded ones included
	// Until, unless 0, is where its buffers end although more will follow. Then the frame is offered again.
	Until   int
	Faulted bool
}

// Wants returns how many more bytes of a payload it takes for now.
func (s *Sink) Wants(payload int) int {
	if s.Until > 0 {
		return s.Until - s.Arrived
	}
	return payload - s.Arrived
}

// Reset prepares for the next frame.
func (s *Sink) Reset() {
	s.Clear()
	s.Arrived, s.Until, s.Faulted = 0, 0, false
}

// Fill takes the next bytes of the payload.
func (s *Sink) Fill(p []byte) {
	s.Arrived += len(p)
	for len(p) > 0 && s.first < s.end {
		buf := s.bufs[s.first]
		n := min(len(p), len(buf))
		if !CopyToUser(buf, p) {
			s.Fault()
			return
		}
		s.consume(n)
		p = p[n:]
	}
}

// Skip passes over n bytes that are in place already.
func (s *Sink) Skip(n int) {
	s.Arrived += n
	for n > 0 && s.first < s.end {
		step := min(n, len(s.bufs[s.first]))
		s.consume(step)
		n -= step
	}
}

// Fault discards the rest, because the buffers cannot be written.
func (s *Sink) Fault() {
	s.Clear()
	s.Faulted = true
}

func (s *Sink) consume(n int) {
	if buf := &s.bufs[s.first]; n < len(*buf) {
		*buf = (*buf)[n:]
	} else {
		s.first++
	}
}
