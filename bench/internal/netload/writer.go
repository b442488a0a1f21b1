package netload

import (
	"net"
	"runtime"
	"sync"
	"sync/atomic"
)

const (
	// copyLimit is the largest frame that is copied. A larger one is sent from where it is.
	copyLimit = 16 << 10
	// lendLimit is how many bytes of those make one system call.
	lendLimit = 1 << 20
)

// writer gathers frames into few system calls. It is a bufio.Writer for small
// frames, and uses writev for large ones.
type writer struct {
	socket net.Conn
	copied []byte // headers and small frames
	queued int    // how much of that is in parts already
	parts  net.Buffers
	unsent net.Buffers // parts, while WriteTo uses it up
	lent   int
}

// write may keep a large frame's payload until the next flush, but never its header.
func (w *writer) write(frame []byte) error {
	var payload []byte
	if len(frame) > copyLimit {
		frame, payload = frame[:headerSize], frame[headerSize:]
	}
	if len(w.copied)+len(frame) > cap(w.copied) {
		if err := w.flush(); err != nil {
			return err
		}
	}
	if w.copied = append(w.copied, frame...); payload == nil {
		return nil
	}
	w.parts, w.queued = append(w.parts, w.copied[w.queued:], payload), len(w.copied)
	if w.lent += len(payload); w.lent >= lendLimit {
		return w.flush()
	}
	return nil
}

func (w *writer) flush() (err error) {
	if rest := w.copied[w.queued:]; len(w.parts) > 0 {
		w.parts = append(w.parts, rest)
		err = w.writev()
	} else if len(rest) > 0 {
		_, err = w.socket.Write(rest)
	}
	w.copied, w.parts, w.queued, w.lent = w.copied[:0], w.parts[:0], 0, 0
	return err
}

func (w *writer) writev() error {
	if secured, ok := w.socket.(*secureConn); ok {
		return secured.writev(w.parts...)
	}
	w.unsent = w.parts
	_, err := w.unsent.WriteTo(w.socket)
	return err
}

// sharedWriter lets the goroutines of one connection write together.
type sharedWriter struct {
	mu      sync.Mutex
	out     *writer
	calls   atomic.Int32 // under way, and so likely to write soon
	writers atomic.Int32
}

// write gives other goroutines a chance to add their frames. The last one flushes.
func (s *sharedWriter) write(frame []byte) error {
	s.writers.Add(1)
	s.mu.Lock()
	defer s.mu.Unlock()
	err := s.out.write(frame)
	if s.calls.Load() > 1 {
		s.mu.Unlock()
		runtime.Gosched()
		s.mu.Lock()
	}
	if s.writers.Add(-1) == 0 && err == nil {
		err = s.out.flush()
	}
	return err
}
