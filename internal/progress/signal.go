package progress

import "slices"

// Signal wakes those who wait for something to change. The zero value is
// ready. The driver's lock guards it.
type Signal struct {
	waiters []*waiter
	watch   chan struct{}
	watched bool
}

// Raise makes every waiter look again.
func (s *Signal) Raise() {
	if len(s.waiters) > 0 || s.watched {
		s.raise()
	}
}

func (s *Signal) raise() {
	for _, w := range s.waiters {
		w.wake()
	}
	clear(s.waiters)
	s.waiters = s.waiters[:0]
	if s.watched {
		s.watched = false
		select {
		case s.watch <- struct{}{}:
		default:
		}
	}
}

// Watch returns a channel that gets one value at the next Raise, or at once if
// the thing waited for has already happened.
func (s *Signal) Watch(happened bool) <-chan struct{} {
	if s.watch == nil {
		s.watch = make(chan struct{}, 1)
	}
	s.watched = true
	if happened {
		s.raise()
		return s.watch
	}
	select {
	case <-s.watch: // stale
	default:
	}
	return s.watch
}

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
