package cm

import (
	"errors"
	"fmt"

	"github.com/ringfab/ringfab/internal/life"
	"github.com/ringfab/ringfab/internal/wire"
	"github.com/ringfab/ringfab/op"
)

// This file binds entries to certificates. An ID and a port are only claims, which anybody who
// gets through TLS can make. So an entry keeps the first identity that it meets until it is removed.

var (
	errImpostor    = fmt.Errorf("%w: the peer has another identity than before; to accept that, remove it and insert it again", op.ErrTLS)
	errOneIdentity = errors.New("an RDM must show a certificate, of one identity as a client and as a server")
	errNoCard      = fmt.Errorf("%w: under TLS, an RDM's peer must say who it is", op.ErrNotOffered)
)

func (p *peer) Credential() *life.Credential { return p.head().credential }

// admits reports whether whoever has shown a credential may be p.
func (p *peer) admits(shown *life.Credential) bool {
	return p.credential == nil || p.credential.Same(shown)
}

// trust takes the credential of whoever is p from now on.
func (p *peer) trust(shown *life.Credential) {
	if !p.admits(shown) {
		panic("cm: an entry would change its identity")
	}
	p.credential = shown
}

// identify returns who it is that claims an ID.
func (r *roster) identify(id wire.ID, shown *life.Credential) identity {
	who := identity{id: id}
	if first := r.byIdentity[who]; first != nil && !first.admits(shown) {
		who.key = shown.Key
	}
	return who
}

func (c *client) mistrust() {
	c.Refuse(wire.Mistrusted, nil, fmt.Errorf("%w: %w", op.ErrTLS, errOneIdentity))
}

// ruleOnClaim is for an unknown endpoint under TLS. An address belongs to whoever answers a dial to
// it. The entry with the address that the client claims may be nil.
func (r *roster) ruleOnClaim(c *client, p *peer) {
	switch {
	case p == nil && (!c.Vouched || c.translated || c.greeting.Undialable):
		r.admitApart(c)
	case p == nil:
		if p = r.addFor(c, c.addr); p != nil {
			p.undialable = false
			r.ruleOnUnmet(c, p)
		}
	case p.credential == nil:
		r.ruleOnUnmet(c, p)
	case p.admits(c.Credential):
		r.ruleOnNewcomer(c, p)
	case p.head().who.id == c.who.id: // apart, its messages would never meet the receives for p
		c.mistrust()
	default:
		r.admitApart(c)
	}
}

// ruleOnUnmet dials the address. If nobody is there, the client could as well have been, given the right name.
func (r *roster) ruleOnUnmet(c *client, p *peer) {
	if !r.dialedBack(c, p) {
		return
	}
	switch {
	case p.state == life.Dialing && p.conn.Source().IsValid(): // somebody is there, and is slow to say who
		c.turnDown(wire.Crossed)
	case c.Vouched:
		r.ruleOnNewcomer(c, p)
	default:
		r.admitApart(c)
	}
}

// admitApart gives the client a new entry, which no address leads to.
func (r *roster) admitApart(c *client) {
	if p := r.addFor(c, c.source()); p != nil {
		if r.byAddr[p.addr] == p {
			delete(r.byAddr, p.addr)
		}
		r.admit(c, p)
	}
}
