package xfer

import (
	"fmt"
	"syscall"

	"github.com/ringfab/ringfab/internal/mem"
	"github.com/ringfab/ringfab/op"
)

// ErrFault reports a local buffer whose mapping does not allow the access.
var ErrFault = fmt.Errorf("%w: the buffer's memory faults: %w", op.ErrInvalid, syscall.EFAULT)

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
		if !mem.CopyFromUser(p, buf[:n]) {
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
		if !mem.CopyToUser(buf[:n], p) {
			return false
		}
		p = p[n:]
	}
	return true
}

// Landing is where the payload of the incoming frame goes. Bytes for which it
// has no buffer are discarded.
type Landing struct {
	Span
	Arrived int // bytes so far, discarded ones included
	Faulted bool
}

// Reset prepares for the next frame.
func (l *Landing) Reset() {
	l.Clear()
	l.Arrived, l.Faulted = 0, false
}

// Fill takes the next bytes of the payload.
func (l *Landing) Fill(p []byte) {
	l.Arrived += len(p)
	for len(p) > 0 && l.first < l.end {
		buf := l.bufs[l.first]
		n := min(len(p), len(buf))
		if !mem.CopyToUser(buf, p) {
			l.Fault()
			return
		}
		l.consume(n)
		p = p[n:]
	}
}

// Skip passes over n bytes that are in place already.
func (l *Landing) Skip(n int) {
	l.Arrived += n
	for n > 0 && l.first < l.end {
		step := min(n, len(l.bufs[l.first]))
		l.consume(step)
		n -= step
	}
}

// Fault discards the rest, because the buffers cannot be written.
func (l *Landing) Fault() {
	l.Clear()
	l.Faulted = true
}

func (l *Landing) consume(n int) {
	if buf := &l.bufs[l.first]; n < len(*buf) {
		*buf = (*buf)[n:]
	} else {
		l.first++
	}
}
