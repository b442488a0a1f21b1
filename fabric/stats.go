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
	// Errors counts the operations that have failed, ours and theirs.
	Errors uint64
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

	// Syscalls counts the calls that moved data or waited. Only a domain has them.
	Syscalls uint64

	// What is held now. A shared RecvQueue counts only towards its domain.
	SendsPending, RecvsPosted int
	HeldMessages, HeldBytes   int // unmatched messages
	Connections               int
	// ReadAheadBytes is what paused connections have read but not used. Only a domain has it.
	ReadAheadBytes int
}

func newStats(t *cq.Counts) Stats {
	return Stats{
		Sends: t[op.Send].Count, Recvs: t[op.Recv].Count,
		Writes: t[op.Write].Count, Reads: t[op.Read].Count, Atomics: t[op.Atomic].Count,
		RemoteWrites: t[op.RemoteWrite].Count, RemoteReads: t[cq.RemoteRead].Count, RemoteAtomics: t[cq.RemoteAtomic].Count,
		Errors:        t[cq.Failure].Count,
		BytesSent:     t[op.Send].Bytes + t[op.Write].Bytes + t[cq.RemoteRead].Bytes,
		BytesReceived: t[op.Recv].Bytes + t[op.Read].Bytes + t[op.RemoteWrite].Bytes,
		ZeroCopySends: t[cq.ZeroCopy].Count, Evictions: t[cq.Eviction].Count,
		QueueFull: t[cq.QueueFull].Count, CreditStalls: t[cq.CreditStall].Count, RecvStalls: t[cq.RecvStall].Count,
	}
}

// Stats covers all of the domain's endpoints, closed ones included.
func (d *Domain) Stats() Stats {
	d.driver.Lock()
	defer d.driver.Unlock()
	total := d.counts
	for m := range d.members {
		if e, isEndpoint := m.(endpointMember); isEndpoint {
			total.Add(&e.endpoint().Stats.Counts)
		}
	}
	s := newStats(&total)
	s.Syscalls, s.ReadAheadBytes = d.env.Engine.Syscalls(), d.env.Mux.ReadAhead()
	for m := range d.members {
		m.gauge(&s)
	}
	return s
}

// gaugeQueues adds the operations and the messages that an endpoint holds.
func (r *receiver) gaugeQueues(s *Stats) {
	b := r.base
	s.SendsPending += b.SendsPending()
	if !b.SharesRx() {
		messages, bytes := b.Queue.Held()
		s.RecvsPosted += b.Rx.Quota.Pending
		s.HeldMessages += messages
		s.HeldBytes += bytes
	}
}

func (r *receiver) stats(m member) Stats {
	r.domain.driver.Lock()
	defer r.domain.driver.Unlock()
	s := newStats(&r.base.Stats.Counts)
	m.gauge(&s)
	return s
}

// Stats returns the endpoint's own figures.
func (e *Endpoint) Stats() Stats { return e.stats(e) }

// Stats returns the endpoint's own figures, over all of its peers.
func (r *RDM) Stats() Stats { return r.stats(r) }
