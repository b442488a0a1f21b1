package rpc_test

import (
	"bytes"
	"context"
	"errors"
	"os"
	"path/filepath"
	"testing"

	"github.com/ringfab/ringfab/fabric"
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
			from, p := r.Loan(0), must(r.Buffer(ctx, r.Loan(0).Len()))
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
			{rpc.Borrowed{}.Pull(ctx, nil), op.ErrInvalid},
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
		g, loans := newGate(t), make(chan rpc.Borrowed, 1)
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

func TestCancellingALargePushSparesTheConnection(t *testing.T) {
	const size = 90 << 20
	memory, pushed := must(mr.Alloc(2*size)), make(chan error)
	t.Cleanup(func() { memory.Free() })
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	s := serve(t, rpc.ServerConfig{Handlers: handlers{"push": doing(func(_ context.Context, r *rpc.Request) error {
		pushed <- r.Loan(0).Push(ctx, memory.Bytes()[:size])
		return nil
	})}})
	idle := must(fabric.Open(fabric.Config{ManualProgress: true})) // so the push stays on its way
	defer idle.Close()
	e := must(idle.Dial(ctx, s.addr, fabric.EndpointConfig{Data: rawTerms(1, 1)}))
	call := must(must(e.Register(memory.Bytes()[size:], mr.RemoteWrite)).Remote().AppendBinary(rawCall(1, 1, "push", 0)))
	call[28] = 1 // loan
	check(t, e.Send(ctx, append(call, byte(mr.RemoteWrite))))
	until(t, "it has begun", func() bool { return s.domain.Stats().SendsPending > 0 })
	if cancel(); !errors.Is(<-pushed, context.Canceled) || s.domain.Stats().Connections != 1 {
		t.Error("the connection has ended")
	}
}

func TestAPushOfSeveralWrites(t *testing.T) {
	data := pattern(1, 16<<20+5)
	_, c := pair(t, rpc.ServerConfig{Handlers: handlers{"push": doing(func(ctx context.Context, r *rpc.Request) error { return r.Loan(0).Push(ctx, data) })}})
	got := make([]byte, len(data))
	if err := c.try(t.Context(), "push", nil, rpc.Lend(got[1:], mr.RemoteWrite)); err == nil || got[1] != 0 {
		t.Errorf("a push beyond the loan gave %v", err)
	}
	if check(t, c.try(t.Context(), "push", nil, rpc.Lend(got, mr.RemoteWrite))); !bytes.Equal(got, data) {
		t.Error("the bytes have changed")
	}
}

func TestAPullOnItsWayShowsNothingOfAFilesLaterBytes(t *testing.T) {
	const size = 256 << 10
	idle := must(fabric.Open(fabric.Config{ManualProgress: true})) // so the bytes wait in its socket
	defer idle.Close()
	listener, old := must(idle.Listen("127.0.0.1:0", fabric.ListenConfig{})), pattern(1, size)
	c, file := dial(t, listener.Addr().String(), rpc.ClientConfig{}), fileOf(t, old)
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	result := c.start(ctx, "m", nil, rpc.LendFile(file, mr.RemoteRead))
	cq := must(idle.NewCQ(fabric.CQConfig{}))
	e := must(listener.Accept(ctx, fabric.EndpointConfig{Data: rawTerms(1, 1), Queues: fabric.Queues{CQ: cq}}))
	got, loan := make([]byte, size), mr.Remote{}
	must(e.Recv(ctx, got))
	check(t, loan.UnmarshalBinary(got[30:][:mr.RemoteSize]))
	check(t, e.PostRead(got, loan, 0))
	check(t, e.Send(ctx, nil)) // which sends the read, and takes nothing in
	until(t, "the file has been read", func() bool { return c.domain.Stats().RemoteReads == 1 })
	cancel()
	wantFailure(t, <-result, context.Canceled)
	must(file.File.WriteAt(make([]byte, size), 0))
	var done [1]op.Completion
	if must(cq.Wait(t.Context(), done[:])); done[0].Err == nil && !bytes.Equal(got, old) {
		t.Error("the pull has succeeded with bytes from after the call")
	}
}
