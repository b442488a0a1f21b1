package rpc

import (
	"context"
	"sync"
	"sync/atomic"

	"golang.org/x/sync/semaphore"
)

// This file bounds a server's memory. Only what is over maxMessage counts: the number of calls bounds the rest.
// A client that is at its own limit waits, and one that finds the server at its limit is refused.

// quota is a count with a limit.
type quota struct {
	used  atomic.Int64
	limit int64
}

func (q *quota) take(n int64) bool {
	for used := q.used.Load(); used+n <= q.limit; used = q.used.Load() {
		if q.used.CompareAndSwap(used, used+n) {
			return true
		}
	}
	return false
}

func (q *quota) give(n int64) {
	if q.used.Add(-n) < 0 {
		panic("rpc: a quota has got back more than it gave")
	}
}

// budget is one client's part of the server's bytes. A call takes from the three in
// this order, and each has the whole limit, so that no two calls can wait for each other.
type budget struct {
	requests, buffers allowance
	replies           backlog
}

func newBudget(total *quota, limit int64) *budget {
	return &budget{
		requests: allowance{total, semaphore.NewWeighted(limit)}, buffers: allowance{total, semaphore.NewWeighted(limit)},
		replies: backlog{total: total, limit: limit},
	}
}

// allowance is for memory that is yet to be allocated, and so can be waited for.
type allowance struct {
	total *quota
	own   *semaphore.Weighted
}

// take fails with ErrOverloaded, or if ctx ends.
func (a allowance) take(ctx context.Context, n int64) error {
	if !a.own.TryAcquire(n) {
		if err := a.own.Acquire(ctx, n); err != nil {
			return err
		}
	}
	if !a.total.take(n) {
		a.own.Release(n)
		return ErrOverloaded
	}
	return nil
}

func (a allowance) give(n int64) {
	if n > 0 {
		a.total.give(n)
		a.own.Release(n)
	}
}

// backlog is for the replies that handlers have made from memory of their own, until they have left. Those
// exist already, so the handlers that are running can overdraw it. That holds up only their own client.
type backlog struct {
	total *quota // has what is within the limit
	limit int64

	mu    sync.Mutex
	bytes atomic.Int64
	// overdraft is set once bytes is over the limit, and is closed when it is down to half.
	overdraft atomic.Pointer[chan struct{}]
}

// await keeps a client that is slow to take its replies from causing more. It fails as take does.
func (b *backlog) await(ctx context.Context) error {
	for overdraft := b.overdraft.Load(); overdraft != nil; overdraft = b.overdraft.Load() {
		select {
		case <-*overdraft:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	if b.bytes.Load() > 0 && b.total.used.Load() >= b.total.limit {
		return ErrOverloaded
	}
	return nil
}

// add reports false if the client alone has as much waiting as the whole server may.
func (b *backlog) add(n int64) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.bytes.Load() >= b.total.limit {
		return false
	}
	if b.change(n) > b.limit && b.overdraft.Load() == nil {
		b.overdraft.Store(new(make(chan struct{})))
	}
	return true
}

func (b *backlog) remove(n int64) {
	if n == 0 {
		return
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.change(-n) <= b.limit/2 {
		if overdraft := b.overdraft.Swap(nil); overdraft != nil {
			close(*overdraft)
		}
	}
}

func (b *backlog) change(by int64) (bytes int64) {
	bytes = b.bytes.Add(by)
	b.total.used.Add(min(bytes, b.limit) - min(bytes-by, b.limit))
	return bytes
}
