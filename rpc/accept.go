package rpc

import (
	"errors"
	"slices"

	"github.com/ringfab/ringfab/fabric"
	"github.com/ringfab/ringfab/op"
)

// shard is a server's part on one domain.
type shard struct {
	domain  *fabric.Domain // nil for the listener's
	clients int            // under the server's lock
	workers workers
}

// serveClient returns when the client has gone, and its handlers have returned.
func (s *Server) serveClient(request *fabric.Request, client terms) {
	defer s.part()
	for shard := s.enterShard(); shard != nil; shard = s.enterShard() {
		err := s.serveOn(shard, request, client)
		s.leaveShard(shard)
		if err == nil || !s.dropIfEnded(shard) {
			break
		}
	}
	_ = request.Reject([]byte("the server has no domain that can take a client")) // this fails if it was accepted, or has gone
}

// serveOn fails only if the client could not be accepted.
func (s *Server) serveOn(shard *shard, request *fabric.Request, client terms) error {
	ours := terms{version, s.config.MaxCallsPerClient}
	// A drain must not cut this short: a client that has yet to confirm may have sent calls.
	endpoint, err := request.Accept(s.closed, shard.domain, fabric.EndpointConfig{Data: ours.encode()})
	if err != nil {
		return err
	}
	defer s.own(endpoint)()
	if err := newServerConn(s, &shard.workers, endpoint, client).serve(); errors.Is(err, op.ErrProtocol) {
		s.config.Logger.Warn("rpc: dropped a client", "client", endpoint.PeerAddr(), "cause", err)
	}
	return nil
}

// enterShard returns the one that has the fewest clients, or nil.
func (s *Server) enterShard() *shard {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.shards) == 0 {
		return nil
	}
	least := slices.MinFunc(s.shards, func(a, b *shard) int { return a.clients - b.clients })
	least.clients++
	s.clients++
	return least
}

func (s *Server) leaveShard(shard *shard) {
	s.mu.Lock()
	defer s.mu.Unlock()
	shard.clients--
	s.clients--
}

// dropIfEnded keeps a domain that has closed or failed from getting every new client, as the one with the fewest.
func (s *Server) dropIfEnded(suspect *shard) bool {
	if suspect.domain == nil {
		return false
	}
	probe, err := suspect.domain.NewEQ()
	if err == nil {
		probe.Close()
		return false
	}
	s.config.Logger.Error("rpc: a domain takes no more clients", "cause", err)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.shards = slices.DeleteFunc(s.shards, func(other *shard) bool { return other == suspect })
	return true
}
