package rpc

import (
	"context"
	"fmt"

	"github.com/ringfab/ringfab/fabric"
	"github.com/ringfab/ringfab/mr"
	"github.com/ringfab/ringfab/op"
	"github.com/ringfab/ringfab/rma"
)

// maxWrite is well below the size at which cancelling a write would end the connection.
const maxWrite = 16 << 20

// Loan is memory, or a range of a file, that one call's handler may reach. Its size has no limit.
type Loan struct {
	memory []byte
	file   *mr.FileRange
	access mr.Access
}

// Lend returns a loan of p. With [mr.RemoteRead] the handler may pull from it, and with
// [mr.RemoteWrite] push to it. The library owns p during each call that is given the loan.
func Lend(p []byte, access mr.Access) Loan { return Loan{memory: p, access: access} }

// LendFile is [Lend] for a range of a file, as in [fabric.Domain.RegisterFile].
func LendFile(file mr.FileRange, access mr.Access) Loan { return Loan{file: &file, access: access} }

func (l Loan) register(endpoint *fabric.Endpoint) (*fabric.Region, error) {
	switch {
	case l.access == 0 || l.access&^(mr.RemoteRead|mr.RemoteWrite) != 0:
		return nil, invalid("its access must be RemoteRead, RemoteWrite or both")
	case l.file != nil:
		return endpoint.RegisterFile(*l.file, l.access, mr.Options{CopyReads: true})
	}
	return endpoint.Register(l.memory, l.access)
}

// Borrowed is a handler's side of a [Loan], or of a part of one. Each transfer begins at its start, and may be shorter.
// Several may run at once, and each has given its buffer back when it returns.
//
// Once the caller has given up, transfers fail with [op.ErrAccess] or with the context's cause, and may have moved some
// of their bytes.
type Borrowed struct {
	endpoint *fabric.Endpoint
	grant
	err error // why there is nothing to reach
}

// Len returns its size in bytes.
func (b Borrowed) Len() int64 { return int64(b.remote.Len) }

// Range returns the n bytes that start at an offset. If they lie outside b, transfers fail with [op.ErrOutOfBounds].
func (b Borrowed) Range(offset, n int64) Borrowed {
	part, err := b.remote.Range(uint64(offset), uint64(n))
	if err != nil && b.err == nil {
		b.err = fmt.Errorf("%w: %d bytes at offset %d of a loan of %d", op.ErrOutOfBounds, n, offset, b.Len())
	}
	b.remote = part
	return b
}

// Pull fills p from the loan.
func (b Borrowed) Pull(ctx context.Context, p []byte) error {
	return b.pull(ctx, int64(len(p)), rma.Read{Bufs: [][]byte{p}})
}

// PullFile fills a range of a file from the loan. At [op.Durable] it returns once the bytes are on stable
// storage, as [rma.Read.Level] says.
func (b Borrowed) PullFile(ctx context.Context, file mr.FileRange, level op.Level) error {
	return b.pull(ctx, file.Len, rma.Read{File: file, Level: level})
}

// Push writes p to the loan, and waits until it is in place.
func (b Borrowed) Push(ctx context.Context, p []byte) error {
	for len(p) > maxWrite && int64(len(p)) <= b.Len() {
		if err := b.Push(ctx, p[:maxWrite]); err != nil {
			return err
		}
		b, p = b.Range(maxWrite, b.Len()-maxWrite), p[maxWrite:]
	}
	return b.push(ctx, int64(len(p)), rma.Write{Bufs: [][]byte{p}})
}

// PushFile is Push from a range of a file.
func (b Borrowed) PushFile(ctx context.Context, file mr.FileRange) error {
	return b.push(ctx, file.Len, rma.Write{File: file})
}

func (b Borrowed) pull(ctx context.Context, n int64, read rma.Read) error {
	err := b.allows(n, mr.RemoteRead, "RemoteRead")
	if err == nil {
		read.Remotes = []mr.Remote{b.remote}
		err = b.endpoint.ReadMsg(ctx, read)
	}
	if err != nil {
		return fmt.Errorf("pull %d bytes: %w", n, err)
	}
	return nil
}

func (b Borrowed) push(ctx context.Context, n int64, write rma.Write) error {
	err := b.allows(n, mr.RemoteWrite, "RemoteWrite")
	if err == nil {
		write.Remotes = []mr.Remote{b.remote}
		err = b.endpoint.WriteMsg(ctx, write)
	}
	if err != nil {
		return fmt.Errorf("push %d bytes: %w", n, err)
	}
	return nil
}

// allows spares the client an access that it would refuse, and gives the better message.
func (b Borrowed) allows(n int64, access mr.Access, name string) error {
	switch {
	case b.err != nil:
		return b.err
	case b.endpoint == nil:
		return invalid("a Borrowed that no Request has given")
	case b.access&access == 0:
		return fmt.Errorf("%w: the loan lacks %s", op.ErrDenied, name)
	case n > b.Len():
		return fmt.Errorf("%w: the loan has %d", op.ErrOutOfBounds, b.Len())
	}
	return nil
}
