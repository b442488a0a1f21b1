package progress

import "slices"

// Signal wakes those who wait for something to change. The zero value is
// ready. The driver's lock guards it.
type Signal struct {
	waiters []*waiter
	watch   chan struct{}
}

// Raise makes every waiter look again.
func (s *Signal) Raise() {
	if len(s.waiters) > 0 || s.watch != nil {
		s.raise()
	}
}

func (s *Signal) raise() {
	for _, w := range s.waiters {
		w.wake()
	}
	clear(s.waiters)
	s.waiters = s.waiters[:0]
	if s.watch != nil {
		close(s.watch)
		s.watch = nil
	}
}

// Watch returns a channel that is closed at the next Raise, or already if the
// thing waited for has happened.
func (s *Signal) Watch(happened bool) <-chan struct{} {
	if happened {
		return closed
	}
	if s.watch == nil {
		s.watch = make(chan struct{})
	}
	return s.watch
}

var closed = func() chan struct{} {
	c := make(chan struct{})
	close(c)
	return c
}()

func (s *Signal) add(w *waiter) {
	w.signal, w.raised = s, false
	s.waiters = append(s.waiters, w)
}

func (s *Signal) remove(w *waiter) {
	w.signal = nil
	if !w.raised {
		i := slices.Index(s.waiters, w)
		s.waiters = slices.Delete(s.waiters, i, i+1)
	}
}

// waiter is one goroutine inside Await, or the keeper.
type waiter struct {
	driver *Driver
	signal *Signal // that it waits for
	bell   chan struct{}
	raised bool
	parked bool
	urgent bool
}

func (w *waiter) wake() {
	d := w.driver
	w.raised = true
	switch {
	case w.parked:
		w.unpark()
		d.woken++
		w.bell <- struct{}{}
	case d.driving == w:
		d.rouse()
	}
}

func (w *waiter) unpark() {
	w.parked = false
	if w.urgent {
		w.driver.parked--
	}
}
