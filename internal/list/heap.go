package list

import "container/heap"

// HeapNode is a record's place in one Heap.
type HeapNode[T any] struct {
	key, turn uint64
	index     int
	item      *T // nil unless it is in a heap
}

// Listed reports whether the node is in a heap.
func (n *HeapNode[T]) Listed() bool { return n.item != nil }

// Heap orders records by a key, and those with equal keys by when they came.
type Heap[T any] struct {
	nodes heapNodes[T]
	turns uint64
}

// Push adds a record by its node.
func (h *Heap[T]) Push(n *HeapNode[T], item *T, key uint64) {
	h.turns++
	n.key, n.turn, n.item = key, h.turns, item
	heap.Push(&h.nodes, n)
}

// Min returns the first record and its key, or nil.
func (h *Heap[T]) Min() (*T, uint64) {
	if len(h.nodes) == 0 {
		return nil, 0
	}
	return h.nodes[0].item, h.nodes[0].key
}

// Len returns the number of records.
func (h *Heap[T]) Len() int { return len(h.nodes) }

// Remove takes a node out, if it is in.
func (h *Heap[T]) Remove(n *HeapNode[T]) {
	if n.item != nil {
		heap.Remove(&h.nodes, n.index)
		n.item = nil
	}
}

// heapNodes implements heap.Interface.
type heapNodes[T any] []*HeapNode[T]

func (h *heapNodes[T]) Len() int { return len(*h) }

func (h *heapNodes[T]) Less(i, j int) bool {
	a, b := (*h)[i], (*h)[j]
	return a.key < b.key || (a.key == b.key && a.turn < b.turn)
}

func (h *heapNodes[T]) Swap(i, j int) {
	nodes := *h
	nodes[i], nodes[j] = nodes[j], nodes[i]
	nodes[i].index, nodes[j].index = i, j
}

func (h *heapNodes[T]) Push(node any) {
	n, _ := node.(*HeapNode[T])
	n.index, *h = len(*h), append(*h, n)
}

func (h *heapNodes[T]) Pop() any {
	last := len(*h) - 1
	(*h)[last], *h = nil, (*h)[:last]
	return nil // Remove has the node already
}
