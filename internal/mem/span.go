package mem

import "github.com/ringfab/ringfab/op"

// Span is a short list of buffers, taken as one run of bytes.
type Span struct {
	first, end int
	bufs       [op.MaxSegments + 1][]byte // one more for a trailer
}

// Bufs returns the buffers, none of which is empty.
func (s *Span) Bufs() [][]byte { return s.bufs[s.first:s.end] }

// Add appends a buffer.
func (s *Span) Add(p []byte) {
	if len(p) > 0 {
		s.bufs[s.end] = p
		s.end++
	}
}

// AddPrefix appends the first n bytes of bufs, or all if they have fewer.
func (s *Span) AddPrefix(bufs [][]byte, n int) {
	for _, p := range bufs {
		p = p[:min(len(p), n)]
		s.Add(p)
		n -= len(p)
	}
}

// AddRange appends n bytes of bufs, after the first skip.
func (s *Span) AddRange(bufs [][]byte, skip, n int) {
	for _, p := range bufs {
		step := min(len(p), skip)
		p = p[step:min(len(p), step+n)]
		s.Add(p)
		skip, n = skip-step, n-len(p)
	}
}

// Clear drops the buffers.
func (s *Span) Clear() {
	for s.end > 0 {
		s.end--
		s.bufs[s.end] = nil
	}
	s.first = 0
}

// CopyTo joins the buffers in p, as far as it has room. It reports false if one faults.
func (s *Span) CopyTo(p []byte) bool {
	for _, buf := range s.Bufs() {
		n := min(len(p), len(buf))
		if !CopyFromUser(p, buf[:n]) {
			return false
		}
		p = p[n:]
	}
	return true
}

// CopyFrom spreads p over the buffers, as far as they have room. It reports false if one faults.
func (s *Span) CopyFrom(p []byte) bool {
	for _, buf := range s.Bufs() {
		n := min(len(p), len(buf))
		if !CopyToUser(buf[:n], p) {
			return false
		}
		p = p[n:]
	}
	return true
}
