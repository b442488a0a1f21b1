package fabric

import (
	"cmp"

	"github.com/ringfab/ringfab/internal/conn"
	"github.com/ringfab/ringfab/internal/cq"
	"github.com/ringfab/ringfab/internal/endpoint"
	"github.com/ringfab/ringfab/internal/life"
	"github.com/ringfab/ringfab/internal/xfer"
)

// RecvQueueConfig configures a [RecvQueue]. The zero value serves blocking calls.
type RecvQueueConfig struct {
	_ [0]func()

	// CQ takes the completions of its receives.
	CQ *CQ
	// Depth is how many receives may be posted: 16,384 by default.
	Depth int
	// MaxHeld bounds the unmatched messages of all peers together: 256 MiB by
	// default, at least 64 KiB. No peer gets more than a quarter of it. Those that
	// cancelled receives leave behind come on top.
	MaxHeld int
}

// RecvQueue is a receive queue that endpoints share. A receive posted here takes
// a message from any of them, and its completion's Peer says which. A receive
// posted on an [Endpoint] that shares it takes only that endpoint's messages.
type RecvQueue struct {
	receiver
	core    endpoint.Shared
	maxHeld int
}

// NewRecvQueue returns a queue for [Queues.RecvQueue].
func (d *Domain) NewRecvQueue(config RecvQueueConfig) (*RecvQueue, error) {
	const least = xfer.PeersToFill * life.MinWindow
	q := &RecvQueue{maxHeld: cmp.Or(config.MaxHeld, defaultMaxHeld)}
	switch {
	case config.CQ.foreignTo(d):
		return nil, invalid("a CQ of another domain")
	case config.Depth < 0:
		return nil, invalid("a Depth of %d", config.Depth)
	case q.maxHeld < least:
		return nil, invalid("a MaxHeld of %d bytes, want at least %d", config.MaxHeld, least)
	}
	limits := xfer.RecvLimits{MaxHeld: q.maxHeld, MaxStock: q.maxHeld / xfer.PeersToFill}
	q.core.Init(endpoint.Config{Setup: conn.Setup{Env: &d.env}, Rx: d.newRxQueue(config.CQ.inner(), config.Depth, limits), Stats: cq.NewStats(&d.totals)})
	q.receiver = receiver{d, &q.core.Base}
	return join(d, q)
}

// Cancel takes back the oldest receive with id that was posted here, and reports
// whether there was one. It completes with [op.ErrCanceled].
func (q *RecvQueue) Cancel(id uint64) bool {
	q.domain.driver.Lock()
	defer q.domain.driver.Unlock()
	return q.core.CancelRecv(id)
}

// Close cancels the queue's receives and drops its unmatched messages. It fails
// while an endpoint that shares the queue is open and has not ended.
func (q *RecvQueue) Close() error {
	q.domain.driver.Lock()
	defer q.domain.driver.Unlock()
	if feeders := q.core.Rx.Feeders; feeders > 0 {
		return invalid("%d endpoints still use the receive queue", feeders)
	}
	q.close()
	return nil
}

func (q *RecvQueue) close() {
	delete(q.domain.members, q)
	q.core.Close()
}

func (q *RecvQueue) fail(cause error) { q.core.Stop(cause) }
