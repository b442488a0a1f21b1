package progress

import (
	"time"

	"github.com/ringfab/ringfab/internal/list"
)

// Signal wakes those who wait for something to change. The zero value is
// ready. The driver's lock guards it.
type Signal struct {
	waiters list.List[waiter]
	watch   chan struct{}
}

// Raise makes every waiter look again.
func (s *Signal) Raise() {
	if s.waiters.Len() > 0 || s.watch != nil {
		s.raise()
	}
}

func (s *Signal) raise() {
	for w := s.waiters.Head(); w != nil; w = s.waiters.Head() {
		s.waiters.Remove(&w.node)
		w.wake()
	}
	if s.watch != nil {
		close(s.watch)
		s.watch = nil
	}
}

// RaiseFirst is Raise for only the waiter that came first. It leaves a Watch open.
func (s *Signal) RaiseFirst() {
	if w := s.waiters.Head(); w != nil {
		s.waiters.Remove(&w.node)
		w.wake()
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
	s.waiters.Push(&w.node, w)
}

func (s *Signal) remove(w *waiter) {
	w.signal = nil
	if !w.raised {
		s.waiters.Remove(&w.node)
	}
}

// waiter is one goroutine inside Await, or the background one.
type waiter struct {
	node   list.Node[waiter]
	driver *Driver
	signal *Signal // that it waits for
	bell   chan struct{}
	raised bool
	parked bool
	drives bool

	dozing    list.Node[waiter]
	nextSweep time.Duration // that was due when it began to doze, and passes it over
}

func (w *waiter) wake() {
	d := w.driver
	w.raised = true
	switch {
	case w.parked:
		w.ring()
	case d.driving == w:
		d.rouse()
	}
}

// ring has a waiter that is parked run again.
func (w *waiter) ring() {
	w.unpark()
	w.driver.woken++
	w.bell <- struct{}{}
}

func (w *waiter) unpark() {
	if w.parked = false; w.dozing.Listed() {
		w.driver.dozers.waiters.Remove(&w.dozing)
	}
	if w.drives {
		w.driver.parked--
	}
}
