// Package promstats exports a domain's [fabric.Stats] to Prometheus. It is a package of
// its own so that only its importers depend on client_golang.
package promstats

import (
	"github.com/prometheus/client_golang/prometheus"

	"github.com/ringfab/ringfab/fabric"
)

// NewCollector returns a collector of the metrics "ringfab_*". Every label has a fixed set
// of values, so their number does not grow with peers or endpoints. To register several
// domains, give each a label with [prometheus.WrapRegistererWith].
func NewCollector(d *fabric.Domain) prometheus.Collector {
	return prometheus.CollectorFunc(func(out chan<- prometheus.Metric) {
		s, m := d.Stats(), metrics(out)
		m.transfers(&s)
		m.connections(&s)
		m.holdings(&s)
	})
}

type metrics chan<- prometheus.Metric

func (m metrics) transfers(s *fabric.Stats) {
	m.counters("operations_total", "Operations that have succeeded. The remote ones were begun by peers.", "op", map[string]uint64{
		"send": s.Sends, "recv": s.Recvs, "write": s.Writes, "read": s.Reads, "atomic": s.Atomics,
		"remote_write": s.RemoteWrites, "remote_read": s.RemoteReads, "remote_atomic": s.RemoteAtomics,
	})
	m.causes("operation_errors_total", "Operations that have failed.", s.ErrorsBy)
	m.counters("payload_bytes_total", "Payload of the operations that have succeeded.", "direction",
		map[string]uint64{"sent": s.BytesSent, "received": s.BytesReceived})
	m.counters("stalls_total", "Times that a post was refused, a send waited for credit, or reading paused.", "reason",
		map[string]uint64{"queue_full": s.QueueFull, "credit": s.CreditStalls, "recv": s.RecvStalls})
	m.counter("zero_copy_sends_total", "Buffers queued to leave without a copy.", s.ZeroCopySends)
	m.counter("evicted_messages_total", "Unmatched messages of departed peers that were dropped.", s.Evictions)
	m.counter("syscalls_total", "System calls that moved data or waited.", s.Syscalls)
}

func (m metrics) connections(s *fabric.Stats) {
	m.gauge("connections", "Connections that are open.", float64(s.Connections))
	m.counters("connections_made_total", "Connections that were made.", "how", map[string]uint64{"dialed": s.Dialed, "accepted": s.Accepted})
	m.causes("connections_ended_total", "Connections that have ended.", s.Ended)
	m.causes("connections_failed_total", "Dials and accepts that made no connection.", s.Failed)
	m.counter("handshakes_refused_total", "Clients that the library turned away.", s.Refused)
}

func (m metrics) holdings(s *fabric.Stats) {
	m.gauge("sends_pending", "Outgoing operations that have not completed.", float64(s.SendsPending))
	m.gauge("recvs_posted", "Receives that wait.", float64(s.RecvsPosted))
	m.gauge("held_messages", "Messages that no receive has matched.", float64(s.HeldMessages))
	m.gauge("held_bytes", "Memory that unmatched messages count for.", float64(s.HeldBytes))
	m.gauge("read_ahead_bytes", "Bytes that paused connections have read but not used.", float64(s.ReadAheadBytes))
	m.gauge("regions", "Regions that are open.", float64(s.Regions))
	m.gauge("region_bytes", "Size of the open regions in memory.", float64(s.RegionBytes))
	m.gauge("file_bytes", "Bytes on their way from or to files.", float64(s.FileBytes))
	m.gauge("cq_slots", "Size of the open CQs.", float64(s.CQSlots))
	m.gauge("cq_used_slots", "Slots that pending posts and unread entries take.", float64(s.CQUsed))
	m.gauge("cq_fullest_ratio", "Share of the fullest CQ that is taken.", s.FullestCQ)
}

func describe(name, help string, labels ...string) *prometheus.Desc {
	return prometheus.NewDesc("ringfab_"+name, help, labels, nil)
}

func (m metrics) gauge(name, help string, value float64) {
	m <- prometheus.MustNewConstMetric(describe(name, help), prometheus.GaugeValue, value)
}

func (m metrics) counter(name, help string, count uint64) {
	m <- prometheus.MustNewConstMetric(describe(name, help), prometheus.CounterValue, float64(count))
}

func (m metrics) counters(name, help, label string, counts map[string]uint64) {
	desc := describe(name, help, label)
	for value, count := range counts {
		m <- prometheus.MustNewConstMetric(desc, prometheus.CounterValue, float64(count), value)
	}
}

func (m metrics) causes(name, help string, c fabric.Causes) {
	m.counters(name, help, "cause", map[string]uint64{
		"shutdown": c.Shutdown, "canceled": c.Canceled, "truncated": c.Truncated, "access": c.Access, "rejected": c.Rejected,
		"unreachable": c.Unreachable, "timed_out": c.TimedOut, "reset": c.Reset, "protocol": c.Protocol, "tls": c.TLS, "other": c.Other,
	})
}
