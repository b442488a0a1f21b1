package list

// maxIndexes is how many ways of finding records one Table can have.
const maxIndexes = 3

// Index is one way of finding a Table's records. Each of a table's has a Slot of its own.
type Index[K comparable, T any] struct {
	Slot  int
	Key   func(*T) K
	Entry func(*T) *Entry[K, T]
}

// Table is a List whose records can also be found by key. An index catches up only
// when it is asked, so records that nobody looks for cost no more than in a List, and
// each of the others is indexed once.
type Table[K comparable, T any] struct {
	all     List[T]
	indexes *indexes[K, T] // nil until the first Group
}

// Entry is a record's place in one Table.
type Entry[K comparable, T any] struct {
	Node[T]
	keyed *keyed[K, T] // nil unless it is in an index
}

// keyed is a record's places in the indexes.
type keyed[K comparable, T any] struct {
	nodes [maxIndexes]Node[T]
	keys  [maxIndexes]K
}

type indexes[K comparable, T any] struct {
	slots [maxIndexes]index[K, T]
	spare []*keyed[K, T]
}

type index[K comparable, T any] struct {
	key    func(*T) K // nil while the slot is unused
	groups Groups[K, T]
	last   *Node[T] // the index has the records up to this one
}

// Len returns the number of records.
func (t *Table[K, T]) Len() int { return t.all.length }

// Head returns the first record, or nil.
func (t *Table[K, T]) Head() *T { return t.all.Head() }

// All is [List.All].
func (t *Table[K, T]) All(yield func(*T) bool) { t.all.All(yield) }

// Push appends a record by its entry.
func (t *Table[K, T]) Push(e *Entry[K, T], item *T) { t.all.Push(&e.Node, item) }

// InsertInOrder is [List.InsertInOrder].
func (t *Table[K, T]) InsertInOrder(e *Entry[K, T], item *T, order func(*T) uint64) {
	t.all.InsertInOrder(&e.Node, item, order)
	if t.indexes == nil {
		return
	}
	for slot := range t.indexes.slots {
		if x := &t.indexes.slots[slot]; x.last != nil && order(item) < order(x.last.item) {
			key, n := t.indexes.place(slot, e)
			group := x.groups.Get(key)
			group.InsertInOrder(n, item, order)
			x.groups.set(key, group)
		}
	}
}

// Remove takes a record out.
func (t *Table[K, T]) Remove(e *Entry[K, T]) {
	if e.keyed != nil {
		t.indexes.remove(e)
	}
	t.all.Remove(&e.Node)
}

// Group returns the records that have a key, in the table's order. The list is valid
// until the table changes. A record's key must not change while it may be asked for.
func (t *Table[K, T]) Group(by *Index[K, T], key K) List[T] {
	if t.all.length == 0 {
		return List[T]{}
	}
	if t.indexes == nil {
		t.indexes = new(indexes[K, T])
	}
	x := &t.indexes.slots[by.Slot]
	x.key = by.Key
	next := t.all.head
	if x.last != nil {
		next = x.last.next
	}
	for ; next != nil; next = next.next {
		key, n := t.indexes.place(by.Slot, by.Entry(next.item))
		x.groups.Push(key, n, next.item)
		x.last = next
	}
	return x.groups.Get(key)
}

// place returns e's key and node for one index.
func (xs *indexes[K, T]) place(slot int, e *Entry[K, T]) (K, *Node[T]) {
	if last := len(xs.spare) - 1; e.keyed == nil && last >= 0 {
		e.keyed, xs.spare = xs.spare[last], xs.spare[:last]
	} else if e.keyed == nil {
		e.keyed = new(keyed[K, T])
	}
	e.keyed.keys[slot] = xs.slots[slot].key(e.item)
	return e.keyed.keys[slot], &e.keyed.nodes[slot]
}

func (xs *indexes[K, T]) remove(e *Entry[K, T]) {
	for slot := range xs.slots {
		x, n := &xs.slots[slot], &e.keyed.nodes[slot]
		if n.Listed() {
			x.groups.Remove(e.keyed.keys[slot], n)
		}
		if x.last == &e.Node {
			x.last = e.prev
		}
	}
	if clear(e.keyed.keys[:]); len(xs.spare) < smallMap {
		xs.spare = append(xs.spare, e.keyed)
	}
	e.keyed = nil
}
