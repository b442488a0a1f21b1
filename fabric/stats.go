package fabric

import (
	"github.com/ringfab/ringfab/internal/cq"
	"github.com/ringfab/ringfab/op"
)

// Stats is a snapshot of a domain or of an endpoint.
type Stats struct {
	_ struct{}

	// Operations that have succeeded: our own, then those that peers began.
	Sends, Recvs, Writes, Reads, Atomics     uint64
	RemoteWrites, RemoteReads, RemoteAtomics uint64
	// Errors counts the operations that have failed, ours and theirs, and ErrorsBy sorts them.
	Errors   uint64
	ErrorsBy Causes
	// The payload of the operations that have succeeded.
	BytesSent, BytesReceived uint64
	// ZeroCopySends counts the buffers queued to leave without a copy.
	ZeroCopySends uint64

	QueueFull    uint64 // posts refused with op.ErrQueueFull
	CreditStalls uint64 // times that sends waited for the peer to receive
	RecvStalls   uint64 // times that reading paused for want of a receive
	// Evictions counts the unmatched messages of removed peers and closed endpoints
	// that were dropped to make room for another peer's.
	Evictions uint64

	// Connections that were made, by who began them, and those of them that have ended.
	Dialed, Accepted uint64
	Ended            Causes
	// Failed counts the dials and accepts that made no connection. An RDM's attempts
	// to reach a peer count once, when they are given up.
	Failed Causes
	// Refused counts the clients that were turned away before the program saw them, or that
	// it did not answer. Only a domain has it. [Config.Logger] hears why.
	Refused uint64

	// Syscalls counts the calls that moved data or waited. Only a domain has them.
	Syscalls uint64

	// What is held now. A shared RecvQueue counts only towards its domain.
	SendsPending, RecvsPosted int
	HeldMessages, HeldBytes   int // unmatched messages
	Connections               int
	// ReadAheadBytes is what paused connections have read but not used. Only a domain has it.
	ReadAheadBytes int
	// FileBytes is what is on its way from or to files. Only a domain has it.
	FileBytes int
	// Regions that are open, and the bytes of those in memory. Only a domain has them.
	Regions, RegionBytes int
	// CQSlots is the size of the open CQs, and CQUsed what pending posts and unread entries
	// take of it. FullestCQ is that share, from 0 to about 1, for the one where it is highest.
	CQSlots, CQUsed int
	FullestCQ       float64
}

// Causes counts errors by the sentinel of package op that they match.
type Causes struct {
	_ struct{}

	Shutdown    uint64 // an orderly end, or a drain
	Canceled    uint64 // by Cancel, Close, Remove or a context
	Truncated   uint64
	Access      uint64
	Rejected    uint64 // ErrNotOffered too
	Unreachable uint64 // ErrNoListener too
	TimedOut    uint64
	Reset       uint64
	Protocol    uint64
	TLS         uint64
	Other       uint64
}

func newCauses(c cq.Causes) Causes {
	return Causes{
		Shutdown: c[cq.Shutdown], Canceled: c[cq.Canceled], Truncated: c[cq.Truncated], Access: c[cq.Access],
		Rejected: c[cq.Rejected], Unreachable: c[cq.Unreachable], TimedOut: c[cq.TimedOut], Reset: c[cq.Reset],
		Protocol: c[cq.Protocol], TLS: c[cq.TLS], Other: c[cq.Other],
	}
}

func newStats(t *cq.Counts, faults cq.Faults) Stats {
	connections := t.Of[cq.Dialed] + t.Of[cq.Accepted]
	for _, ended := range faults.Ends {
		connections -= ended
	}
	return Stats{
		Sends: t.Of[op.Send], Recvs: t.Of[op.Recv],
		Writes: t.Of[op.Write], Reads: t.Of[op.Read], Atomics: t.Of[op.Atomic],
		RemoteWrites: t.Of[op.RemoteWrite], RemoteReads: t.Of[cq.RemoteRead], RemoteAtomics: t.Of[cq.RemoteAtomic],
		Errors:    t.Of[cq.Failure],
		BytesSent: t.Bytes[cq.Sent], BytesReceived: t.Bytes[cq.Received],
		ZeroCopySends: t.Of[cq.ZeroCopy], Evictions: t.Of[cq.Eviction],
		QueueFull: t.Of[cq.QueueFull], CreditStalls: t.Of[cq.CreditStall], RecvStalls: t.Of[cq.RecvStall],
		Dialed: t.Of[cq.Dialed], Accepted: t.Of[cq.Accepted], Connections: int(connections),
		ErrorsBy: newCauses(faults.Operations), Ended: newCauses(faults.Ends), Failed: newCauses(faults.Attempts),
	}
}

func (s *Stats) addCQ(q *cq.CQ) {
	if q != nil && !q.Closed {
		s.CQSlots += q.Size
		s.CQUsed += q.Used()
		s.FullestCQ = max(s.FullestCQ, float64(q.Used())/float64(q.Size))
	}
}

// Stats covers all of the domain's endpoints, closed ones included. Its cost grows
// only with the number of CQs.
func (d *Domain) Stats() Stats {
	d.driver.Lock()
	defer d.driver.Unlock()
	s := newStats(&d.totals.Counts, d.totals.Faults)
	s.Refused, s.Syscalls, s.ReadAheadBytes = d.log.refusals, d.env.Engine.Syscalls(), d.env.Mux.ReadAhead()
	s.SendsPending, s.RecvsPosted = d.totals.Sends, d.totals.Recvs
	s.HeldMessages, s.HeldBytes = d.queues.Held()
	s.Regions, s.RegionBytes = d.regions.Size()
	s.FileBytes = d.disk.Held()
	for q := range d.cqs {
		s.addCQ(q)
	}
	return s
}

func (r *receiver) stats() Stats {
	r.domain.driver.Lock()
	defer r.domain.driver.Unlock()
	b := r.base
	s := newStats(&b.Stats.Counts, b.Stats.Faults())
	if s.SendsPending = b.SendsPending(); !b.SharesRx() {
		s.RecvsPosted = b.Rx.Quota.Pending
		s.HeldMessages, s.HeldBytes = b.Queue.Held()
	}
	if s.addCQ(b.SendCQ); b.RecvCQ != b.SendCQ {
		s.addCQ(b.RecvCQ)
	}
	return s
}

// Stats returns the endpoint's own figures, with those of its CQs.
func (e *Endpoint) Stats() Stats { return e.stats() }

// Stats returns the endpoint's own figures over all of its peers, with those of its CQs.
func (r *RDM) Stats() Stats { return r.stats() }
