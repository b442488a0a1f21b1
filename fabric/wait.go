package fabric

import (
	"context"

	"github.com/ringfab/ringfab/internal/progress"
	"github.com/ringfab/ringfab/internal/xfer"
)

// This file has the ways in which a call waits. Each needs the lock, and lets go of it meanwhile.

// call is what a blocking transfer learns from its context before it takes the lock.
type call struct {
	ctx   progress.Context
	ended error // if it has already
}

func newCall(ctx context.Context) call {
	c, ended := progress.NewCallContext(ctx)
	return call{c, ended}
}

// await drives the domain until done. Its error is the context's cause, which is for the
// caller alone: under the lock it must not even be printed.
func (d *Domain) await(ctx progress.Context, signal *progress.Signal, done func() bool) error {
	return progress.Cause(d.driver.Await(ctx, signal, true, done))
}

// awaitPatiently is await for something that is not on the data path.
func (d *Domain) awaitPatiently(ctx progress.Context, signal *progress.Signal, done func() bool) error {
	return progress.Cause(d.driver.Await(ctx, signal, false, done))
}

// awaitOp returns an error that can be given to a cancel.
func (d *Domain) awaitOp(ctx progress.Context, o *xfer.Op) error {
	return d.driver.Await(ctx, &o.Signal, true, func() bool { return o.Stage() == xfer.Done })
}

// awaitStranded follows an abort. It waits until the kernel has let go of the wanted
// operations' buffers.
func (d *Domain) awaitStranded(wanted func(*xfer.Op) bool) {
	_ = d.await(progress.Forever, &d.pool.Released, func() bool { return d.pool.Stranded.Find(wanted) == nil }) // it cannot fail
}

// watch returns a channel that is closed once ready is true. It takes the lock itself.
func (d *Domain) watch(signal *progress.Signal, ready func() bool) <-chan struct{} {
	d.driver.Lock()
	defer d.driver.Unlock()
	if !ready() {
		d.driver.HandOver()
	}
	return signal.Watch(ready())
}
