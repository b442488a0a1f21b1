package fabric_test

import (
	"net/netip"
	"sync"
	"time"

	"github.com/ringfab/ringfab/internal/engine"
)

// simSharedEngine is a simEngine for domains that run at the same time, in a bubble of package synctest.
// One lock guards their network.
type simSharedEngine struct {
	*simEngine
	mu    *sync.Mutex
	woken chan struct{}
	nap   time.Duration
	moves int // of the network, at the last Sleep
}

func (e *simSharedEngine) lock() (unlock func()) {
	e.mu.Lock()
	return e.mu.Unlock
}

// Sleep looks at the network less often, the longer that has been quiet.
func (e *simSharedEngine) Sleep() {
	e.mu.Lock()
	if e.nap = min(2*e.nap, 20*time.Millisecond); e.moves != e.network.moves || e.nap == 0 {
		e.nap, e.moves = 10*time.Microsecond, e.network.moves
	}
	e.mu.Unlock()
	select {
	case <-e.woken:
	case <-time.After(e.nap):
	}
}

func (e *simSharedEngine) Wake() {
	select {
	case e.woken <- struct{}{}:
	default:
	}
}

func (e *simSharedEngine) Dial(peer, source netip.AddrPort, t engine.Tuning) (*engine.Socket, error) {
	defer e.lock()()
	return e.simEngine.Dial(peer, source, t)
}

func (e *simSharedEngine) Listen(addr netip.AddrPort, t engine.Tuning) (*engine.Socket, error) {
	defer e.lock()()
	return e.simEngine.Listen(addr, t)
}

func (e *simSharedEngine) Run(transfers []engine.Transfer) []engine.Event {
	defer e.lock()()
	return e.simEngine.Run(transfers)
}

func (e *simSharedEngine) Poll(idle bool) []engine.Event {
	defer e.lock()()
	return e.simEngine.Poll(idle)
}

func (e *simSharedEngine) Adopt(fd int) *engine.Socket {
	defer e.lock()()
	return e.simEngine.Adopt(fd)
}

func (e *simSharedEngine) Health(s *engine.Socket) engine.Health {
	defer e.lock()()
	return e.simEngine.Health(s)
}

func (e *simSharedEngine) Unacked(s *engine.Socket) int {
	defer e.lock()()
	return e.simEngine.Unacked(s)
}

func (e *simSharedEngine) CloseSocket(s *engine.Socket) {
	defer e.lock()()
	e.simEngine.CloseSocket(s)
}

func (e *simSharedEngine) CloseWrite(s *engine.Socket) {
	defer e.lock()()
	e.simEngine.CloseWrite(s)
}

func (e *simSharedEngine) Discard(fd int) {
	defer e.lock()()
	e.simEngine.Discard(fd)
}
