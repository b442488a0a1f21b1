package fabric

import (
	"context"

	"github.com/ringfab/ringfab/internal/cq"
	"github.com/ringfab/ringfab/internal/progress"
	"github.com/ringfab/ringfab/op"
)

// Counter counts operations as they finish, silent ones included. It needs no Close.
type Counter struct {
	domain *Domain
	counts cq.Counter
}

// Counters bind counters to an endpoint's operations. Any may be nil, and one
// counter may serve several kinds and several endpoints.
type Counters struct {
	_ [0]func()

	// The endpoint's own operations. A Local write that the peer refuses counts
	// first as succeeded, and then as failed too.
	Send, Recv, Write, Read, Atomic *Counter
	// What peers do to this domain's regions through the endpoint. A write counts
	// once its bytes are in place, and a read once its answer is queued.
	RemoteWrite, RemoteRead, RemoteAtomic *Counter
}

// NewCounter returns a counter at zero.
func (d *Domain) NewCounter() *Counter { return &Counter{domain: d} }

// Value returns how many operations have succeeded, and how many have failed.
func (c *Counter) Value() (succeeded, failed uint64) {
	c.domain.driver.Lock()
	defer c.domain.driver.Unlock()
	return c.counts.Succeeded, c.counts.Failed
}

// Add counts n successes of the program's own, which may fire a [Trigger].
func (c *Counter) Add(n uint64) {
	d := c.domain
	d.driver.Lock()
	c.counts.Add(n)
	d.leave()
}

// Wait drives the domain until n operations in all have finished, well or not.
// It fails if ctx ends or the domain ends first.
func (c *Counter) Wait(ctx context.Context, n uint64) error {
	d, wait := c.domain, progress.NewContext(ctx)
	d.driver.Lock()
	defer d.driver.Unlock()
	reached := func() bool { return c.counts.Finished() >= n }
	if reached() {
		return nil
	}
	threshold := c.counts.Watch(n)
	defer c.counts.Forget(threshold)
	err := d.await(wait, &threshold.Reached, func() bool { return reached() || d.ended() != nil })
	if err == nil && !reached() {
		return d.ended()
	}
	return err
}

func (c Counters) bind(d *Domain, stats *cq.Stats) error {
	for kind, counter := range [...]*Counter{
		op.Send: c.Send, op.Recv: c.Recv, op.Write: c.Write, op.Read: c.Read, op.Atomic: c.Atomic,
		op.RemoteWrite: c.RemoteWrite, cq.RemoteRead: c.RemoteRead, cq.RemoteAtomic: c.RemoteAtomic,
	} {
		if counter == nil {
			continue
		}
		if counter.domain != d {
			return invalid("a counter of another domain")
		}
		stats.Bind(op.Kind(kind), &counter.counts)
	}
	return nil
}
