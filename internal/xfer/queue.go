package xfer

// Queue is a list of operations. An operation is in at most one.
type Queue struct {
	head, tail *Op
	length     int
}

// Len returns the number of operations.
func (q *Queue) Len() int { return q.length }

// Head returns the oldest operation, or nil.
func (q *Queue) Head() *Op { return q.head }

// Next returns the operation after o in its queue, or nil.
func (o *Op) Next() *Op { return o.next }

// Queue returns the queue that o is in, or nil.
func (o *Op) Queue() *Queue { return o.queue }

// Push appends o.
func (q *Queue) Push(o *Op) {
	o.prev, o.next, o.queue = q.tail, nil, q
	if q.tail == nil {
		q.head = o
	} else {
		q.tail.next = o
	}
	q.tail = o
	q.length++
}

// Insert puts o before another operation, or last if that is nil.
func (q *Queue) Insert(o, before *Op) {
	if before == nil {
		q.Push(o)
		return
	}
	o.prev, o.next, o.queue = before.prev, before, q
	if before.prev == nil {
		q.head = o
	} else {
		before.prev.next = o
	}
	before.prev = o
	q.length++
}

// Remove takes o out.
func (q *Queue) Remove(o *Op) {
	if o.prev == nil {
		q.head = o.next
	} else {
		o.prev.next = o.next
	}
	if o.next == nil {
		q.tail = o.prev
	} else {
		o.next.prev = o.prev
	}
	o.prev, o.next, o.queue = nil, nil, nil
	q.length--
}

// Pop removes the oldest operation, or returns nil.
func (q *Queue) Pop() *Op {
	o := q.head
	if o != nil {
		q.Remove(o)
	}
	return o
}

// Find returns the oldest operation that is wanted, or nil.
func (q *Queue) Find(wanted func(*Op) bool) *Op {
	o := q.head
	for o != nil && !wanted(o) {
		o = o.next
	}
	return o
}
