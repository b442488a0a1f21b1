package mem

import "sync"

const maxSpares = 4096

// Spares reuses records. It keeps a few thousand for good, and leaves what a
// burst adds to the collector's discretion. It is not safe for concurrent use.
type Spares[T any] struct {
	kept    []*T
	surplus sync.Pool
}

// Get returns a record as it was put, or a new one.
func (s *Spares[T]) Get() *T {
	last := len(s.kept) - 1
	if last < 0 {
		return s.getSurplus()
	}
	record := s.kept[last]
	s.kept = s.kept[:last]
	return record
}

func (s *Spares[T]) getSurplus() *T {
	if record, ok := s.surplus.Get().(*T); ok {
		return record
	}
	return new(T)
}

// Put takes a record back.
func (s *Spares[T]) Put(record *T) {
	if len(s.kept) < maxSpares {
		s.kept = append(s.kept, record)
	} else {
		s.surplus.Put(record)
	}
}
