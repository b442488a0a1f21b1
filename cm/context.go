package cm

import (
	"errors"
	"fmt"

	"github.com/ringfab/ringfab/internal/life"
	"github.com/ringfab/ringfab/op"
)

// This file has how the contexts of scalable endpoints meet libfabric and release 9e01acb, which know of none.

var errNoContexts = fmt.Errorf("%w: the server is libfabric or release 9e01acb, and has no contexts", op.ErrNotOffered)

// Greeting is all that those hear. They would take our contexts for one endpoint, and have their connections
// replace each other. So each but the first has its source port for a name, as if behind a NAT.
func (p *peer) Greeting(sourcePort uint16) []byte {
	g := p.roster.greeting()
	if p.roster.Addr.Context != 0 {
		g.Undialable, g.Port = true, sourcePort
	}
	return g.Encode()
}

// lacksContexts follows a failed attempt. Those hang up on a request for a context, but so does a
// proxy whose server is restarting. A plain dial to the address shows which it is, in time for a later attempt.
func (p *peer) lacksContexts(cause error) bool {
	if p.addr.Context == 0 || !errors.Is(cause, op.ErrReset) {
		return false
	}
	r, plain := p.roster, life.Address{AddrPort: p.addr.AddrPort}
	first := r.byAddr[plain]
	if first == nil {
		if first, _ = r.add(plain); first == nil { // the table is full, so the attempts must time out
			return false
		}
	}
	if first.state == life.Idle {
		_ = first.Connect() // nothing waits for it
	}
	return first.state == life.Connected && !first.who.hasID()
}
