package fabric

import (
	"cmp"
	"context"

	"github.com/ringfab/ringfab/internal/xfer"
	"github.com/ringfab/ringfab/op"
)

const (
	defaultCQSize = 4096
	// pollsPerPass keeps a CQ that is never empty from starving the sockets.
	pollsPerPass = 4096
)

var errNoRoom = invalid("no room for even one entry")

// CQConfig configures a [CQ]. The zero value works.
type CQConfig struct {
	_ [0]func()

	// Size is how many posts may be pending or unread: 4,096 by default. As many
	// entries again may come from peers, who are paused beyond that.
	Size int
}

// CQ is a completion queue: it holds the outcomes of posts until they are read.
type CQ struct {
	domain *Domain
	queue  *xfer.CQ
	polls  int // since the last pass
}

// NewCQ returns a completion queue, for any number of the domain's endpoints.
func (d *Domain) NewCQ(config CQConfig) (*CQ, error) {
	if config.Size < 0 {
		return nil, invalid("a CQ of size %d", config.Size)
	}
	cq := &CQ{domain: d, queue: &xfer.CQ{Size: cmp.Or(config.Size, defaultCQSize)}}
	return join(d, cq)
}

// Poll moves completions to out, oldest first, and returns how many. It never
// blocks. When it has none it drives the domain, which sends what has gathered,
// and now and then lets other goroutines run.
// It fails only when the CQ is empty, and closed or its domain has failed.
func (cq *CQ) Poll(out []op.Completion) (int, error) {
	driver := cq.domain.driver
	driver.LockLast()
	if cq.polls++; cq.queue.Len() == 0 || cq.polls == pollsPerPass {
		cq.polls = 0
		driver.Poll()
	}
	n, err := cq.read(out)
	driver.Unlock()
	return n, err
}

// Wait is Poll that waits for at least one completion: it spins briefly, then
// sleeps. If ctx ends first, it returns the context's cause.
func (cq *CQ) Wait(ctx context.Context, out []op.Completion) (int, error) {
	if len(out) == 0 {
		return 0, errNoRoom
	}
	driver := cq.domain.driver
	driver.Lock()
	defer driver.Unlock()
	if cq.polls++; cq.queue.Len() == 0 {
		cq.polls = 0
	} else if cq.polls == pollsPerPass {
		cq.polls = 0
		driver.Poll()
	}
	if err := driver.Await(ctx, &cq.queue.Arrival, true, cq.ready); err != nil {
		return 0, err
	}
	return cq.read(out)
}

func (cq *CQ) ready() bool { return cq.queue.Len() > 0 || cq.queue.Closed || cq.domain.failure != nil }

func (cq *CQ) read(out []op.Completion) (int, error) {
	switch {
	case cq.queue.Len() > 0:
		return cq.queue.Read(out), nil
	case cq.queue.Closed:
		return 0, xfer.ErrCQClosed
	}
	return 0, cq.domain.failure
}

// Ready returns a channel for a select statement. It is closed once Poll has
// something to return; call Ready again for the next. With
// [Config.ManualProgress] something else must drive the domain meanwhile.
func (cq *CQ) Ready() <-chan struct{} { return cq.domain.watch(&cq.queue.Arrival, cq.ready) }

// Close refuses further posts to the CQ and ends every Wait. What was posted
// before still completes here and can be polled, but entries that peers cause,
// such as a multi-receive's messages, are dropped. So close its endpoints first.
func (cq *CQ) Close() error {
	cq.domain.closeMember(cq)
	return nil
}

func (cq *CQ) close() {
	delete(cq.domain.members, cq)
	cq.queue.Close()
}

func (cq *CQ) fail(error) { cq.queue.Arrival.Raise() }

func (*CQ) gauge(*Stats) {}
