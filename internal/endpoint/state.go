package endpoint

import (
	"fmt"
	"slices"

	"github.com/ringfab/ringfab/op"
)

// ErrClosed ends what Close finds pending, and refuses what comes after.
var ErrClosed = fmt.Errorf("%w: endpoint %w", op.ErrCanceled, op.ErrClosed)

// State is where an endpoint is in its life.
type State uint8

// The states. An RDM and a shared queue begin as Open.
const (
	Connecting State = iota // posts wait for the handshake
	Open
	Abandoning   // it is shutting down before the client has confirmed
	ShuttingDown // it is shutting down, and finishes what it has accepted
	Failed       // it has ended, and was never connected
	Ended        // the messages that came before can still be received
	Closed
)

var transitions = [Closed + 1][]State{
	Connecting:   {Open, Abandoning, Failed},
	Open:         {ShuttingDown, Ended},
	Abandoning:   {Failed},
	ShuttingDown: {Ended},
	Failed:       {Closed},
	Ended:        {Closed},
}

// State returns where the endpoint is in its life.
func (b *Base) State() State { return b.state }

// Cause returns why it has ended, or nil.
func (b *Base) Cause() error { return b.cause }

// become moves to a state, in which sends are refused with an error or with none.
func (b *Base) become(to State, sendErr error) {
	if !slices.Contains(transitions[b.state], to) || (sendErr == nil) != (to == Open) {
		panic(fmt.Sprintf("endpoint: state %d cannot become %d", b.state, to))
	}
	if b.state, b.sendErr = to, sendErr; to == Failed || to == Ended {
		b.cause, b.recvErr = sendErr, sendErr
	}
	b.Changed.Raise()
	if to != Open {
		b.wakeSenders()
	}
}
