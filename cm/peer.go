package cm

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"github.com/ringfab/ringfab/internal/life"
	"github.com/ringfab/ringfab/internal/list"
	"github.com/ringfab/ringfab/internal/progress"
	"github.com/ringfab/ringfab/internal/wire"
	"github.com/ringfab/ringfab/op"
)

const (
	firstPause   = time.Millisecond
	longestPause = 250 * time.Millisecond
)

var (
	errUndialable = fmt.Errorf("%w: it cannot be dialled, and has no connection to us", op.ErrUnreachable)
	errStranger   = fmt.Errorf("%w: it came through a NAT, and another endpoint answers at that address", op.ErrUnreachable)
	errDraining   = fmt.Errorf("%w: this endpoint makes no new connections", op.ErrDraining)
	errSuperseded = fmt.Errorf("attempt %w: another to the same peer came first", op.ErrClosed)
)

// peerTransitions lists the states that can follow each state of an entry.
var peerTransitions = [life.States][]life.State{
	life.Idle:       {life.Dialing, life.Connected, life.Sharing},
	life.Dialing:    {life.Requesting, life.Pausing, life.Connected, life.Sharing, life.Idle},
	life.Requesting: {life.Pausing, life.Connected, life.Sharing, life.Idle},
	life.Pausing:    {life.Dialing, life.Connected, life.Sharing, life.Idle},
	life.Connected:  {life.Idle},
	life.Sharing:    {life.Idle},
}

// peer is the state machine of one entry of a roster.
type peer struct {
	roster *roster
	name   op.Peer
	addr   life.Address
	state  life.State
	conn   life.Connection // its attempt while Dialing or Requesting, and its connection while Connected

	inserted   bool // by the program, not just met
	met        bool // some endpoint has been this peer
	undialable bool
	translated bool             // a NAT has given it its address
	credential *life.Credential // nil until it is met under TLS

	// These are about its connection, or its last.
	rendezvous, dialed bool
	serial             uint64
	since              time.Time

	attempts
	kinship
	evictable list.Node[peer]
}

// attempts is one run of them.
type attempts struct {
	deadline    time.Time // zero for none
	pause       time.Duration
	timer       progress.Timer
	failure     error     // of the last
	wantedUntil time.Time // by a contest, even if no operation waits
}

func (p *peer) Peer() op.Peer      { return p.name }
func (p *peer) Addr() life.Address { return p.addr }
func (p *peer) State() life.State  { return p.state }
func (p *peer) Rendezvous() bool   { return p.rendezvous }

func (p *peer) become(to life.State) {
	if !slices.Contains(peerTransitions[p.state], to) {
		panic(fmt.Sprintf("cm: peer state %d cannot become %d", p.state, to))
	}
	if p.state == life.Idle {
		p.roster.busy++
	} else if to == life.Idle {
		p.roster.busy--
	}
	p.state = to
	p.roster.review(p)
}

func (p *peer) isDialing() bool {
	return p.state == life.Dialing || p.state == life.Requesting || p.state == life.Pausing
}

func (p *peer) Connect() error {
	r := p.roster
	if p.undialable {
		return errUndialable
	}
	if r.draining {
		return errDraining
	}
	if own := r.Addr.Addr(); !own.IsUnspecified() && own.Is4() != p.addr.Addr().Is4() {
		return fmt.Errorf("%w: %v is of another IP version than %v", op.ErrUnreachable, p.addr, own)
	}
	if p.attempts = (attempts{pause: firstPause}); r.ConnectTimeout > 0 {
		p.deadline = r.Clock.Now().Add(r.ConnectTimeout)
	}
	return p.dial()
}

// dial makes an attempt. An error is final.
func (p *peer) dial() (err error) {
	r := p.roster
	var source netip.AddrPort
	if own := r.Addr.Addr(); !own.IsUnspecified() { // the peer knows us by the address that we dial from
		source = netip.AddrPortFrom(own, 0)
	}
	p.become(life.Dialing)
	if p.conn, err = r.Host.Dial(p, source, p.deadline); err != nil {
		return p.retry(err)
	}
	return nil
}

// retry follows a failed attempt. An error is final.
func (p *peer) retry(cause error) error {
	r, pause := p.roster, p.pause
	if p.conn = nil; !p.deadline.IsZero() {
		pause = min(pause, p.deadline.Sub(r.Clock.Now()))
	}
	if nack, is := errors.AsType[*RejectedError](cause); is {
		cause = cmp.Or(wire.CheckNack(nack.Data), cause)
	}
	if p.lacksContexts(cause) {
		cause = errNoContexts
	}
	if p.failure == nil || !errors.Is(cause, op.ErrTimedOut) { // the deadline may leave the last attempt no time
		p.failure = cause
	}
	switch {
	case isHopeless(cause):
	case pause > 0:
		p.become(life.Pausing)
		p.pause = min(2*p.pause, longestPause)
		p.timer.Set(r.Clock, pause, p.redial)
		return nil
	default:
		cause = fmt.Errorf("%w: no connection within %v: %w", op.ErrTimedOut, r.ConnectTimeout, p.failure)
	}
	p.become(life.Idle)
	return fmt.Errorf("connect to %v: %w", p.addr, cause)
}

func isHopeless(cause error) bool {
	hopeless := []error{op.ErrInvalid, op.ErrProtocol, op.ErrNotOffered, op.ErrTLS, errStranger}
	return slices.ContainsFunc(hopeless, func(err error) bool { return errors.Is(cause, err) })
}

// isWanted reports whether anything waits for a connection. A shutdown waits only for sends.
func (p *peer) isWanted() bool {
	sends, recvs := p.roster.Host.Waiting(p)
	return sends || (!p.roster.shuttingDown && (recvs || p.roster.Clock.Now().Before(p.wantedUntil)))
}

func (p *peer) redial() {
	if !p.isWanted() { // all that waited has been cancelled
		p.abandon(op.ErrShutdown)
	} else if err := p.dial(); err != nil {
		p.roster.Host.Failed(p, err)
	}
}

// resume connects anew for what was posted while the last connection shut down.
func (p *peer) resume() {
	if p.state != life.Idle || !p.isWanted() {
		return
	}
	if err := p.Connect(); err != nil {
		p.roster.Host.Failed(p, err)
	}
}

// stopDialing gives up an attempt, or the pause before one. A change of state must follow.
func (p *peer) stopDialing(cause error) {
	p.timer.Stop()
	p.attempts = attempts{}
	if attempt := p.conn; attempt != nil {
		p.conn = nil
		attempt.Abort(cause)
	}
}

func (p *peer) Introduced(data []byte) []byte {
	r := p.roster
	card, err := wire.DecodeCard(data)
	if err == nil {
		err = p.recognise(card.ID, p.conn.Credential())
	}
	switch primary := p.head(); {
	case err != nil:
		p.conn.Abort(err)
	case primary.state == life.Connected:
		p.stopDialing(errSuperseded)
		p.become(life.Sharing)
		r.Host.Connected(p, primary.conn)
	case primary.anyOfKin(isRequesting):
		p.conn.Abort(errSuperseded)
	default:
		p.become(life.Requesting)
		card.ID = r.id
		return wire.Claim{Greeting: r.greeting(), Card: card, Source: p.conn.Source(), Context: r.Addr.Context}.Encode()
	}
	return nil
}

func isRequesting(p *peer) bool { return p.state == life.Requesting }

func (p *peer) Answered(data []byte) (life.Entry, error) {
	greeting, err := wire.DecodeGreeting(data)
	if err != nil {
		return nil, err
	}
	if p.state == life.Dialing { // it has given no Introduction
		if p.conn.Credential() != nil {
			return nil, errNoCard
		}
		p.bind(identity{addr: p.addr.AddrPort, pid: greeting.PID})
	}
	primary := p.head()
	p.conn, primary.rendezvous, primary.dialed = nil, greeting.Version == wire.RDMAgreed, true
	return primary, nil
}

func (p *peer) Established(c life.Connection) {
	r := p.roster
	for kin := range p.kin {
		kin.stopDialing(errSuperseded)
	}
	r.serial++
	p.conn, p.serial, p.since = c, r.serial, r.Clock.Now()
	p.become(life.Connected)
	r.Host.Connected(p, c)
	for _, alias := range p.aliases {
		alias.become(life.Sharing)
		r.Host.Connected(alias, c)
	}
	if r.shuttingDown {
		c.Shutdown()
	}
}

func (p *peer) Ended(c life.Connection, cause error) {
	switch {
	case c != p.conn: // we have let go of it
	case p.state == life.Connected:
		p.disconnect(cause)
		for kin := range p.kin {
			kin.resume()
		}
	case p.roster.shuttingDown && !p.isWanted():
		p.abandon(op.ErrShutdown)
	default:
		if err := p.retry(cause); err != nil {
			p.roster.Host.Failed(p, err)
		}
	}
}

func (p *peer) disconnect(cause error) {
	c := p.conn
	p.conn = nil
	c.Abort(cause)
	for kin := range p.kin {
		kin.become(life.Idle)
		p.roster.Host.Lost(kin, c, cause)
	}
}

// shutdown lets a Requesting attempt go on: the peer may count it as a connection already.
func (p *peer) shutdown() {
	if p.state == life.Connected {
		p.conn.Shutdown()
	} else if p.isDialing() && p.state != life.Requesting && !p.isWanted() {
		p.abandon(op.ErrShutdown)
	}
}

// abandon ends its connection or its attempts. One that is Sharing has neither.
func (p *peer) abandon(cause error) {
	if p.state == life.Connected {
		p.disconnect(cause)
	} else if p.isDialing() {
		p.stopDialing(cause)
		p.become(life.Idle)
		p.roster.Host.Failed(p, cause)
	}
}

func (p *peer) Remove(cause error) {
	if p.abandon(cause); p.state == life.Sharing {
		p.become(life.Idle)
	}
	aliases := p.aliases
	p.unbind()
	p.roster.drop(p)
	p.roster.Host.Removed(p, cause)
	for _, alias := range aliases {
		alias.resume()
	}
}
