package fabric

import (
	"cmp"
	"context"

	"github.com/ringfab/ringfab/internal/cq"
	"github.com/ringfab/ringfab/internal/progress"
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
	// entries again may come from peers, who are paused beyond that. Four kinds come
	// on top: one for the frame that each connection has begun; one for each held
	// message that a multi-receive takes; one for each write on its way to a file;
	// and up to 65,536 from peers that have hung up.
	Size int
}

// CQ is a completion queue: it holds the outcomes of posts until they are read.
type CQ struct {
	domain *Domain
	queue  *cq.CQ
	polls  int // since the last pass
}

// NewCQ returns a completion queue, for any number of the domain's endpoints.
func (d *Domain) NewCQ(config CQConfig) (*CQ, error) {
	if config.Size < 0 {
		return nil, invalid("a CQ of size %d", config.Size)
	}
	q := &CQ{domain: d, queue: &cq.CQ{Size: cmp.Or(config.Size, defaultCQSize)}}
	err := d.locked(func() error {
		d.members[q], d.cqs[q.queue] = struct{}{}, struct{}{}
		return nil
	})
	if err != nil {
		return nil, err
	}
	return q, nil
}

// Poll moves completions to out, oldest first, and returns how many. It never
// blocks. When it has none it drives the domain, which sends what has gathered,
// and now and then lets other goroutines run.
// It fails only when the CQ is empty, and closed or its domain has failed.
func (q *CQ) Poll(out []op.Completion) (int, error) {
	driver := q.domain.driver
	driver.LockLast()
	if q.polls++; q.queue.Len() == 0 || q.polls == pollsPerPass {
		q.polls = 0
		driver.Poll()
	}
	n, err := q.read(out)
	driver.Unlock()
	return n, err
}

// Wait is Poll that waits for at least one completion: it spins briefly, then
// sleeps. If ctx ends first, it returns the context's cause.
func (q *CQ) Wait(ctx context.Context, out []op.Completion) (int, error) {
	if len(out) == 0 {
		return 0, errNoRoom
	}
	wait, driver := progress.NewContext(ctx), q.domain.driver
	driver.Lock()
	defer driver.Unlock()
	if q.polls++; q.queue.Len() == 0 {
		q.polls = 0
	} else if q.polls == pollsPerPass {
		q.polls = 0
		driver.Poll()
	}
	if err := q.domain.await(wait, &q.queue.Arrival, q.ready); err != nil {
		return 0, err
	}
	return q.read(out)
}

func (q *CQ) ready() bool { return q.queue.Len() > 0 || q.queue.Closed || q.domain.failure != nil }

func (q *CQ) read(out []op.Completion) (int, error) {
	switch {
	case q.queue.Len() > 0:
		return q.queue.Read(out), nil
	case q.queue.Closed:
		return 0, cq.ErrClosed
	}
	return 0, q.domain.failure
}

// Ready returns a channel for a select statement. It is closed once Poll has
// something to return; call Ready again for the next. With
// [Config.ManualProgress] something else must drive the domain meanwhile.
func (q *CQ) Ready() <-chan struct{} { return q.domain.watch(&q.queue.Arrival, q.ready) }

// Close refuses further posts to the CQ and ends every Wait. What was posted
// before still completes here and can be polled, but entries that peers cause,
// such as a multi-receive's messages, are dropped. So close its endpoints first.
func (q *CQ) Close() error {
	q.domain.closeMember(q)
	return nil
}

func (q *CQ) close() {
	delete(q.domain.members, q)
	delete(q.domain.cqs, q.queue)
	q.queue.Close()
}

func (q *CQ) fail(error) { q.queue.Arrival.Raise() }
