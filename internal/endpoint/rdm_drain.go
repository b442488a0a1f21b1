package endpoint

import (
	"cmp"
	"fmt"

	"github.com/ringfab/ringfab/op"
)

// drainState is how a peer's connection stands towards our drain.
type drainState uint8

const (
	quiet drainState = iota // nothing is awaited from it
	told                    // to send no more
	deaf                    // it cannot be told
	drainStates
)

// Drain lets no more connections be made, and asks every peer to send no more.
func (r *RDM) Drain() {
	if r.drains || r.state != Open {
		return
	}
	r.drains = true
	r.Roster.Drain()
	for p := range r.usedPeers {
		if p.ownsConn() {
			p.drain()
		}
	}
	r.reviewDrain()
}

// IsDrained reports whether every peer that was told has obeyed, or has gone.
func (r *RDM) IsDrained() bool { return (r.drains && r.undrained[told] == 0) || r.cause != nil }

// DrainOutcome returns what a drain must report once IsDrained.
func (r *RDM) DrainOutcome() error {
	if n := r.undrained[deaf]; n > 0 {
		return fmt.Errorf("%w: %d peers cannot be told to drain", op.ErrUnsupported, n)
	}
	return nil
}

func (r *RDM) reviewDrain() {
	if r.Changed.Raise(); r.undrained[told]+r.undrained[deaf] == 0 {
		r.endRecvs()
	}
}

func (p *rdmPeer) drain() {
	receiving := cmp.Or(p.loopback, p.conn)
	if p.drainState = deaf; receiving.Machine.Drain() {
		p.drainState = told
	}
	p.rdm.undrained[p.drainState]++
}

// fallQuiet follows the peer's Drained, or the end of its connection.
func (p *rdmPeer) fallQuiet() {
	if p.drainState != quiet {
		p.rdm.undrained[p.drainState]--
		p.drainState = quiet
		p.rdm.reviewDrain()
	}
}
