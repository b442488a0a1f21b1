package stream

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"github.com/ringfab/ringfab/internal/engine"
	"github.com/ringfab/ringfab/internal/progress"
	"github.com/ringfab/ringfab/op"
)

// headStart is how long an attempt has before the next begins beside it, as in package net.
const headStart = 300 * time.Millisecond

// Race connects to whichever of a server's addresses answers first (RFC 8305). It
// sends nothing, so the server sees at most one request.
type Race struct {
	// Once it is Over there is an Err, or else a Conn for DialOver or Discard.
	Winner netip.AddrPort
	Conn   Detached
	Err    error

	Won  func()          // if set, is called in the pass that finds the winner
	Done progress.Signal // is raised at any end

	mux       *Mux
	source    netip.AddrPort
	tuning    engine.Tuning
	headStart time.Duration

	untried        []netip.AddrPort
	running        []*entrant
	next, deadline progress.Timer
	over           bool
}

// entrant is one attempt of a Race.
type entrant struct {
	race   *Race
	peer   netip.AddrPort
	socket *engine.Socket
}

// Race tries peers in order, for at most timeout if that is positive.
func (m *Mux) Race(peers []netip.AddrPort, source netip.AddrPort, t engine.Tuning, timeout time.Duration) *Race {
	r := &Race{mux: m, source: source, tuning: t, headStart: headStart, untried: peers}
	if timeout > 0 {
		r.headStart = min(headStart, timeout/time.Duration(len(peers))) // each gets its turn
		r.deadline.Set(m.options.Clock, timeout, func() {
			r.note(fmt.Errorf("%w: no connection within %v", op.ErrTimedOut, timeout))
			r.finish()
		})
	}
	r.advance()
	return r
}

// Over reports whether the race has ended.
func (r *Race) Over() bool { return r.over }

// Abort ends the race, unless it is over.
func (r *Race) Abort(cause error) {
	if !r.over {
		r.Err = cause
		r.finish()
	}
}

// advance starts the next attempt that can be made.
func (r *Race) advance() {
	for len(r.untried) > 0 {
		peer := r.untried[0]
		r.untried = r.untried[1:]
		socket, err := r.mux.engine.Dial(peer, r.source, r.tuning)
		if err != nil {
			r.note(err)
			continue
		}
		e := &entrant{r, peer, socket}
		socket.Owner, r.running = e, append(r.running, e)
		r.next.Set(r.mux.options.Clock, r.headStart, r.advance)
		return
	}
	if len(r.running) == 0 {
		r.finish()
	}
}

// Handle takes the Connected event.
func (e *entrant) Handle(event engine.Event) {
	r := e.race
	r.running = slices.DeleteFunc(r.running, func(other *entrant) bool { return other == e })
	if event.Err != nil {
		r.mux.engine.CloseSocket(e.socket)
		r.note(event.Err)
		r.advance()
		return
	}
	r.Winner, r.Conn, r.Err = e.peer, Detached{fd: r.mux.engine.Detach(e.socket), custom: e.socket.Custom}, nil
	if r.finish(); r.Won != nil {
		r.Won()
	}
}

// note keeps the error that says most about the server, and of equals the first.
func (r *Race) note(err error) {
	if r.Err == nil || weight(err) > weight(r.Err) {
		r.Err = err
	}
}

func weight(err error) int {
	switch {
	case errors.Is(err, op.ErrNoListener):
		return 3
	case errors.Is(err, op.ErrTimedOut):
		return 2
	case errors.Is(err, op.ErrUnreachable):
		return 0 // as is usual for one of a name's IP versions
	}
	return 1
}

func (r *Race) finish() {
	r.next.Stop()
	r.deadline.Stop()
	for _, e := range r.running {
		r.mux.engine.CloseSocket(e.socket)
	}
	r.over, r.running = true, nil
	r.Done.Raise()
}
