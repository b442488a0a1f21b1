package rpc

import (
	"slices"
	"sync"
	"time"
)

// idleTime is how long a goroutine waits for another call, at least.
const idleTime = 100 * time.Millisecond

// workers run the calls of one domain's clients. A new goroutine for each would spend more
// on growing its stack than a small call costs.
//
// No call waits for a handler: while any is queued, a worker is on its way that has none yet. But a
// worker whose handler was quick gets there first, and so a burst needs few switches between goroutines.
type workers struct {
	mu          sync.Mutex
	first, last *serverCall // the queue
	summoned    bool        // a worker is on its way
	idle        []chan bool // the latest last; false ends one
	unneeded    int         // how many of those have been idle since the last trim
	trimming    *time.Timer // or nil
}

func (w *workers) start(call *serverCall) {
	w.mu.Lock()
	if w.first == nil {
		w.first = call
	} else {
		w.last.next = call
	}
	w.last = call
	w.summon()
	w.mu.Unlock()
}

// summon needs the lock.
func (w *workers) summon() {
	if w.summoned || w.first == nil {
		return
	}
	w.summoned = true
	n := len(w.idle) - 1
	if n < 0 {
		go w.work()
		return
	}
	w.idle[n] <- true
	w.idle, w.unneeded = w.idle[:n], min(w.unneeded, n)
}

func (w *workers) work() {
	bell := make(chan bool, 1)
	for wanted := true; wanted; wanted = <-bell {
		w.mu.Lock()
		w.summoned = false
		for w.first != nil {
			call := w.first
			if w.first, call.next = call.next, nil; w.first == nil {
				w.last = nil
			}
			w.summon()
			w.mu.Unlock()
			call.run()
			w.mu.Lock()
		}
		if w.idle = append(w.idle, bell); w.trimming == nil {
			w.trimming = time.AfterFunc(idleTime, w.trim)
		}
		w.mu.Unlock()
	}
}

func (w *workers) trim() {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, bell := range w.idle[:w.unneeded] {
		bell <- false
	}
	w.idle = slices.Delete(w.idle, 0, w.unneeded)
	if w.unneeded = len(w.idle); w.unneeded > 0 {
		w.trimming.Reset(idleTime)
	} else {
		w.trimming = nil
	}
}
