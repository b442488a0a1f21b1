package job

import (
	"context"
	"errors"
	"fmt"

	"github.com/ringfab/ringfab/fabric"
	"github.com/ringfab/ringfab/msg"
	"github.com/ringfab/ringfab/op"
)

// chunkSize lets a receiver take a message of any length. A shorter chunk is the last.
const chunkSize = 32 << 10

// kind is the tag of a message on a link.
type kind uint64

const (
	adopt kind = iota + 1 // a child has settled on this parent
	exchange
	barrier
	shutdown
	failure // the text says which rank gave up, and why
)

func (k kind) String() string {
	switch k {
	case exchange:
		return "exchange"
	case barrier:
		return "barrier"
	case shutdown:
		return "shutdown"
	}
	return fmt.Sprintf("message %d", uint64(k))
}

// remoteError is a failure that another rank has announced.
type remoteError string

func (e remoteError) Error() string { return string(e) }
func (e remoteError) Unwrap() error { return op.ErrReset }

// link is the connection to a neighbour in the tree.
type link struct {
	rank     int
	endpoint *fabric.Endpoint
	chunk    [chunkSize]byte
}

func (l *link) send(ctx context.Context, k kind, p []byte) error {
	for {
		n := min(len(p), chunkSize)
		if err := l.endpoint.SendMsg(ctx, msg.Send{Bufs: [][]byte{p[:n]}, Tag: uint64(k), Tagged: true}); err != nil {
			return l.explain(ctx, err)
		}
		if n < chunkSize {
			return nil
		}
		p = p[n:]
	}
}

// recv appends the next message to p, which may grow to limit bytes.
func (l *link) recv(ctx context.Context, want kind, p []byte, limit int) ([]byte, error) {
	for {
		c, err := l.endpoint.RecvMsg(ctx, msg.Recv{Bufs: [][]byte{l.chunk[:]}, Ignore: ^uint64(0), Tagged: true})
		switch got := kind(c.Tag); {
		case err != nil:
			return nil, l.explain(ctx, err)
		case got == failure:
			return nil, remoteError(l.chunk[:c.Len])
		case got != want:
			return nil, fmt.Errorf("%w: rank %d is in its %v, not its %v; all must call them in the same order", op.ErrInvalid, l.rank, got, want)
		case len(p)+c.Len > limit:
			return nil, fmt.Errorf("%w: rank %d sent over %d bytes", op.ErrProtocol, l.rank, limit)
		}
		if p = append(p, l.chunk[:c.Len]...); c.Len < chunkSize {
			return p, nil
		}
	}
}

func (l *link) explain(ctx context.Context, err error) error {
	switch {
	case ctx.Err() != nil:
		return fmt.Errorf("wait for rank %d: %w", l.rank, context.Cause(ctx))
	case errors.Is(err, op.ErrClosed), errors.Is(err, op.ErrCanceled):
		return op.ErrClosed
	case errors.Is(err, op.ErrTimedOut), errors.Is(err, op.ErrUnreachable):
		return fmt.Errorf("rank %d, or the path to it, has failed: %w", l.rank, err)
	}
	return fmt.Errorf("rank %d has gone: %w", l.rank, err)
}
