package cm

import (
	"bytes"
	"cmp"
	"fmt"
	"net/netip"
	"time"

	"github.com/ringfab/ringfab/internal/life"
	"github.com/ringfab/ringfab/internal/wire"
	"github.com/ringfab/ringfab/op"
)

// This file decides which entry a client is, and whether its connection is wanted.

const (
	// maxRealPID is above Linux's process ids, which libfabric sends and containers share.
	maxRealPID = 1 << 22
	// crossingTime is how late the request that has lost a crossed dial is expected.
	crossingTime = time.Second
)

var errRedialed = fmt.Errorf("%w: the peer has connected anew", op.ErrReset)

// client is a request that has said who it is.
type client struct {
	life.Request
	life.Hello
	greeting   wire.Greeting
	who        identity
	addr       life.Address // where it seems to listen
	translated bool         // it has dialled from another address than we see
	serial     uint64       // ours, when we introduced ourselves
	contest
}

func (r *roster) Requested(request life.Request, hello life.Hello) {
	c := &client{Request: request, Hello: hello}
	switch err := c.parse(); {
	case err != nil:
		c.Refuse(wire.Rejected, nil, err)
	case c.Credential != nil && c.Credential.Anonymous():
		c.mistrust()
	case c.Credential != nil && !c.AsksWho && !c.Introduced:
		c.Refuse(wire.NotOffered, nil, errNoCard)
	case c.AsksWho && !c.Introduced:
		c.Introduce(wire.Card{ID: r.id, Serial: r.serial}.Encode())
	default:
		r.rule(c)
	}
}

func (c *client) parse() (err error) {
	var claim wire.Claim
	if c.Introduced {
		claim, err = wire.DecodeClaim(c.Data)
	} else {
		claim.Greeting, err = wire.DecodeGreeting(c.Data)
	}
	c.greeting, c.addr = claim.Greeting, life.Address{AddrPort: netip.AddrPortFrom(c.From.Addr(), claim.Port), Context: claim.Context}
	if claim.Undialable && claim.Port == 0 {
		c.addr = c.source()
	}
	switch {
	case c.Introduced:
		c.who, c.serial, c.translated = identity{id: claim.ID}, claim.Serial, claim.Source != c.From.Addr().WithZone("")
	case claim.Undialable && claim.PID < maxRealPID: // only its source port tells it from its neighbours
		c.who = identity{addr: c.From, pid: claim.PID}
	default:
		c.who = identity{addr: c.addr.AddrPort, pid: claim.PID}
	}
	return err
}

// source names a client by where it has dialled from.
func (c *client) source() life.Address {
	return life.Address{AddrPort: c.From, Context: c.addr.Context}
}

// turnDown refuses a client that is right to try again.
func (c *client) turnDown(reason wire.Reason) { c.Refuse(reason, c.greeting.Encode(), nil) }

func (r *roster) rule(c *client) {
	if c.Credential != nil {
		c.who = r.identify(c.who.id, c.Credential)
	}
	known, listed := r.byIdentity[c.who], r.byAddr[c.addr]
	p := cmp.Or(known, listed)
	switch {
	case (r.draining || r.shuttingDown) && (p == nil || !p.head().anyOfKin((*peer).isDialing)):
		c.turnDown(wire.Closing)
	case c.Credential != nil && known == nil:
		r.ruleOnClaim(c, listed)
	case p == nil:
		r.admitAs(c, c.addr)
	case c.who.id == r.id || (c.who.pid == r.pid && c.addr.AddrPort == r.ownAddr(c)):
		r.Host.AcceptLoopback(p, c.Request, r.answer(c).Encode())
	case known == nil:
		r.ruleOnNewcomer(c, listed)
	case c.who.hasID():
		r.ruleByID(c, known)
	default:
		r.ruleByPID(c, known)
	}
}

// ownAddr returns ours as the client sees it.
func (r *roster) ownAddr(c *client) netip.AddrPort {
	return netip.AddrPortFrom(c.To.Addr(), r.Addr.Port())
}

// ruleByID is for an endpoint that we know. It goes on from our Introduction only while it has
// no connection to us, so one that we had made by then is dead.
func (r *roster) ruleByID(c *client, p *peer) {
	switch {
	case p.state == life.Connected && p.serial > c.serial:
		c.turnDown(wire.Crossed)
	case p.anyOfKin(isRequesting) && bytes.Compare(r.id[:], c.who.id[:]) > 0:
		c.turnDown(wire.Crossed)
	default:
		r.admit(c, p)
	}
}

// ruleByPID is for a client that may be an endpoint that we know, or its twin behind a NAT.
func (r *roster) ruleByPID(c *client, p *peer) {
	switch {
	case p.state != life.Connected:
		r.admit(c, p)
	case p.dialed && r.Clock.Now().Sub(p.since) < crossingTime:
		c.turnDown(wire.Crossed)
	case !r.probed(c, p):
	case !c.alive:
		r.admit(c, p)
	case p.dialed:
		c.turnDown(wire.Crossed)
	default:
		c.who.addr = c.From
		r.admitAs(c, c.source())
	}
}

// ruleOnNewcomer is for an unknown endpoint at the address of an entry.
func (r *roster) ruleOnNewcomer(c *client, p *peer) {
	switch primary := p.head(); {
	case !p.inserted && (c.translated || c.greeting.Undialable): // many may be behind one address
		r.admitAs(c, c.source())
	case !p.inserted && (p.translated || p.undialable): // the address was never p's own
		r.admitAs(c, c.addr)
	case p.met && c.greeting.Undialable:
		r.admitAs(c, c.source())
	case primary.state == life.Connected:
		r.ruleOnRival(c, primary)
	case c.translated && !r.dialedBack(c, p):
	case c.translated && p.met: // or we would know it by now
		r.admitAs(c, c.source())
	case primary.anyOfKin(isRequesting):
		c.turnDown(wire.Crossed)
	default:
		r.admit(c, p)
	}
}

// ruleOnRival is for a newcomer that would succeed p, if that has gone.
func (r *roster) ruleOnRival(c *client, p *peer) {
	switch {
	case !r.probed(c, p):
	case c.alive:
		r.admitAs(c, c.source())
	default: // it tries again, until the old connection has answered or ended
		c.turnDown(wire.Crossed)
	}
}

// admitAs gives the client a new entry. One that is named by its source port cannot be dialled.
func (r *roster) admitAs(c *client, addr life.Address) {
	if p := r.addFor(c, addr); p != nil {
		if addr == c.addr {
			r.byAddr[addr] = p
		}
		r.admit(c, p)
	}
}

// addFor returns nil if it has refused the client instead.
func (r *roster) addFor(c *client, addr life.Address) *peer {
	p, err := r.add(addr)
	if err != nil {
		c.Refuse(wire.Rejected, c.greeting.Encode(), err)
		return nil
	}
	p.undialable = true
	return p
}

// admit accepts the client, in place of any connection or attempt that p has.
func (r *roster) admit(c *client, p *peer) {
	if !c.who.hasID() && p.state == life.Dialing && !c.greeting.Undialable && c.addr.Compare(r.ownAddr(c)) < 0 {
		c.turnDown(wire.Crossed) // by libfabric's rule, the higher address's dial survives
		return
	}
	switch {
	case p.state != life.Connected:
	case p.conn.Parted():
		p.disconnect(op.ErrShutdown)
	default:
		p.disconnect(errRedialed)
	}
	p.trust(c.Credential)
	if p.bind(c.who); p.addr == c.addr {
		p.undialable, p.translated = c.greeting.Undialable, c.translated
	}
	answer := r.answer(c)
	p.rendezvous, p.dialed = answer.Version == wire.RDMAgreed, false
	if r.Host.Accept(p, c.Request, answer.Encode()) != nil {
		for kin := range p.kin {
			kin.resume()
		}
	}
}

func (r *roster) answer(c *client) wire.Greeting {
	g := c.greeting
	if g.PID = r.pid; g.Version == wire.RDMPlain {
		return g
	}
	if g.Version = wire.RDMAgreed; c.Swap || wire.BigEndianHost() {
		g.Version = wire.RDMRendezvous
	}
	return g
}
