package xfer

import "github.com/ringfab/ringfab/internal/list"

// Queue is a list of operations. An operation is in at most one, and knows which.
type Queue struct{ ops list.List[Op] }

// Len returns the number of operations.
func (q *Queue) Len() int { return q.ops.Len() }

// Head returns the first operation, or nil.
func (q *Queue) Head() *Op { return q.ops.Head() }

// Next returns the operation after o in its queue, or nil.
func (o *Op) Next() *Op { return o.node.Next() }

// Queue returns the queue that o is in, or nil.
func (o *Op) Queue() *Queue { return o.queue }

// Push appends o, which thereby reaches a stage.
func (q *Queue) Push(o *Op, stage Stage) {
	o.Become(stage)
	o.queue = q
	q.ops.Push(&o.node, o)
}

// InsertInOrder is Push for a queue in posting order, and an operation that may be older than some.
func (q *Queue) InsertInOrder(o *Op, stage Stage) {
	o.Become(stage)
	o.queue = q
	q.ops.InsertInOrder(&o.node, o, func(o *Op) uint64 { return o.Seq })
}

// Remove takes o out.
func (q *Queue) Remove(o *Op) {
	if o.queue != q {
		o.misused("is not in this queue")
	}
	o.queue = nil
	q.ops.Remove(&o.node)
}

// Pop removes the first operation, of which there must be one.
func (q *Queue) Pop() *Op {
	o := q.ops.Head()
	o.queue = nil
	q.ops.Remove(&o.node)
	return o
}

// Find returns the first operation that is wanted, or nil.
func (q *Queue) Find(wanted func(*Op) bool) *Op { return q.ops.Find(wanted) }

// tryHead leaves q as it was if its first operation must wait.
func (q *Queue) tryHead(start func(*Op) bool) bool {
	o := q.Pop()
	if start(o) {
		return true
	}
	q.InsertInOrder(o, Queued)
	return false
}

// replace gives o's place and stage to a new operation.
func (q *Queue) replace(o, by *Op) {
	by.Become(o.stage)
	by.queue = q
	q.ops.Insert(&by.node, by, &o.node)
	q.Remove(o)
}
