package load

import "github.com/ringfab/ringfab/fabric"

// link is one measured connection.
type link struct {
	fabric.Link
	tally
	// Payloads of a verified run are numbered across its phases.
	nextOut, nextIn uint64
}

// tally is a link's state within one phase.
type tally struct {
	streaming bool  // a completed transfer is followed by another
	inFlight  int   // our transfers that have not completed
	started   int64 // our transfers
	arrived   int64 // the peer's transfers, of the kinds that we see

	sentFence, gotFence, finished bool
	peerStarted                   int64 // as the peer's fence says
}
