package endpoint

import (
	"fmt"

	"github.com/ringfab/ringfab/internal/xfer"
	"github.com/ringfab/ringfab/op"
)

var errQueueClosed = fmt.Errorf("%w: receive queue %w", op.ErrCanceled, op.ErrClosed)

// Shared is the owner of a receive queue that endpoints share. It only receives.
type Shared struct{ Base }

// Init takes a configuration with an Env, an Rx and Stats.
func (s *Shared) Init(config Config) { s.init(config, Open, nil) }

// Stop cancels the receives that were posted here, and lets no more wait.
func (s *Shared) Stop(cause error) {
	if s.state == Open {
		s.become(Ended, cause)
		s.failRecvs(cause)
	}
}

// Close cancels every receive, and drops the held messages unless more can come.
func (s *Shared) Close() {
	if s.state != Closed {
		s.Stop(errQueueClosed)
		s.Rx.fail(errQueueClosed, (*xfer.Pending).Oldest)
		s.close(errQueueClosed)
	}
}
