package rpc_test

import (
	"bytes"
	"context"
	"errors"
	"os"
	"path/filepath"
	"testing"

	"github.com/ringfab/ringfab/mr"
	"github.com/ringfab/ringfab/op"
	"github.com/ringfab/ringfab/rpc"
)

func doing(f func(context.Context, *rpc.Request) error) rpc.Handler {
	return func(ctx context.Context, r *rpc.Request) ([]byte, error) { return nil, f(ctx, r) }
}

func fileOf(t *testing.T, p []byte) mr.FileRange {
	f := must(os.Create(filepath.Join(t.TempDir(), "file")))
	t.Cleanup(func() { f.Close() })
	must(f.Write(p))
	return mr.FileRange{File: f, Len: int64(len(p))}
}

func TestLoansOfMemoryAndFiles(t *testing.T) {
	const size = 1<<20 + 3
	store := fileOf(t, make([]byte, size))
	_, c := pair(t, rpc.ServerConfig{Handlers: handlers{
		"through memory": doing(func(ctx context.Context, r *rpc.Request) error {
			from, p := r.Loan(0), r.Buffer(int(r.Loan(0).Len()))
			return errors.Join(from.Range(5, size-5).Pull(ctx, p[5:]), from.Pull(ctx, p[:5]), r.Loan(r.Loans()-1).Push(ctx, p))
		}),
		"through a file": doing(func(ctx context.Context, r *rpc.Request) error {
			return errors.Join(r.Loan(0).PullFile(ctx, store, op.Durable), r.Loan(1).PushFile(ctx, store))
		}),
	}})
	for i, method := range []string{"through memory", "through a file"} {
		data, memory, file := pattern(byte(i), size), make([]byte, size), fileOf(t, make([]byte, size))
		check(t, c.try(t.Context(), method, nil, rpc.Lend(data, mr.RemoteRead), rpc.LendFile(file, mr.RemoteWrite)))
		check(t, c.try(t.Context(), method, nil, rpc.LendFile(file, mr.RemoteRead), rpc.Lend(memory, mr.RemoteWrite)))
		if !bytes.Equal(memory, data) || !bytes.Equal(must(os.ReadFile(file.File.Name())), data) {
			t.Errorf("%s: the bytes have changed", method)
		}
	}
	if regions := c.domain.Stats().Regions; regions != 0 {
		t.Errorf("%d regions are left", regions)
	}
}

func TestTransfersThatALoanDoesNotAllow(t *testing.T) {
	_, c := pair(t, rpc.ServerConfig{Handlers: handlers{"misuse": doing(func(ctx context.Context, r *rpc.Request) error {
		source, p := r.Loan(0), make([]byte, 9)
		for i, tc := range []struct{ got, want error }{
			{source.Push(ctx, p[:1]), op.ErrDenied},
			{r.Loan(1).Pull(ctx, p[:1]), op.ErrDenied},
			{source.Pull(ctx, p), op.ErrOutOfBounds},
			{source.Range(4, 5).Pull(ctx, nil), op.ErrOutOfBounds},
			{source.Range(-1, 2).Pull(ctx, nil), op.ErrOutOfBounds},
			{source.Range(2, 2).Pull(ctx, p[:3]), op.ErrOutOfBounds},
			{source.PullFile(ctx, mr.FileRange{Len: 1}, op.Durable), op.ErrInvalid},
			{r.Loan(3).Pull(ctx, nil), op.ErrInvalid},
			{r.Loan(-1).Range(0, 1).Pull(ctx, nil), op.ErrInvalid},
			{rpc.Bulk{}.Pull(ctx, nil), op.ErrInvalid},
			{r.Loan(2).Pull(ctx, nil), nil},
			{source.Pull(ctx, p[:8]), nil},
		} {
			if !errors.Is(tc.got, tc.want) {
				t.Errorf("transfer %d gave %v, want %v", i, tc.got, tc.want)
			}
		}
		return nil
	})}})
	check(t, c.try(t.Context(), "misuse", nil,
		rpc.Lend(make([]byte, 8), mr.RemoteRead), rpc.Lend(make([]byte, 8), mr.RemoteWrite), rpc.Lend(nil, mr.RemoteRead)))
	wantFailure(t, c.try(t.Context(), "misuse", nil, rpc.Lend(nil, mr.RemoteRead), rpc.LendFile(mr.FileRange{}, mr.RemoteRead)), op.ErrInvalid, op.ErrNotSent)
	if regions := c.domain.Stats().Regions; regions != 0 {
		t.Errorf("%d regions are left", regions)
	}
}

func TestALateHandlerTouchesNothing(t *testing.T) {
	for _, abandoned := range []bool{true, false} {
		g, loans := newGate(t), make(chan rpc.Bulk, 1)
		s, c := pair(t, rpc.ServerConfig{Handlers: handlers{"echo": echo, "keep": func(ctx context.Context, r *rpc.Request) ([]byte, error) {
			loans <- r.Loan(0)
			return g.handle(ctx, r)
		}}})
		ctx, cancel := context.WithCancel(t.Context())
		lent, room, result := make([]byte, 8), make([]byte, 8), make(chan error)
		go func() {
			_, err := c.Call(ctx, "keep", []byte("too late"), room, rpc.Lend(lent, mr.RemoteRead|mr.RemoteWrite))
			result <- err
		}()
		loan := <-loans
		if abandoned {
			cancel()
			wantFailure(t, <-result, context.Canceled, op.ErrOutcomeUnknown)
		} else {
			g.open()
			check(t, <-result)
		}
		cancel()
		clear(room)
		for _, err := range []error{loan.Push(t.Context(), []byte("too late")), loan.Pull(t.Context(), make([]byte, 8))} {
			if !errors.Is(err, op.ErrAccess) {
				t.Errorf("a late transfer gave %v", err)
			}
		}
		g.open()
		until(t, "the reply has left", func() bool { return s.Stats().Calls == 0 })
		if c.mustEcho(t); !bytes.Equal(lent, make([]byte, 8)) || !bytes.Equal(room, lent) {
			t.Errorf("the caller's buffers hold %q and %q", lent, room)
		}
	}
}
