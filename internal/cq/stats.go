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
	Dialed
	Accepted
	kinds
)

// The ways in which an operation's payload can go.
const (
	nowhere = iota
	Sent
	Received
	directions
)

var directionOf = [kinds]uint8{
	op.Send: Sent, op.Write: Sent, RemoteRead: Sent,
	op.Recv: Received, op.Read: Received, op.RemoteWrite: Received,
}

// Counts are the numbers of operations by kind, and of their bytes by direction.
type Counts struct {
	Of    [kinds]uint64
	Bytes [directions]uint64
}

// Faults are what has gone wrong, and how connections have ended.
type Faults struct{ Operations, Attempts, Ends Causes }

// Totals are the figures of a whole domain, kept up as they change.
type Totals struct {
	Counts       Counts
	Faults       Faults
	Sends, Recvs int // that are pending
}

// Stats is where one endpoint's operations are counted. It refers to nothing of the
// endpoint's, so the messages that outlive that may keep it.
type Stats struct {
	Counts   Counts
	Totals   *Totals            // its domain's
	faults   *Faults            // nil until there is one
	counters *[Failure]*Counter // nil unless some are bound
}

// NewStats returns stats that add to a domain's.
func NewStats(totals *Totals) *Stats { return &Stats{Totals: totals} }

// Bind has a counter count one kind of operation.
func (s *Stats) Bind(kind op.Kind, c *Counter) {
	if s.counters == nil {
		s.counters = new([Failure]*Counter)
	}
	s.counters[kind] = c
}

// Count notes an occurrence that is not an operation.
func (s *Stats) Count(kind op.Kind) { s.add(kind, 0) }

func (s *Stats) add(kind op.Kind, bytes int) {
	own, total, direction := &s.Counts, &s.Totals.Counts, directionOf[kind]
	own.Of[kind]++
	own.Bytes[direction] += uint64(bytes)
	total.Of[kind]++
	total.Bytes[direction] += uint64(bytes)
}

// Succeed is Record for a success.
func (s *Stats) Succeed(kind op.Kind, bytes int) {
	if s.add(kind, bytes); s.counters != nil {
		s.notify(kind, true)
	}
}

// Record notes an operation's outcome.
func (s *Stats) Record(kind op.Kind, bytes int, err error) {
	if err == nil {
		s.Succeed(kind, bytes)
		return
	}
	s.add(Failure, 0)
	if s.fault(err, func(f *Faults) *Causes { return &f.Operations }); s.counters != nil {
		s.notify(kind, false)
	}
}

func (s *Stats) notify(kind op.Kind, succeeded bool) {
	if c := s.counters[kind]; c != nil {
		c.count(succeeded)
	}
}

// Failed notes that no connection could be made.
func (s *Stats) Failed(cause error) { s.fault(cause, func(f *Faults) *Causes { return &f.Attempts }) }

// Ended notes the end of a connection.
func (s *Stats) Ended(cause error) { s.fault(cause, func(f *Faults) *Causes { return &f.Ends }) }

func (s *Stats) fault(err error, of func(*Faults) *Causes) {
	if s.faults == nil {
		s.faults = new(Faults)
	}
	cause := CauseOf(err)
	of(s.faults)[cause]++
	of(&s.Totals.Faults)[cause]++
}

// Faults returns the endpoint's own.
func (s *Stats) Faults() Faults {
	if s.faults == nil {
		return Faults{}
	}
	return *s.faults
}
