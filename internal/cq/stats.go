package cq

import "github.com/ringfab/ringfab/op"

// What Stats count, beyond the kinds of completion.
const (
	RemoteRead = op.Refusal + 1 + iota
	RemoteAtomic
	Failure
	QueueFull
	CreditStall
	RecvStall
	ZeroCopy
	Eviction
	kinds
)

// Counts are the numbers of operations and of their bytes, by kind.
type Counts [kinds]struct{ Count, Bytes uint64 }

// Add adds other counts to c.
func (c *Counts) Add(other *Counts) {
	for kind := range c {
		c[kind].Count += other[kind].Count
		c[kind].Bytes += other[kind].Bytes
	}
}

// Stats is where one endpoint's operations are counted. It refers to nothing of the
// endpoint's, so the messages that outlive that may keep it.
type Stats struct {
	Counts   Counts
	total    *Counts            // its domain's, once it has retired
	counters *[Failure]*Counter // nil unless some are bound
	observed bool               // it has either of those
}

// Bind has a counter count one kind of operation.
func (s *Stats) Bind(kind op.Kind, c *Counter) {
	if s.counters == nil {
		s.counters = new([Failure]*Counter)
	}
	s.counters[kind], s.observed = c, true
}

// Retire adds the counts to a total, now and from now on. Until then, whoever
// wants the total must add them to it.
func (s *Stats) Retire(total *Counts) {
	if s.total == nil {
		s.total, s.observed = total, true
		total.Add(&s.Counts)
	}
}

// Count notes an occurrence that is not an operation.
func (s *Stats) Count(kind op.Kind) { s.add(kind, 0) }

func (s *Stats) add(kind op.Kind, bytes uint64) {
	s.Counts[kind].Count++
	s.Counts[kind].Bytes += bytes
	if s.total != nil {
		s.total[kind].Count++
		s.total[kind].Bytes += bytes
	}
}

// Succeed is Record for a success, and quicker when nothing else observes it.
func (s *Stats) Succeed(kind op.Kind, bytes int) {
	if s.observed {
		s.Record(kind, bytes, nil)
		return
	}
	c := &s.Counts[kind]
	c.Count++
	c.Bytes += uint64(bytes)
}

// Record notes an operation's outcome.
func (s *Stats) Record(kind op.Kind, bytes int, err error) {
	if err == nil {
		s.add(kind, uint64(bytes))
	} else {
		s.add(Failure, 0)
	}
	if s.counters != nil && s.counters[kind] != nil {
		s.counters[kind].count(err == nil)
	}
}
