package fabric

import (
	"cmp"

	"github.com/ringfab/ringfab/internal/cq"
)

// SendQueueConfig configures a [SendQueue]. The zero value works.
type SendQueueConfig struct {
	_ [0]func()

	// Depth is how many outgoing posts may be pending, to all peers together: 4,096 by default.
	// [Queues.SendDepth] still bounds each peer's part, so keep that lower: then a peer
	// that has stopped reading cannot take it all.
	Depth int
}

// SendQueue is a send depth that endpoints share, so that the memory for their outgoing
// operations does not grow with the number of their peers. Each still completes on its
// endpoint's CQ. For the bound to hold, a Local send or write keeps its place until the
// kernel has its bytes. A blocking call waits as long, but takes no place. A SendQueue needs no Close.
type SendQueue struct {
	domain *Domain
	depth  cq.SharedDepth
}

// NewSendQueue returns a queue for [Queues.SendQueue].
func (d *Domain) NewSendQueue(config SendQueueConfig) (*SendQueue, error) {
	if config.Depth < 0 {
		return nil, invalid("a Depth of %d", config.Depth)
	}
	return &SendQueue{domain: d, depth: cq.SharedDepth{Depth: cmp.Or(config.Depth, defaultSharedDepth)}}, nil
}

func (q *SendQueue) foreignTo(d *Domain) bool { return q != nil && q.domain != d }

// inner returns nil for a nil queue.
func (q *SendQueue) inner() *cq.SharedDepth {
	if q == nil {
		return nil
	}
	return &q.depth
}
