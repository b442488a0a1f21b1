package rpc_test

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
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
	until(t, "those beyond MaxBytes are dropped", func() bool { return s.Stats().Overloads == calls-16 && s.Stats().Calls == 16 })
	deaf.call(calls, "slow", size)
	until(t, "the next call has come", func() bool { return s.Stats().Calls == 17 })
	flood(t, c, 4, "sized", fmt.Append(nil, size))()
	if ran.Load() != calls {
		t.Error("a client that is beyond its limit has caused another reply")
	}
	check(t, deaf.Close())
	until(t, "its replies are dropped", func() bool { return s.Stats().Bytes == 0 })
}

func TestBuffersCountAgainstTheLimits(t *testing.T) {
	const size = 100 << 10
	g := newGate(t)
	s, c := pair(t, rpc.ServerConfig{MaxBytes: 3 * size, MaxBytesPerClient: 2 * size, Handlers: handlers{
		"hold": func(ctx context.Context, r *rpc.Request) ([]byte, error) {
			p, err := r.Buffer(ctx, must(strconv.ParseInt(string(r.Body), 10, 64)))
			if err != nil {
				return nil, err
			}
			if _, err := r.Buffer(ctx, 1); !errors.Is(err, op.ErrInvalid) {
				t.Errorf("a second buffer gave %v", err)
			}
			_, err = g.handle(ctx, r)
			return p, err
		},
	}})
	for n, want := range map[int64]string{2*size + 1: "MaxBytesPerClient is 204800", 1 << 62: "too large", -1: "invalid"} {
		if err := c.try(t.Context(), "hold", fmt.Append(nil, n)); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("a buffer of %d bytes gave %v", n, err)
		}
	}
	wait := flood(t, c, 20, "hold", fmt.Append(nil, size))
	until(t, "the client has its share", func() bool { return len(g.entered) >= 2 && s.Stats().Calls == 20 })
	wantFailure(t, dial(t, s.addr, rpc.ClientConfig{}).try(t.Context(), "hold", fmt.Append(nil, 2*size)), rpc.ErrOverloaded, op.ErrOutcomeUnknown)
	if stats := s.Stats(); len(g.entered) != 2 || stats.Bytes != 2*size {
		t.Errorf("%d handlers have a buffer, and the server has %+v", len(g.entered), stats)
	}
	g.open()
	wait()
}

func TestALoneCallAlwaysGetsItsReply(t *testing.T) {
	const size = 100 << 10
	_, c := pair(t, rpc.ServerConfig{MaxBytes: size, MaxRequest: size, Handlers: handlers{"echo": echo, "sized": sized}})
	check(t, c.try(t.Context(), "echo", make([]byte, size)))
	check(t, c.try(t.Context(), "sized", fmt.Append(nil, 10*size)))
}
