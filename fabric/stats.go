package fabric

import (
	"github.com/ringfab/ringfab/internal/xfer"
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

	// Syscalls counts the calls that moved data or waited. Only a domain has them.
	Syscalls uint64

	// What is held now. A shared RecvQueue counts only towards its domain.
	SendsPending, RecvsPosted int
	HeldMessages, HeldBytes   int // unmatched messages
	Connections               int
}

func newStats(t *xfer.Tally) Stats {
	return Stats{
		Sends: t[op.Send].Count, Recvs: t[op.Recv].Count,
		Writes: t[op.Write].Count, Reads: t[op.Read].Count, Atomics: t[op.Atomic].Count,
		RemoteWrites: t[op.RemoteWrite].Count, RemoteReads: t[xfer.RemoteRead].Count, RemoteAtomics: t[xfer.RemoteAtomic].Count,
		Errors:        t[xfer.Failure].Count,
		BytesSent:     t[op.Send].Bytes + t[op.Write].Bytes + t[xfer.RemoteRead].Bytes,
		BytesReceived: t[op.Recv].Bytes + t[op.Read].Bytes + t[op.RemoteWrite].Bytes,
		ZeroCopySends: t[xfer.ZeroCopy].Count,
		QueueFull:     t[xfer.QueueFull].Count, CreditStalls: t[xfer.CreditStall].Count, RecvStalls: t[xfer.RecvStall].Count,
	}
}

// Stats covers all of the domain's endpoints, closed ones included.
func (d *Domain) Stats() Stats {
	d.driver.Lock()
	defer d.driver.Unlock()
	total := d.tally
	for m := range d.members {
		if counts, ok := m.(interface{ tally() *xfer.Tally }); ok {
			total.Add(counts.tally())
		}
	}
	s := newStats(&total)
	s.Syscalls = d.env.Engine.Syscalls()
	for m := range d.members {
		m.gauge(&s)
	}
	return s
}

func (r *receiver) tally() *xfer.Tally { return &r.ledger.Tally }

func (d *Domain) statsOf(m member, ledger *xfer.Ledger) Stats {
	d.driver.Lock()
	defer d.driver.Unlock()
	s := newStats(&ledger.Tally)
	m.gauge(&s)
	return s
}

// Stats returns the endpoint's own figures.
func (e *Endpoint) Stats() Stats { return e.domain.statsOf(e, &e.ledger) }

// Stats returns the endpoint's own figures, over all of its peers.
func (r *RDM) Stats() Stats { return r.domain.statsOf(r, &r.ledger) }
