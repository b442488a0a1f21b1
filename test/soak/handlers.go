package main

import (
	"context"
	"encoding/binary"
	"errors"
	"math/rand/v2"
	"time"

	"github.com/ringfab/ringfab/fabric"
	"github.com/ringfab/ringfab/mr"
	"github.com/ringfab/ringfab/rpc"
)

func (w *worker) serveCalls() error {
	server, err := rpc.NewServer(rpc.ServerConfig{Handlers: map[string]rpc.Handler{
		"echo": func(_ context.Context, r *rpc.Request) ([]byte, error) { return r.Body, nil },
		"pull": w.pull, "push": w.push, "linger": w.linger,
	}})
	if err != nil {
		return err
	}
	for m := range modes {
		ln, err := w.domain.Listen(w.Peers[w.Index][m].Calls.String(), fabric.ListenConfig{Conn: w.options[m]})
		if err != nil {
			return err
		}
		go func() {
			w.failed <- errors.Join(errors.New("the server of calls has stopped"), server.Serve(context.Background(), ln))
		}()
	}
	return nil
}

// pull replies with the bytes of its loan, which may go by way of a file.
func (w *worker) pull(ctx context.Context, r *rpc.Request) ([]byte, error) {
	loan := r.Loan(0)
	reply, err := r.Buffer(ctx, loan.Len())
	if err != nil {
		return nil, err
	}
	if rand.IntN(2) == 0 {
		return reply, loan.Pull(ctx, reply)
	}
	file, err := w.scratchFile()
	if err != nil {
		return nil, err
	}
	defer file.Close()
	if err := loan.PullFile(ctx, mr.FileRange{File: file, Len: loan.Len()}, randomLevel()); err != nil {
		return nil, err
	}
	_, err = file.ReadAt(reply, 0)
	return reply, err
}

// push fills its loan from the place in the corpus that the request names.
func (w *worker) push(ctx context.Context, r *rpc.Request) ([]byte, error) {
	loan, offset := r.Loan(0), int(binary.BigEndian.Uint32(r.Body))
	if rand.IntN(2) == 0 {
		return nil, loan.Push(ctx, corpus[offset:][:loan.Len()])
	}
	return nil, loan.PushFile(ctx, w.corpusRange(offset, int(loan.Len())))
}

// linger pushes for as long as it can, and ends only with its context.
func (w *worker) linger(ctx context.Context, r *rpc.Request) ([]byte, error) {
	// This is sooner than the deadline of a call that is cancelled, which would hide a lost cancel.
	overdue := time.AfterFunc(patience/2, func() { w.failed <- errors.New("a handler has outlived its call") })
	defer overdue.Stop()
	for err := error(nil); err == nil && ctx.Err() == nil; {
		_, err = w.push(context.WithoutCancel(ctx), r)
	}
	<-ctx.Done()
	return nil, ctx.Err()
}
