package testlink

import "bytes"

// Writer is an xfer.Writer that always has room. Like a stream, it reads the memory
// that it refers to only when the bytes leave.
type Writer struct {
	Aborted      error
	SmallTraffic bool

	segments       [][]byte
	sent, queued   uint64
	woken, resumed bool
}

func (w *Writer) Room() bool                       { return true }
func (w *Writer) TryReserve(n int) []byte          { return w.Reserve(n) }
func (w *Writer) Position() uint64                 { return w.queued }
func (w *Writer) ZeroCopyPending(_, _ uint64) bool { return false }
func (w *Writer) Wake()                            { w.woken = true }
func (w *Writer) Resume()                          { w.resumed = true }
func (w *Writer) Expect()                          {}
func (w *Writer) Stripes() bool                    { return false }
func (w *Writer) AppendStriped(p []byte)           { w.AppendRef(p, false) }
func (w *Writer) Splices() bool                    { return false }
func (w *Writer) AppendPipe(int, int)              { panic("testlink: a pipe, although the writer does not splice") }
func (w *Writer) AppendZeros(n int)                { w.Reserve(n) }
func (w *Writer) Courteous() bool                  { return w.SmallTraffic }
func (w *Writer) Abort(cause error)                { w.Aborted = cause }

func (w *Writer) Reserve(n int) []byte {
	p := make([]byte, n)
	w.AppendRef(p, false)
	return p
}

func (w *Writer) Unreserve(n int) {
	w.segments, w.queued = w.segments[:len(w.segments)-1], w.queued-uint64(n)
}

func (w *Writer) AppendRef(p []byte, _ bool) bool {
	w.segments, w.queued = append(w.segments, p), w.queued+uint64(len(p))
	return false
}

func (w *Writer) Unsent(from, to uint64) int { return int(max(to, w.sent) - max(from, w.sent)) }

func (w *Writer) CopyUnsent(from, to uint64) bool {
	w.detach(from, to, func([]byte) {})
	return true
}

func (w *Writer) ZeroUnsent(from, to uint64) { w.detach(from, to, func(p []byte) { clear(p) }) }

// detach copies the segments between two positions, and lets change alter the copies.
func (w *Writer) detach(from, to uint64, change func([]byte)) {
	start := w.sent
	for i, p := range w.segments {
		end := start + uint64(len(p))
		if low, high := max(from, start), min(to, end); low < high {
			w.segments[i] = bytes.Clone(p)
			change(w.segments[i][low-start : high-start])
		}
		start = end
	}
}

// take removes at most limit bytes.
func (w *Writer) take(limit int) (out []byte) {
	for len(w.segments) > 0 && len(out) < limit {
		p := w.segments[0]
		n := min(len(p), limit-len(out))
		out = append(out, p[:n]...)
		if w.segments[0] = p[n:]; n == len(p) {
			w.segments = w.segments[1:]
		}
	}
	w.sent += uint64(len(out))
	return out
}
