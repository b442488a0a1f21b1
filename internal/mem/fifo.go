package mem

// FIFO is a queue of values that lie side by side. The zero value is empty.
type FIFO[T any] struct {
	values []T // zero outside [head:len]
	head   int
}

// Len returns the number of values.
func (q *FIFO[T]) Len() int { return len(q.values) - q.head }

// Head returns the oldest value. Like At and Push, it is valid until the next Push.
func (q *FIFO[T]) Head() *T { return &q.values[q.head] }

// At returns the value that has i before it.
func (q *FIFO[T]) At(i int) *T { return &q.values[q.head+i] }

// Push appends a zero value, and returns it to be filled in.
func (q *FIFO[T]) Push() *T {
	if len(q.values) == cap(q.values) {
		q.makeRoom()
	}
	q.values = q.values[:len(q.values)+1]
	return &q.values[len(q.values)-1]
}

// makeRoom moves the values to the front of their array, or of a larger one.
func (q *FIFO[T]) makeRoom() {
	live, values := q.values[q.head:], q.values
	if len(live) >= q.head {
		values = make([]T, 2*len(live)+1)
	}
	copy(values, live)
	clear(live)
	q.values, q.head = values[:len(live)], 0
}

// Pop drops the oldest value.
func (q *FIFO[T]) Pop() {
	var zero T
	q.values[q.head] = zero
	q.head++
}

// PopInto moves the oldest values to out, and returns how many.
func (q *FIFO[T]) PopInto(out []T) int {
	n := copy(out, q.values[q.head:])
	clear(q.values[q.head : q.head+n])
	if q.head += n; q.head == len(q.values) {
		q.values, q.head = q.values[:0], 0
	}
	return n
}
