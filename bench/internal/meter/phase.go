// Package meter counts and times the operations of a run.
package meter

import (
	"math"
	"sync"
	"sync/atomic"
	"time"

	"github.com/HdrHistogram/hdrhistogram-go"
)

// Unbounded is the quota of a phase that ends only when it is stopped.
const Unbounded = math.MaxInt64

// Phase is one stretch of a run: the warm-up or the measurement. Any goroutine
// may call any method.
type Phase struct {
	Quota int64 // operations to start
	// BesideQuota is the bytes beside those at which the phase stops.
	BesideQuota int64

	epoch   time.Time
	stopped atomic.Bool
	claimed atomic.Int64
	done    atomic.Int64
	beside  atomic.Int64

	mu        sync.Mutex
	histogram *hdrhistogram.Histogram // nanoseconds
	// The histogram rounds, so these are kept exactly.
	least, most, sum time.Duration
}

const longestSample = time.Hour

// NewPhase returns a phase of quota operations.
func NewPhase(quota int64) *Phase {
	const significantDigits = 3
	return &Phase{
		Quota: quota, BesideQuota: Unbounded, epoch: time.Now(), least: math.MaxInt64,
		histogram: hdrhistogram.New(1, int64(longestSample), significantDigits),
	}
}

// Now reads the monotonic clock alone, which costs half of what time.Now does.
func (p *Phase) Now() time.Duration { return time.Since(p.epoch) }

// Stop asks for no more operations to be started.
func (p *Phase) Stop() { p.stopped.Store(true) }

// Stopped reports whether Stop has been called.
func (p *Phase) Stopped() bool { return p.stopped.Load() }

// Claim reports whether the caller may start one more operation. The first
// claim succeeds even after Stop, so that every phase has a result.
func (p *Phase) Claim() bool {
	n := p.claimed.Add(1)
	return n <= p.Quota && (n == 1 || !p.Stopped())
}

// Count adds n operations that were not timed singly.
func (p *Phase) Count(n int64) { p.done.Add(n) }

// Done returns the number of operations so far.
func (p *Phase) Done() int64 { return p.done.Load() }

// CountBeside adds bytes that were moved beside the measured operations.
func (p *Phase) CountBeside(bytes int64) {
	if p.beside.Add(bytes) >= p.BesideQuota {
		p.Stop()
	}
}

// Beside returns the sum of those bytes.
func (p *Phase) Beside() int64 { return p.beside.Load() }

// Record adds one operation and its latency.
func (p *Phase) Record(latency time.Duration) {
	p.done.Add(1)
	p.mu.Lock()
	_ = p.histogram.RecordValue(int64(min(latency, longestSample))) // fails only out of range
	p.least, p.most, p.sum = min(p.least, latency), max(p.most, latency), p.sum+latency
	p.mu.Unlock()
}

// Merge adds what another phase has counted. That one must be over.
func (p *Phase) Merge(other *Phase) {
	p.done.Add(other.Done())
	p.beside.Add(other.Beside())
	p.mu.Lock()
	defer p.mu.Unlock()
	p.histogram.Merge(other.histogram)
	p.least, p.most, p.sum = min(p.least, other.least), max(p.most, other.most), p.sum+other.sum
}

// Latencies sum up what a phase recorded.
type Latencies struct{ Min, Mean, P50, P99, P999, Max time.Duration }

// Latencies returns the summary, and whether anything was recorded.
func (p *Phase) Latencies() (Latencies, bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	samples := p.histogram.TotalCount()
	if samples == 0 {
		return Latencies{}, false
	}
	at := func(percentile float64) time.Duration {
		return min(p.most, max(p.least, time.Duration(p.histogram.ValueAtPercentile(percentile))))
	}
	return Latencies{Min: p.least, Mean: p.sum / time.Duration(samples), P50: at(50), P99: at(99), P999: at(99.9), Max: p.most}, true
}
