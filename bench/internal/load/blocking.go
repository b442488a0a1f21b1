package load

import (
	"context"
	"fmt"

	"golang.org/x/sync/errgroup"

	"github.com/ringfab/ringfab/bench/internal/meter"
	"github.com/ringfab/ringfab/mr"
	"github.com/ringfab/ringfab/rma"
)

// streamBlocking fills every window with goroutines that access the file by blocking calls.
func (s *Side) streamBlocking(ctx context.Context, phase *meter.Phase) error {
	group, ctx := errgroup.WithContext(ctx)
	for i := range s.plan.InFlight() {
		group.Go(func() error {
			for t := newTicket(transfer, i%len(s.links), i/len(s.links)); phase.Claim(); phase.Count(1) {
				if err := s.access(ctx, t); err != nil {
					return err
				}
			}
			return nil
		})
	}
	return group.Wait()
}

// exchangeBlocking times one blocking call at a time, on each link in turn.
func (s *Side) exchangeBlocking(ctx context.Context, phase *meter.Phase) error {
	for turn := 0; phase.Claim(); turn = (turn + 1) % len(s.links) {
		start := phase.Now()
		if err := s.access(ctx, newTicket(transfer, turn, 0)); err != nil {
			return err
		}
		phase.Record(phase.Now() - start)
	}
	return nil
}

// access changes nothing in the side but its own slot.
func (s *Side) access(ctx context.Context, t ticket) error {
	l, buffer, remote := s.links[t.link()].Link, s.source(t), s.nextAccess(t)
	if s.plan.WritesFile() {
		if err := l.WriteMsg(ctx, rma.Write{Bufs: [][]byte{buffer}, Remotes: []mr.Remote{remote}, Level: s.level}); err != nil {
			return fmt.Errorf("write: %w", err)
		}
		if s.slots == nil {
			return nil
		}
		clear(buffer) // to read it back
	}
	if err := l.Read(ctx, buffer, remote); err != nil {
		return fmt.Errorf("read: %w", err)
	}
	if s.slots == nil {
		return nil
	}
	return s.checkAccess(t)
}
