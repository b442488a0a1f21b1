package rpc_test

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/ringfab/ringfab/op"
	"github.com/ringfab/ringfab/rpc"
)

// flood starts n calls, and returns a wait for their success.
func flood(t *testing.T, c client, n int, method string, request []byte) (wait func()) {
	var callers sync.WaitGroup
	for range n {
		callers.Go(func() {
			if err := c.try(t.Context(), method, request); err != nil {
				t.Error(err)
			}
		})
	}
	return callers.Wait
}

func TestAClientWaitsAtItsLimitAndIsRefusedAtTheServers(t *testing.T) {
	const size = 100 << 10
	for name, config := range map[string]rpc.ServerConfig{
		"calls": {MaxCalls: 8, MaxCallsPerClient: 4},
		"bytes": {MaxBytes: 8 * size, MaxBytesPerClient: 4 * size},
	} {
		t.Run(name, func(t *testing.T) {
			g, request := newGate(t), make([]byte, size)
			config.Handlers = g.handlers()
			config.Handlers["gate"] = func(ctx context.Context, r *rpc.Request) ([]byte, error) {
				_, err := g.handle(ctx, r)
				return nil, err
			}
			s := serve(t, config)
			var waits []func()
			for i := range 2 {
				c := dial(t, s.addr, rpc.ClientConfig{})
				waits = append(waits, flood(t, c, 50, "gate", request))
				until(t, "it has its share", func() bool { return len(g.entered) >= 4*(i+1) })
				if name == "bytes" {
					c.mustEcho(t) // small calls pass
				}
			}
			late := dial(t, s.addr, rpc.ClientConfig{})
			wantFailure(t, late.try(t.Context(), "gate", request), rpc.ErrOverloaded, op.ErrNotSent)
			if stats := s.Stats(); len(g.entered) != 8 || stats.Bytes != 8*size || stats.Overloads != 1 {
				t.Errorf("%d handlers run, and the server has %+v", len(g.entered), stats)
			}
			config.Handlers = nil // the server has a copy
			g.open()
			waits[0]()
			waits[1]()
		})
	}
}

func TestNoHandlerWaitsForAnother(t *testing.T) {
	const calls = 300
	g := newGate(t)
	_, c := pair(t, rpc.ServerConfig{Handlers: g.handlers()})
	wait := flood(t, c, calls, "gate", nil)
	until(t, "all run at once", func() bool { return len(g.entered) == calls })
	c.mustEcho(t)
	g.open()
	wait()
}

func TestRepliesThatAClientDoesNotTakeAreBounded(t *testing.T) {
	const size, calls = 3 << 20, 40 // too large to leave without a receive
	reply, g := make([]byte, size), newGate(t)
	var ran atomic.Int64
	methods := handlers{"sized": sized, "slow": func(ctx context.Context, r *rpc.Request) ([]byte, error) {
		ran.Add(1)
		_, err := g.handle(ctx, r)
		return reply, err
	}}
	s, c := pair(t, rpc.ServerConfig{MaxBytes: 16 * size, MaxBytesPerClient: 2 * size, Handlers: methods})
	deaf := dialRaw(t, s.addr)
	for id := range uint64(calls) {
		deaf.call(id, "slow", size)
	}
	until(t, "all run", func() bool { return len(g.entered) == calls })
	g.open()
	until(t, "those beyond half of MaxBytes are dropped", func() bool { return s.Stats().Overloads == calls-8 && s.Stats().Calls == 8 })
	deaf.call(calls, "slow", size)
	until(t, "the next call has come", func() bool { return s.Stats().Calls == 9 })
	check(t, c.try(t.Context(), "sized", fmt.Append(nil, size)))
	if ran.Load() != calls {
		t.Error("a client that is beyond its limit has caused another reply")
	}
	check(t, deaf.Close())
	until(t, "its replies are dropped", func() bool { return s.Stats().Bytes == 0 })
}
