//go:build !race

package rpc_test

import (
	"context"
	"testing"
	"time"

	"github.com/ringfab/ringfab/rpc"
)

func TestAllocsOfASmallCall(t *testing.T) {
	_, c := pair(t, rpc.ServerConfig{Handlers: handlers{"get": func(ctx context.Context, r *rpc.Request) ([]byte, error) { return r.Buffer(ctx, 4096) }}})
	ctx, cancel := context.WithTimeout(t.Context(), time.Hour)
	defer cancel()
	request, reply := make([]byte, 64), make([]byte, 4096)
	if allocs := testing.AllocsPerRun(2000, func() { must(c.Call(ctx, "get", request, reply)) }); allocs > 1 {
		t.Errorf("both sides together allocate %v times", allocs)
	}
}
