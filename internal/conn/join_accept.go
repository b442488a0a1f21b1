package conn

import (
	"crypto/rand"
	"encoding/binary"
	"fmt"
	"sync"

	"github.com/ringfab/ringfab/internal/wire"
	"github.com/ringfab/ringfab/op"
)

var (
	errUninvited = fmt.Errorf("%w: a lane or a rail of a connection that this process does not have", op.ErrUnknownPeer)
	errIntruder  = fmt.Errorf("%w: a lane or a rail of a connection that has another identity", op.ErrTLS)
)

// invitations are the whole process's, since a listener need not share a domain with the
// endpoints that it has accepted, and a rail may reach another listener.
var invitations = invitationTable{conns: map[wire.Token]*Conn{}}

type invitationTable struct {
	mu    sync.Mutex
	conns map[wire.Token]*Conn
}

// add returns a token that nobody can guess.
func (t *invitationTable) add(c *Conn) (token wire.Token) {
	_ = binary.Read(rand.Reader, binary.NativeEndian, &token) // it never fails
	t.mu.Lock()
	defer t.mu.Unlock()
	t.conns[token] = c
	return token
}

func (t *invitationTable) remove(token wire.Token) {
	t.mu.Lock()
	defer t.mu.Unlock()
	delete(t.conns, token)
}

func (t *invitationTable) find(token wire.Token) *Conn {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.conns[token]
}

// join hands the connection of a Join to the one that has invited it.
func (r *Request) join(request *wire.Control) {
	ticket, err := wire.DecodeTicket(request.Data)
	if err != nil {
		r.stream.Abort(err)
		return
	}
	c := invitations.find(ticket.Token)
	if c == nil {
		r.refuseJoin(errUninvited)
		return
	}
	if !c.credential.Same(r.Credential) { // which was set before the token was made
		r.refuseJoin(errIntruder)
		return
	}
	taken, env := r.Take(), c.setup.Env
	if env == r.acceptor.env {
		c.joins.adopt(ticket.Slot, taken)
		return
	}
	env.Visit(func() { c.joins.adopt(ticket.Slot, taken) })
}

func (r *Request) refuseJoin(cause error) {
	r.Reject(&wire.Control{Type: wire.Nack, Features: wire.FeatureExtended, Reason: wire.Uninvited})
	r.acceptor.env.Log.Refused(r.Remote, cause)
}
