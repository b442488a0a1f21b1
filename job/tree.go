package job

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/ringfab/ringfab/fabric"
)

// announceTimeout matters only if a neighbour has stopped reading.
const announceTimeout = time.Second

// tree carries the collectives. Each goes up to rank 0 and comes back down, so a rank
// needs only a few connections, however large the job is.
type tree struct {
	domain     *fabric.Domain
	rank, size int
	parent     *link // nil at rank 0
	children   []*link
}

func (t *tree) barrier(ctx context.Context, k kind) error {
	_, err := t.sweep(ctx, k, nil)
	return err
}

func (t *tree) allGather(ctx context.Context, value []byte) ([][]byte, error) {
	records, err := t.sweep(ctx, exchange, appendRecord(nil, t.rank, value))
	if err != nil {
		return nil, err
	}
	return parseRecords(records, t.size)
}

// sweep returns what all ranks have given, joined in any order.
func (t *tree) sweep(ctx context.Context, k kind, records []byte) (_ []byte, err error) {
	if ctx.Err() != nil {
		return nil, context.Cause(ctx)
	}
	limit := t.size * maxRecord
	for _, child := range t.children {
		if records, err = child.recv(ctx, k, records, limit); err != nil {
			return nil, err
		}
	}
	if t.parent != nil {
		// If this fails, so does the receive, which may find the parent's reason.
		_ = t.parent.send(ctx, k, records)
		if records, err = t.parent.recv(ctx, k, records[:0], limit); err != nil {
			return nil, err
		}
	}
	defer t.domain.Progress() // or with ManualProgress the children might wait for our next call
	for _, child := range t.children {
		if err := child.send(ctx, k, records); err != nil {
			return nil, err
		}
	}
	return records, nil
}

// announce tells the neighbours why this rank takes no further part. They pass it on.
func (t *tree) announce(cause error) {
	reason := fmt.Sprintf("rank %d gave up: %v", t.rank, cause)
	if relayed, ok := errors.AsType[remoteError](cause); ok {
		reason = string(relayed)
	}
	ctx, cancel := context.WithTimeout(context.Background(), announceTimeout)
	defer cancel()
	defer t.domain.Progress()
	for _, l := range t.links() {
		_ = l.send(ctx, failure, []byte(reason)) // the neighbour may be the one that has gone
	}
}

func (t *tree) shutdown(ctx context.Context) error {
	for _, l := range t.links() {
		if err := l.endpoint.Shutdown(ctx); err != nil {
			return l.explain(ctx, err)
		}
	}
	return nil
}

func (t *tree) close() {
	for _, l := range t.links() {
		l.endpoint.Close()
	}
}

func (t *tree) links() []*link {
	if t.parent == nil {
		return t.children
	}
	return append([]*link{t.parent}, t.children...)
}
