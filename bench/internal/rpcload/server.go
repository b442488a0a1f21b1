package rpcload

import (
	"cmp"
	"context"
	"encoding/binary"
	"fmt"

	"github.com/ringfab/ringfab/bench/internal/pattern"
	"github.com/ringfab/ringfab/bench/internal/plan"
	"github.com/ringfab/ringfab/fabric"
	"github.com/ringfab/ringfab/rpc"
)

// Server is the answering side of one run.
type Server struct {
	server  *rpc.Server
	verify  bool
	replies [][]byte // one for each caller, as the baseline has
	fenced  chan struct{}
	served  chan error
}

// Serve answers the clients of a listener until Close.
func Serve(listener *fabric.Listener, p plan.Plan, token uint64) (_ *Server, err error) {
	s := &Server{verify: p.Verify, fenced: make(chan struct{}, 1), served: make(chan error, 1)}
	for range p.InFlight() {
		s.replies = append(s.replies, pattern.NewBuffer(p.Size))
	}
	names, size := methodsOf(token), int(max(p.Size, plan.RequestSize))
	s.server, err = rpc.NewServer(rpc.ServerConfig{
		Handlers: map[string]rpc.Handler{names.call: s.call, names.greet: greet, names.fence: s.fence},
		// The limits hold up nothing that the plan asks for. A call may count a little longer than its caller waits.
		MaxCallsPerClient: 2 * p.Window, MaxCalls: 2 * p.InFlight(),
		MaxBytesPerClient: 2 * p.Window * size, MaxBytes: 2 * p.InFlight() * size,
	})
	if err != nil {
		return nil, err
	}
	go func() { s.served <- s.server.Serve(context.Background(), listener) }()
	return s, nil
}

func (s *Server) call(ctx context.Context, r *rpc.Request) ([]byte, error) {
	if len(r.Body) != plan.RequestSize {
		return nil, fmt.Errorf("a request of %d bytes", len(r.Body))
	}
	caller, sequence := binary.BigEndian.Uint32(r.Body), binary.BigEndian.Uint32(r.Body[4:])
	if caller >= uint32(len(s.replies)) {
		return nil, fmt.Errorf("a request from caller %d of %d", caller, len(s.replies))
	}
	if !s.verify {
		return s.replies[caller], nil
	}
	key := pattern.Key{Caller: int(caller), Sequence: uint64(sequence)}
	reply, err := r.Buffer(ctx, int64(len(s.replies[caller])))
	key.Fill(reply)
	return reply, cmp.Or(err, key.Check(r.Body[headerSize:]))
}

func greet(context.Context, *rpc.Request) ([]byte, error) { return nil, nil }

func (s *Server) fence(ctx context.Context, _ *rpc.Request) ([]byte, error) {
	select {
	case s.fenced <- struct{}{}:
		return nil, nil
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

// Respond waits for the end of one phase.
func (s *Server) Respond(ctx context.Context) error {
	select {
	case <-s.fenced:
		return nil
	case err := <-s.served:
		return err
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// Close ends the run.
func (s *Server) Close() { s.server.Close() }
