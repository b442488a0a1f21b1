package fabric_test

import (
	"bytes"
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ringfab/ringfab/fabric"
	"github.com/ringfab/ringfab/mr"
	"github.com/ringfab/ringfab/op"
	"github.com/ringfab/ringfab/rpc"
)

// TestSimulationOfRPC checks package rpc's promises on the simulated network, with a simulated clock. Its goroutines
// are real, so a seed fixes the script but not their order. For a long run, add -count=1000.
func TestSimulationOfRPC(t *testing.T) {
	t.Parallel()
	seeds, now := 6, time.Now()
	if testing.Short() {
		seeds = 2
	}
	for range seeds {
		seed := simRPCSeeds.Add(1)
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				time.Sleep(time.Until(now)) // a bubble begins in the year 2000, before the library's epoch
				newSimRPC(t, seed).run()
			})
		})
	}
}

// simRPCSeeds gives each run of -count new ones.
var simRPCSeeds atomic.Uint64

// simCall is one call's script, and what became of it.
type simCall struct {
	request, reply, loan, room int           // sizes
	work                       time.Duration // of the handler
	patience                   time.Duration // of the caller; 0 for any
	cancels, fails             bool

	runs    atomic.Int32
	err     error
	buffers [][]byte // cleared on its return
}

// simRPC is a server that restarts, and its clients.
type simRPC struct {
	t       *testing.T
	random  *rand.Rand
	aborts  bool // connections may break
	calls   []simCall
	mu      sync.Mutex
	network *simNetwork
	domains []*fabric.Domain
	servers sync.WaitGroup
}

var simRPCBytes = sync.OnceValue(func() []byte { return pattern(1<<20, 1) })

// bytesOf returns a call's own bytes.
func (*simRPC) bytesOf(id, size int) []byte { return simRPCBytes()[id:][:size] }

func newSimRPC(t *testing.T, seed uint64) *simRPC {
	r := rand.New(rand.NewPCG(seed, 0))
	weather := simWeather{SocketBuffer: simPick(r, 20<<10, 1<<20), ShortPercent: simPick(r, 0, 30), DelayPercent: simPick(r, 0, 30, 70)}
	s := &simRPC{
		t: t, random: r, aborts: seed%2 == 1, calls: make([]simCall, 120),
		network: &simNetwork{simWeather: weather, random: rand.New(rand.NewPCG(seed, 1))},
	}
	size := func() int { return simPick(r, 0, 64, 64, 64, 4<<10, 4<<10, 10<<10, 20<<10, 140<<10) }
	for i := range s.calls {
		c := &s.calls[i]
		c.request, c.reply, c.loan = size(), size(), simPick(r, 0, size())
		c.room, c.work = simPick(r, c.reply, size()), simPick(r, 0, 0, time.Millisecond, 20*time.Millisecond)
		c.patience = simPick(r, 0, time.Duration(1+r.IntN(3e6)), time.Duration(1+r.IntN(3e7)), time.Hour)
		c.cancels, c.fails = r.IntN(2) == 0, r.IntN(8) == 0
	}
	return s
}

func (s *simRPC) openDomain() *fabric.Domain {
	own := &simEngine{network: s.network, out: make([]byte, simStagingSize), in: make([]byte, simStagingSize)}
	d := fabric.OpenOn(fabric.Config{Spin: -1}, &simSharedEngine{simEngine: own, mu: &s.mu, woken: make(chan struct{}, 1)})
	s.domains = append(s.domains, d)
	return d
}

func (s *simRPC) run() {
	serving, calling := s.openDomain(), s.openDomain()
	server, listener := s.startServer(serving)
	var clients []*rpc.Client
	var callers sync.WaitGroup
	var next atomic.Int32
	for range 2 {
		client := must(rpc.NewClient(calling, simAddr.String(), rpc.ClientConfig{DialWait: time.Hour}))
		clients = append(clients, client)
		for range 6 {
			callers.Go(func() {
				for id := int(next.Add(1)) - 1; id < len(s.calls); id = int(next.Add(1)) - 1 {
					s.call(client, id)
				}
			})
		}
	}
	for step := int32(15); int(step) < len(s.calls); step += 15 {
		for next.Load() < step {
			time.Sleep(300 * time.Microsecond)
		}
		if s.aborts && s.random.IntN(2) == 0 {
			s.resetAny()
		} else if s.random.IntN(2) == 0 {
			listener.Close()
			s.stop(server, s.aborts && s.random.IntN(2) == 0)
			time.Sleep(simPick(s.random, 0, 10*time.Millisecond))
			server, listener = s.startServer(serving)
		}
	}
	callers.Wait()
	time.Sleep(time.Second)
	s.checkEnd(server)
	clients[0].Close()
	s.stop(server, false)
	s.servers.Wait()
	clients[1].Close()
	if ended := serving.Stats().Ended; ended.Reset > 0 && !s.aborts {
		s.t.Errorf("connections have ended as %+v", ended)
	}
	for _, d := range s.domains {
		d.Close()
	}
	time.Sleep(time.Second) // for idle workers; a goroutine that outlasts this fails the bubble
	if err := s.network.misuse; err != nil {
		s.t.Error(err)
	}
}

func (s *simRPC) startServer(d *fabric.Domain) (*rpc.Server, *fabric.Listener) {
	listener := must(d.Listen(simAddr.String(), fabric.ListenConfig{}))
	server := must(rpc.NewServer(rpc.ServerConfig{
		Handlers:          map[string]rpc.Handler{"work": s.handle},
		MaxCallsPerClient: simPick(s.random, 2, 5, 100), MaxBytesPerClient: simPick(s.random, 200<<10, 8<<20),
	}))
	s.servers.Go(func() { _ = server.Serve(context.Background(), listener) }) // a restart closes the listener
	return server, listener
}

func (s *simRPC) stop(server *rpc.Server, abruptly bool) {
	if abruptly {
		server.Close()
	}
	s.servers.Go(func() {
		ctx, cancel := context.WithTimeout(context.Background(), 20*time.Second)
		defer cancel()
		if err := server.Shutdown(ctx); err != nil || server.Stats().Calls+server.Stats().Bytes > 0 {
			s.t.Errorf("Shutdown gave %v, and left %+v", err, server.Stats())
		}
	})
}

func (s *simRPC) resetAny() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if open := s.network.connections(); len(open) > 0 {
		simPick(s.random, open...).abort()
		s.network.timeOut()
		s.network.moves++
	}
}

// handle takes no notice of its context, and so is often late.
func (s *simRPC) handle(_ context.Context, r *rpc.Request) ([]byte, error) {
	id := int(binary.BigEndian.Uint32(r.Body))
	c, ctx := &s.calls[id], context.Background()
	if c.runs.Add(1) > 1 || !bytes.Equal(r.Body[4:], s.bytesOf(id, c.request)) {
		s.t.Errorf("call %d has run twice, or with the wrong request", id)
	}
	time.Sleep(c.work)
	if c.fails {
		return nil, rpc.Errorf(uint32(id+1), "as planned")
	}
	p := must(r.Buffer(ctx, int64(c.loan)))
	if err := r.Loan(0).Pull(ctx, p); err != nil {
		return nil, err
	}
	return s.bytesOf(id+1, c.reply), r.Loan(1).Push(ctx, p)
}

func (s *simRPC) call(client *rpc.Client, id int) {
	c, ctx := &s.calls[id], s.t.Context()
	var cancel func()
	if c.patience > 0 && c.cancels {
		ctx, cancel = context.WithCancel(ctx)
		defer time.AfterFunc(c.patience, cancel).Stop()
	} else {
		ctx, cancel = context.WithTimeout(ctx, cmp.Or(c.patience, 2*time.Hour))
	}
	defer cancel()
	request := append(binary.BigEndian.AppendUint32(nil, uint32(id)), s.bytesOf(id, c.request)...)
	source, sink, room := bytes.Clone(s.bytesOf(id+2, c.loan)), make([]byte, c.loan), make([]byte, c.room)
	began := time.Now()
	reply, err := client.Call(ctx, "work", request, room, rpc.Lend(source, mr.RemoteRead), rpc.Lend(sink, mr.RemoteWrite))
	took, gaveUp := time.Since(began), errors.Is(err, context.Canceled) || errors.Is(err, context.DeadlineExceeded)
	switch own, isOwn := errors.AsType[*rpc.Error](err); {
	case took > cmp.Or(min(c.patience, time.Minute), time.Minute):
		s.t.Errorf("call %d has taken %v, of %v: %v", id, took, c.patience, err)
	case err == nil && (c.fails || !bytes.Equal(reply, s.bytesOf(id+1, c.reply)) || !bytes.Equal(sink, source)):
		s.t.Errorf("call %d has succeeded with the wrong bytes", id)
	case err == nil || (isOwn && int(own.Code) == id+1):
	case !isOwn && errors.Is(err, op.ErrNotSent) == errors.Is(err, op.ErrOutcomeUnknown):
		s.t.Errorf("call %d has no clear outcome: %v", id, err)
	case !s.aborts && (!gaveUp || took != c.patience):
		s.t.Errorf("call %d has failed for no good reason, after %v: %v", id, took, err)
	}
	c.err, c.buffers = err, [][]byte{request, source, sink, room}
	for _, p := range c.buffers {
		clear(p)
	}
}

func (s *simRPC) checkEnd(server *rpc.Server) {
	for id := range s.calls {
		c := &s.calls[id]
		if runs := c.runs.Load(); (runs > 0 && errors.Is(c.err, op.ErrNotSent)) || (runs == 0 && c.err == nil) {
			s.t.Errorf("call %d has run %d times, and gave %v", id, runs, c.err)
		}
		for _, p := range c.buffers {
			if bytes.Count(p, []byte{0}) != len(p) {
				s.t.Errorf("a buffer of call %d has changed after its return", id)
			}
		}
	}
	ours, theirs := s.domains[1].Stats(), server.Stats()
	if ours.HeldMessages+ours.RecvsPosted+ours.Regions+ours.SendsPending+theirs.Calls+theirs.Bytes > 0 {
		s.t.Errorf("the clients are left with %+v, and the server with %+v", ours, theirs)
	}
}
