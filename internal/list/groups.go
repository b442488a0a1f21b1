package list

// smallMap is the most keys for which an empty map is worth keeping. Go's maps never shrink.
const smallMap = 1024

// Groups is a List for each key. The zero value is ready.
type Groups[K comparable, T any] struct {
	lists map[K]List[T]
	grown bool // beyond smallMap
}

// Get returns a key's list. It is a copy, valid until the group changes.
func (g *Groups[K, T]) Get(key K) List[T] { return g.lists[key] }

// Push appends a record to a key's list.
func (g *Groups[K, T]) Push(key K, n *Node[T], item *T) {
	l := g.lists[key]
	l.Push(n, item)
	g.set(key, l)
}

// Remove takes a node out of a key's list.
func (g *Groups[K, T]) Remove(key K, n *Node[T]) {
	l := g.lists[key]
	if l.Remove(n); l.length > 0 {
		g.lists[key] = l
		return
	}
	if delete(g.lists, key); g.grown && len(g.lists) == 0 {
		*g = Groups[K, T]{}
	}
}

func (g *Groups[K, T]) set(key K, l List[T]) {
	if g.lists == nil {
		g.lists = map[K]List[T]{}
	}
	g.lists[key] = l
	g.grown = g.grown || len(g.lists) > smallMap
}
