package endpoint

import (
	"cmp"
	"fmt"
	"net/netip"

	"github.com/ringfab/ringfab/cm"
	"github.com/ringfab/ringfab/internal/conn"
	"github.com/ringfab/ringfab/internal/engine"
	"github.com/ringfab/ringfab/internal/life"
	"github.com/ringfab/ringfab/internal/wire"
	"github.com/ringfab/ringfab/internal/xfer"
	"github.com/ringfab/ringfab/op"
)

var errPeerRemoved = fmt.Errorf("%w: %w: it was removed", op.ErrCanceled, op.ErrUnknownPeer)

// Log hears of an RDM's connections.
type Log interface {
	Established(c *conn.Conn)
	Ended(c *conn.Conn, cause error)
	AcceptFailed(err error)
}

// RDMConfig is what an RDM has beyond a Config.
type RDMConfig struct {
	Socket         *engine.Socket // that it listens on
	Limits         conn.Limits
	MaxPeers       int
	Undialable     bool
	RendezvousFrom int
	Log            Log
}

// RDM is a connectionless endpoint.
type RDM struct {
	Base
	Roster life.Roster

	acceptor       *conn.Acceptor
	rendezvousFrom int
	log            Log
	used           []*rdmPeer // by the index in their Peer; nil for those that never were
	// failure is what a shutdown must report: the first failure during it, or a loss that
	// no flush can report any more.
	failure error
}

// Init begins to accept.
func (r *RDM) Init(config Config, rdm RDMConfig) {
	config.Implied = wire.FeatureTagged
	r.init(config, Open, r)
	r.rendezvousFrom, r.log = rdm.RendezvousFrom, rdm.Log
	r.acceptor = conn.NewAcceptor(r.Env, rdm.Socket, r.Policy, rdm.Limits, r)
	r.Roster = cm.NewRoster(life.RosterConfig{
		Port: r.Addr().Port(), Undialable: rdm.Undialable, MaxPeers: rdm.MaxPeers,
		ConnectTimeout: r.Policy.ConnectTimeout(), Evict: r.Remove,
	})
}

// Addr returns the address that it listens on.
func (r *RDM) Addr() netip.AddrPort { return r.acceptor.Addr }

func (r *RDM) peerOf(e *life.Entry) *rdmPeer {
	i := life.IndexOf(e.Peer)
	if i >= len(r.used) {
		r.used = append(r.used, make([]*rdmPeer, i+1-len(r.used))...)
	}
	if r.used[i] == nil {
		r.used[i] = &rdmPeer{TxQueue: r.newTxQueue(e.Peer), rdm: r, entry: e}
	}
	return r.used[i]
}

func (r *RDM) usedPeers(yield func(*rdmPeer) bool) {
	for _, p := range r.used {
		if p != nil && !yield(p) {
			return
		}
	}
}

// Remove ends everything that concerns a peer, and takes it out of the table. What it
// has left in the receive queue may now be evicted.
func (r *RDM) Remove(e *life.Entry) {
	p := r.peerOf(e)
	if e.State == life.Idle && p.loopback == nil { // nothing ends that a shutdown would wait for
		r.Rx.failFrom(e.Peer, errPeerRemoved)
	} else {
		p.abandon(errPeerRemoved)
	}
	r.failure = cmp.Or(r.failure, p.lost)
	r.used[life.IndexOf(e.Peer)] = nil
	r.Roster.Remove(e)
	r.Queue.Depart(e.Peer)
}

func (r *RDM) txQueue(to op.Peer) *TxQueue {
	if e := r.Roster.Lookup(to); e != nil {
		return &r.peerOf(e).TxQueue
	}
	return nil
}

func (r *RDM) hold(tx *TxQueue, o *xfer.Op) {
	p := r.used[life.IndexOf(tx.Peer)]
	if p.nextLink().Post(o); p.entry.State == life.Idle {
		p.redial()
	}
}

// checkSource connects for a directed receive, which would otherwise never learn
// that its peer is dead.
func (r *RDM) checkSource(o *xfer.Op) (gone, err error) {
	if r.cause != nil {
		return nil, nil
	}
	e := r.Roster.Lookup(o.Peer)
	if e == nil {
		return nil, op.ErrUnknownPeer
	}
	if e.State != life.Idle || o.Role == xfer.Discard {
		return nil, nil
	}
	if _, held := r.Queue.Peek(o); held && o.Role == xfer.Recv {
		return nil, nil
	}
	if r.sendErr != nil {
		return r.sendErr, nil
	}
	return r.peerOf(e).dial(), nil
}

// Shutdown refuses further sends, and ends each connection in order once its
// operations are done.
func (r *RDM) Shutdown() {
	if r.state != Open {
		return
	}
	r.become(ShuttingDown, op.ErrShutdown)
	for p := range r.usedPeers {
		p.shutdown()
	}
}

// Idle reports whether no peer is connected or being dialled.
func (r *RDM) Idle() bool {
	return r.Roster.Count(life.Dialing)+r.Roster.Count(life.Pausing)+r.Roster.Count(life.Connected) == 0
}

// noteEnd follows the end of a connection, or of the attempts at one.
func (r *RDM) noteEnd(cause error) {
	if r.state != Open && !life.Orderly(cause) {
		r.failure = cmp.Or(r.failure, cause)
	}
	r.Changed.Raise()
	r.wakeSenders()
}

// Stop frees the port and aborts whatever is left.
func (r *RDM) Stop(cause error) {
	if r.cause != nil {
		return
	}
	r.become(Ended, cause)
	r.acceptor.Close()
	r.failRecvs(cause)
	for p := range r.usedPeers {
		p.abandon(cause)
		r.failure = cmp.Or(r.failure, p.lost)
	}
}

// Outcome returns what a shutdown must report, after Stop.
func (r *RDM) Outcome() error { return r.failure }

// Close follows Stop. What its peers have left in a shared queue may now be evicted.
func (r *RDM) Close() {
	if r.state == Closed {
		return
	}
	r.close(ErrClosed)
	for p := range r.usedPeers {
		r.Queue.Depart(p.Peer)
	}
}

// Requested implements conn.AcceptHandler.
func (r *RDM) Requested(request *conn.Request) {
	entry, ruling, greeting := r.Roster.Rule(&request.Control, request.Remote, request.Local)
	switch ruling {
	case life.Reject:
		request.Reject(r.Policy.Nack(&request.Control, wire.Rejected, greeting))
	case life.Accept:
		r.peerOf(entry).accept(request, greeting)
	case life.Loopback:
		r.peerOf(entry).acceptLoopback(request, greeting)
	}
}

// Lapsed implements conn.AcceptHandler. Requests are answered at once.
func (*RDM) Lapsed(*conn.Request) {}

// AcceptFailed implements conn.AcceptHandler.
func (r *RDM) AcceptFailed(err error) { r.log.AcceptFailed(err) }
