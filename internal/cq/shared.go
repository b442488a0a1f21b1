package cq

import "github.com/ringfab/ringfab/internal/progress"

// SharedDepth bounds the posts of several quotas together. Blocking calls do not count: those to one
// stalled peer could take it all. No fast path serves such a quota, so a Quota leaves the counting to its caller.
// A nil SharedDepth bounds nothing.
type SharedDepth struct {
	Depth   int
	Space   progress.Signal
	pending int
}

// IsFull reports whether a post must be refused.
func (s *SharedDepth) IsFull() bool { return s != nil && s.pending >= s.Depth }

// Reserve counts a post in.
func (s *SharedDepth) Reserve() {
	if s != nil {
		s.pending++
	}
}

// Release counts one out.
func (s *SharedDepth) Release() {
	if s != nil {
		s.pending--
		s.Space.RaiseFirst()
	}
}

// PassOn follows a wait for Space. Each place wakes only one waiter, or a post would cost as much as there
// are peers. That one may leave the place free, so it wakes the next.
func (s *SharedDepth) PassOn() {
	if s != nil && !s.IsFull() {
		s.Space.RaiseFirst()
	}
}
