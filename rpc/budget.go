package rpc

import (
	"context"
	"sync"
	"sync/atomic"

	"golang.org/x/sync/semaphore"
)

// This file bounds a server's memory. Only bodies of over maxMessage count: the number of calls bounds the rest.
// A client that is at its own limit waits, and one that finds the server at its limit is refused.

// quota is a count with a limit.
type quota struct {
	used  atomic.Int64
	limit int64
}

func (q *quota) take(n int64) bool { return q.takeWithin(n, q.limit) }

func (q *quota) takeWithin(n, limit int64) bool {
	for used := q.used.Load(); used+n <= limit; used = q.used.Load() {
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

// budget is one client's part of the server's bytes. Requests and replies have a limit each, so that neither waits for the other.
type budget struct {
	total    *quota
	limit    int64
	requests *semaphore.Weighted

	mu      sync.Mutex
	replies int64
	// overdraft is set once replies is over the limit, and is closed when it is down to half.
	overdraft atomic.Pointer[chan struct{}]
}

func newBudget(total *quota, limit int64) *budget {
	return &budget{total: total, limit: limit, requests: semaphore.NewWeighted(limit)}
}

// takeRequest waits for the client's earlier requests. It fails with ErrOverloaded, or if ctx ends.
func (b *budget) takeRequest(ctx context.Context, n int64) error {
	if !b.requests.TryAcquire(n) {
		if err := b.requests.Acquire(ctx, n); err != nil {
			return err
		}
	}
	if !b.total.take(n) {
		b.requests.Release(n)
		return ErrOverloaded
	}
	return nil
}

func (b *budget) giveRequest(n int64) {
	b.total.give(n)
	b.requests.Release(n)
}

// awaitReplies keeps a client that is slow to take its replies from causing more.
func (b *budget) awaitReplies(ctx context.Context) error {
	for overdraft := b.overdraft.Load(); overdraft != nil; overdraft = b.overdraft.Load() {
		select {
		case <-*overdraft:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return nil
}

// takeReply cannot wait, since the reply exists. So handlers that were running can take their client beyond its
// limit, but only while half of the server's bytes stay free for the others.
func (b *budget) takeReply(n int64) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	overdraws, limit := b.replies+n > b.limit, b.total.limit
	if overdraws {
		limit /= 2
	}
	if !b.total.takeWithin(n, limit) {
		return false
	}
	if b.replies += n; overdraws && b.overdraft.Load() == nil {
		b.overdraft.Store(new(make(chan struct{})))
	}
	return true
}

func (b *budget) giveReply(n int64) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.total.give(n)
	if b.replies -= n; b.replies <= b.limit/2 {
		if overdraft := b.overdraft.Swap(nil); overdraft != nil {
			close(*overdraft)
		}
	}
}
