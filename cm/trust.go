package cm

import (
	"fmt"

	"github.com/ringfab/ringfab/internal/life"
	"github.com/ringfab/ringfab/internal/wire"
	"github.com/ringfab/ringfab/op"
)

// This file binds entries to certificates. An ID and a port are only claims, which anybody who
// gets through TLS can make. So an entry keeps the first identity that it meets until it is removed.

var (
	errImpostor  = fmt.Errorf("%w: the peer has another identity than before; to accept that, remove it and insert it again", op.ErrTLS)
	errAnonymous = fmt.Errorf("%w: the client has no certificate, by which an RDM knows its peers", op.ErrTLS)
	errNoCard    = fmt.Errorf("%w: under TLS, an RDM's peer must say who it is", op.ErrNotOffered)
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

// checkCredential returns why a client can be no entry at all.
func (c *client) checkCredential() error {
	switch {
	case c.Credential == nil:
	case c.Credential.Anonymous():
		return errAnonymous
	case !c.AsksWho && !c.Introduced:
		return errNoCard
	}
	return nil
}

// ruleOnClaim is for an unknown endpoint under TLS. It gets the address that it claims only if a dial
// would have taken it for the one that listens there. The entry with that address may be nil.
func (r *roster) ruleOnClaim(c *client, p *peer) {
	unmet := p != nil && p.credential == nil
	switch {
	case unmet && !r.dialedBack(c, p):
	case unmet && p.state == life.Dialing && p.conn.Source().IsValid(): // somebody is there, and is slow to say who
		c.turnDown(wire.Crossed)
	case p == nil && c.Vouched:
		r.admitAs(c, c.addr)
	case p != nil && p.admits(c.Credential) && (c.Vouched || !unmet):
		r.ruleOnNewcomer(c, p)
	default:
		r.admitApart(c)
	}
}

// admitApart gives the client a new entry, which no address leads to.
func (r *roster) admitApart(c *client) {
	if p := r.addFor(c, c.From); p != nil {
		if r.byAddr[p.addr] == p {
			delete(r.byAddr, p.addr)
		}
		r.admit(c, p)
	}
}
