package cm

import (
	"slices"

	"github.com/ringfab/ringfab/internal/life"
	"github.com/ringfab/ringfab/internal/wire"
	"github.com/ringfab/ringfab/op"
)

// kinship is which endpoint an entry stands for. It outlasts connections, so that all of
// that endpoint's messages bear one name, and ends only when the address leads elsewhere.
type kinship struct {
	who     identity // zero for an alias
	primary *peer    // nil unless it is an alias
	aliases []*peer
}

// head returns its primary, or p itself.
func (p *peer) head() *peer {
	if p.primary != nil {
		return p.primary
	}
	return p
}

func (p *peer) Primary() op.Peer { return p.head().name }

// kin yields a primary, and then its aliases.
func (p *peer) kin(yield func(*peer) bool) {
	if yield(p) {
		slices.Values(p.aliases)(yield)
	}
}

func (p *peer) anyOfKin(is func(*peer) bool) bool { return is(p) || slices.ContainsFunc(p.aliases, is) }

// recognise notes who has answered at p's address.
func (p *peer) recognise(id wire.ID, shown *life.Credential) error {
	who := p.roster.identify(id, shown)
	switch known := p.roster.byIdentity[who]; {
	case !p.admits(shown):
		return errImpostor
	case known == p.head():
	case p.translated && !p.inserted:
		return errStranger
	case known == nil:
		p.bind(who)
	default:
		p.unbind()
		p.met, p.primary, known.aliases = true, known, append(known.aliases, p)
		p.roster.Host.Renamed(p)
	}
	p.trust(shown)
	p.head().trust(shown)
	return nil
}

// bind makes p the primary for an endpoint.
func (p *peer) bind(who identity) {
	if p.who != who {
		p.unbind()
	}
	p.met, p.who, p.roster.byIdentity[who] = true, who, p
}

// unbind leaves p standing for nobody, and its aliases likewise.
func (p *peer) unbind() {
	r := p.roster
	if r.byIdentity[p.who] == p {
		delete(r.byIdentity, p.who)
	}
	orphans := p.aliases
	if primary := p.primary; primary != nil {
		primary.aliases = slices.DeleteFunc(primary.aliases, func(alias *peer) bool { return alias == p })
		p.primary = nil
		r.Host.Renamed(p)
	}
	p.kinship = kinship{}
	for _, alias := range orphans {
		alias.primary = nil
		if r.Host.Renamed(alias); isRequesting(alias) { // its connection would be nobody's
			alias.conn.Abort(errSuperseded)
		}
	}
}
