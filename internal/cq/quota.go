package cq

import (
	"fmt"

	"github.com/ringfab/ringfab/internal/progress"
	"github.com/ringfab/ringfab/op"
)

var errNoCQ = fmt.Errorf("%w: a post needs a CQ in the configuration", op.ErrInvalid)

// Quota bounds the operations of one send or receive queue. A post reserves a place
// in it and a slot in the CQ. A blocking call takes a place even if there is none:
// its goroutine is its bound.
type Quota struct {
	CQ      *CQ // nil if only blocking calls are made
	Depth   int
	Pending int
	Total   *int         // of the domain's queues of this kind
	Shared  *SharedDepth // or nil
	Space   progress.Signal
}

// Add counts operations in, or out.
func (q *Quota) Add(n int) {
	q.Pending += n
	*q.Total += n
}

// Obstacle returns the signal of whatever keeps Free at 0.
func (q *Quota) Obstacle() *progress.Signal {
	switch {
	case q.Pending >= q.Depth:
		return &q.Space
	case q.Shared.IsFull():
		return &q.Shared.Space
	}
	return &q.CQ.Space
}

// Free returns how many posts would be admitted now.
func (q *Quota) Free() int {
	free := q.Depth - q.Pending
	if q.CQ != nil {
		free = min(free, q.CQ.Size-q.CQ.reserved)
	}
	if q.Shared != nil {
		free = min(free, q.Shared.Depth-q.Shared.pending)
	}
	return max(free, 0)
}

// Admits reports whether a post would be admitted now, Shared aside.
func (q *Quota) Admits() bool {
	return q.Pending < q.Depth && q.CQ != nil && q.CQ.reserved < q.CQ.Size && !q.CQ.Closed
}

// WhyNot returns why Admits does not.
func (q *Quota) WhyNot(stats *Stats) error {
	switch {
	case q.CQ == nil:
		return errNoCQ
	case q.CQ.Closed:
		return ErrClosed
	}
	stats.Count(QueueFull)
	return op.ErrQueueFull
}

// Reserve admits a post that Admits has allowed. Commit or Release follows.
func (q *Quota) Reserve() {
	q.Add(1)
	q.CQ.reserved++
}

// Commit ends a post, and returns its completion to be filled in.
func (q *Quota) Commit() *op.Completion {
	q.Add(-1)
	return q.CQ.push()
}

// Release ends a post that has no completion.
func (q *Quota) Release() {
	q.Add(-1)
	q.CQ.reserved--
	q.CQ.Space.Raise()
}

// ReserveAndCommit is both in one, for a post that is done at once.
func (q *Quota) ReserveAndCommit() *op.Completion {
	q.CQ.reserved++
	return q.CQ.push()
}
