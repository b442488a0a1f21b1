// Package list has the containers of the data path. They are intrusive: a record
// embeds its own node, so adding it allocates nothing and removing it needs no search.
// None is safe for concurrent use.
package list

// Node is a record's place in one List.
type Node[T any] struct {
	prev, next *Node[T]
	item       *T // nil unless it is in a list
}

// Listed reports whether the node is in a list.
func (n *Node[T]) Listed() bool { return n.item != nil }

// Next returns the record after n's, or nil.
func (n *Node[T]) Next() *T { return n.next.record() }

// Prev returns the record before n's, or nil.
func (n *Node[T]) Prev() *T { return n.prev.record() }

func (n *Node[T]) record() *T {
	if n == nil {
		return nil
	}
	return n.item
}

// List is a doubly linked list. Nodes do not point back at it, so it may be moved.
type List[T any] struct {
	head, tail *Node[T]
	length     int
}

// Len returns the number of records.
func (l *List[T]) Len() int { return l.length }

// Head returns the first record, or nil.
func (l *List[T]) Head() *T { return l.head.record() }

// Tail returns the last record, or nil.
func (l *List[T]) Tail() *T { return l.tail.record() }

// Push appends a record by its node.
func (l *List[T]) Push(n *Node[T], item *T) {
	if n.item != nil {
		panic("list: the node is in a list already")
	}
	n.prev, n.item = l.tail, item
	if l.tail == nil {
		l.head = n
	} else {
		l.tail.next = n
	}
	l.tail = n
	l.length++
}

// Insert puts a record before another node, or last if that is nil.
func (l *List[T]) Insert(n *Node[T], item *T, before *Node[T]) {
	if before == nil || n.item != nil {
		l.Push(n, item)
		return
	}
	n.prev, n.next, n.item = before.prev, before, item
	if before.prev == nil {
		l.head = n
	} else {
		before.prev.next = n
	}
	before.prev = n
	l.length++
}

// InsertInOrder adds a record to a list that is sorted by order. It searches from
// both ends, since a record that comes back is usually among the oldest or the newest.
func (l *List[T]) InsertInOrder(n *Node[T], item *T, order func(*T) uint64) {
	place := order(item)
	first, last := l.head, l.tail
	for first != nil && order(first.item) < place && order(last.item) > place {
		first, last = first.next, last.prev
	}
	if first != nil && order(first.item) < place {
		first = last.next
	}
	l.Insert(n, item, first)
}

// Remove takes a node out.
func (l *List[T]) Remove(n *Node[T]) {
	if n.item == nil {
		panic("list: the node is in no list")
	}
	if n.prev == nil {
		l.head = n.next
	} else {
		n.prev.next = n.next
	}
	if n.next == nil {
		l.tail = n.prev
	} else {
		n.next.prev = n.prev
	}
	n.prev, n.next, n.item = nil, nil, nil
	l.length--
}

// Find returns the first record that is wanted, or nil.
func (l *List[T]) Find(wanted func(*T) bool) *T {
	n := l.head
	for n != nil && !wanted(n.item) {
		n = n.next
	}
	return n.record()
}

// All yields the records in order. The one that it has just yielded may be removed.
func (l *List[T]) All(yield func(*T) bool) {
	for n := l.head; n != nil; {
		item := n.item
		if n = n.next; !yield(item) {
			return
		}
	}
}
