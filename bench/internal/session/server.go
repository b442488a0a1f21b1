package session

import (
	"context"
	"crypto/rand"
	"crypto/tls"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"net/netip"
	"sync"
	"syscall"

	"golang.org/x/sync/semaphore"

	"github.com/ringfab/ringfab/bench/internal/plan"
	"github.com/ringfab/ringfab/cm"
	"github.com/ringfab/ringfab/fabric"
)

// ServerConfig says how to serve.
type ServerConfig struct {
	Address string
	Engine  string      // of the listener, and of runs that name none
	TLS     *tls.Config // if set, of every connection
	File    string      // if set, the path of the file that runs may read and write
	Limits  Limits
	Log     *slog.Logger
}

// Server serves any number of runs at once, each on a domain of its own.
type Server struct {
	config   ServerConfig
	domain   *fabric.Domain
	listener *fabric.Listener
	budget   budget
	file     sharedFile

	mu      sync.Mutex
	joining map[uint64]chan joiner // by token, the runs that await connections
}

// joiner is a connection that asks to join a run.
type joiner struct {
	request *fabric.Request
	index   int
}

// Listen opens a server. [Server.Serve] closes it.
func Listen(config ServerConfig) (*Server, error) {
	listening := domainConfig(config.Engine, plan.Sleep)
	listening.Logger = config.Log // only the library sees a client whose handshake fails
	domain, err := fabric.Open(listening)
	if err != nil {
		return nil, err
	}
	listener, err := domain.Listen(config.Address, fabric.ListenConfig{Conn: cm.Options{TLS: config.TLS}})
	if err != nil {
		_ = domain.Close() // it holds nothing
		if errno, ok := errors.AsType[syscall.Errno](err); ok {
			err = errno // the address is quoted once, below
		}
		return nil, fmt.Errorf("cannot listen on %q: %w", config.Address, err)
	}
	return &Server{
		config: config, domain: domain, listener: listener,
		budget: newBudget(config.Limits), joining: map[uint64]chan joiner{},
		file: sharedFile{config.File, semaphore.NewWeighted(1)},
	}, nil
}

// Addr returns the listening address.
func (s *Server) Addr() netip.AddrPort { return s.listener.Addr() }

// Info describes the listener's domain.
func (s *Server) Info() fabric.DomainInfo { return s.domain.Info() }

// Serve serves until ctx ends, and returns once every run has.
func (s *Server) Serve(ctx context.Context) error {
	var runs sync.WaitGroup
	runsCtx, cancel := context.WithCancel(ctx)
	request, err := s.listener.NextRequest(ctx)
	for ; err == nil; request, err = s.listener.NextRequest(ctx) {
		s.route(runsCtx, request, &runs)
	}
	cancel()
	runs.Wait()
	if ctx.Err() != nil {
		err = nil
	}
	return errors.Join(err, s.domain.Close())
}

// Start serves in the background, until ctx ends or stop is called. That returns what Serve does.
func (s *Server) Start(ctx context.Context) (stop func() error) {
	ctx, cancel := context.WithCancel(ctx)
	served := make(chan error, 1)
	go func() { served <- s.Serve(ctx) }()
	return sync.OnceValue(func() error {
		cancel()
		return <-served
	})
}

func (s *Server) route(ctx context.Context, request *fabric.Request, runs *sync.WaitGroup) {
	var greeting hello
	switch err := json.Unmarshal(request.Data(), &greeting); {
	case greeting.Version != protocolVersion && greeting.Version != fileProtocol:
		s.reject(request, errors.New(otherProtocol(fileProtocol, greeting.Version)))
	case err != nil:
		s.reject(request, err)
	case greeting.Plan != nil:
		runs.Go(func() { s.serveRun(ctx, request, greeting) })
	case !s.offer(greeting.Token, joiner{request, greeting.Index}):
		s.reject(request, errors.New("no run awaits this connection"))
	}
}

// otherProtocol is the refusal of every release, word for word.
func otherProtocol(servers, clients int) string {
	return fmt.Sprintf("this is a ringbench server of protocol %d, not %d", servers, clients)
}

func (s *Server) reject(request *fabric.Request, why error) {
	s.config.Log.Warn("refused", "client", request.PeerAddr(), "reason", why)
	reason := []byte(why.Error())
	_ = request.Reject(reason[:min(len(reason), cm.MaxStockData)]) // fails if the client has left
}

func (s *Server) offer(token uint64, j joiner) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	select {
	case s.joining[token] <- j:
		return true
	default:
		return false
	}
}

// expectJoiners returns a secret token, and the connections that will bring it.
func (s *Server) expectJoiners() (token uint64, joiners <-chan joiner, stop func()) {
	var secret [8]byte
	_, _ = rand.Read(secret[:]) // never fails
	token = binary.BigEndian.Uint64(secret[:])
	queue := make(chan joiner, parallelDials)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.joining[token] = queue
	return token, queue, func() {
		s.mu.Lock()
		delete(s.joining, token)
		s.mu.Unlock()
		close(queue)
		for late := range queue {
			_ = late.request.Reject([]byte("the run awaits no more connections")) // as in reject
		}
	}
}
