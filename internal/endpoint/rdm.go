package endpoint

import (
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

// ErrPeerRemoved ends what names a peer that the program removes.
var ErrPeerRemoved = fmt.Errorf("%w: %w: it was removed", op.ErrCanceled, op.ErrUnknownPeer)

// PeerObserver hears of the turns in the lives of an RDM's peers.
type PeerObserver interface {
	Connected(peer op.Peer)
	Lost(peer op.Peer, cause error)
	Removed(peer op.Peer)
}

// RDMConfig is what an RDM has beyond a Config.
type RDMConfig struct {
	// Socket is what it listens on. A further context of a scalable endpoint has an Addr instead.
	Socket         *engine.Socket
	Addr           life.Address
	Limits         conn.Limits
	MaxPeers       int
	Undialable     bool
	RendezvousFrom int
	Regions        xfer.Regions
	Observer       PeerObserver
}

// RDM is a connectionless endpoint.
type RDM struct {
	Base
	Roster life.Roster

	acceptor       *conn.Acceptor
	addr           netip.AddrPort
	rendezvousFrom int
	regions        xfer.Regions
	observer       PeerObserver
	used           []*rdmPeer // by the index in their Peer; nil for those that never were
	// failure is what a shutdown must report: the first failure during it, or a loss that
	// no flush can report any more.
	failure error

	drains bool
	// undrained counts the connections that may bring more messages, by whether they have been told not to.
	undrained [drainStates]int
}

// Init comes before Accept.
func (r *RDM) Init(config Config, rdm RDMConfig) {
	config.Implied = wire.FeatureTagged
	r.init(config, Open, r)
	r.rendezvousFrom, r.regions, r.observer = rdm.RendezvousFrom, rdm.Regions, rdm.Observer
	r.acceptor = conn.NewAcceptor(&r.Setup, rdm.Socket, rdm.Limits, r)
	if rdm.Socket != nil {
		rdm.Addr.AddrPort = r.acceptor.Addr
	}
	r.addr = rdm.Addr.AddrPort
	r.Roster = cm.NewRoster(life.RosterConfig{
		Host: (*rosterHost)(r), Clock: r.Clock, Addr: rdm.Addr,
		Undialable: rdm.Undialable, MaxPeers: rdm.MaxPeers, ConnectTimeout: r.Policy.ConnectTimeout(),
	})
}

// Addr returns the address that it listens on.
func (r *RDM) Addr() netip.AddrPort { return r.addr }

// Accept begins to take clients, for itself and for any further contexts.
func (r *RDM) Accept(further ...*RDM) {
	for _, context := range further {
		r.acceptor.Further = append(r.acceptor.Further, context.acceptor)
	}
	r.acceptor.Start()
}

func (r *RDM) peerOf(e life.Entry) *rdmPeer {
	i := life.IndexOf(e.Peer())
	if i >= len(r.used) {
		r.used = append(r.used, make([]*rdmPeer, i+1-len(r.used))...)
	}
	if r.used[i] == nil {
		r.used[i] = &rdmPeer{TxQueue: r.newTxQueue(e.Peer()), rdm: r, entry: e}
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

func (r *RDM) txQueue(to op.Peer) *TxQueue {
	if e := r.Roster.Lookup(to); e != nil {
		return &r.peerOf(e).TxQueue
	}
	return nil
}

func (r *RDM) hold(tx *TxQueue, o *xfer.Op) {
	p := r.used[life.IndexOf(tx.Peer)]
	if p.nextLink().Post(o); p.entry.State() != life.Idle {
		return
	}
	if err := p.entry.Connect(); err != nil {
		(*rosterHost)(r).Failed(p.entry, err)
	}
}

func (r *RDM) aim(o *xfer.Op) { r.aimAt(r.Roster.Lookup(o.Peer), o) }

func (r *RDM) hears(from op.Peer) bool {
	tx := r.recentTx(from)
	return tx.isOpen() && tx.link.Peer == from
}

func (r *RDM) aimAt(e life.Entry, o *xfer.Op) {
	if e == nil || e.Primary() == o.Peer {
		return
	}
	if _, held := r.Queue.Peek(o); !held || o.Role == xfer.MultiRecv { // some may be from before it was an alias
		o.Named, o.Peer = o.Peer, e.Primary()
	}
}

// checkSource connects for a directed receive, which would otherwise never learn
// that its peer is dead.
func (r *RDM) checkSource(o *xfer.Op) (gone, err error) {
	e := r.Roster.Lookup(o.Peer)
	switch r.aimAt(e, o); {
	case e == nil && r.cause == nil:
		return nil, op.ErrUnknownPeer
	case r.recvErr != nil || e.State() != life.Idle || o.Role == xfer.Discard:
		return nil, nil
	}
	if _, held := r.Queue.Peek(o); held && o.Role != xfer.MultiRecv {
		return nil, nil
	}
	if r.sendErr != nil {
		return r.sendErr, nil
	}
	if err := e.Connect(); err != nil {
		r.peerOf(e).fail(err)
		return err, nil
	}
	return nil, nil
}

// Outlook describes the way to a peer.
func (r *RDM) Outlook(e life.Entry) Outlook {
	p := r.peerOf(e)
	return Outlook{Conn: p.conn, Pending: p.Quota.Pending, Oldest: r.sends.Naming(p.Peer)}
}

// Shutdown refuses further sends, and ends each connection in order once its
// operations are done.
func (r *RDM) Shutdown() {
	if r.state != Open {
		return
	}
	r.become(ShuttingDown, op.ErrShutdown)
	for p := range r.usedPeers {
		if link := p.waitingLink(); link != nil { // or it would go on dialling for them
			link.Disarm(op.ErrShutdown)
		}
	}
	r.Roster.Shutdown()
}

// Stop frees the port and aborts whatever is left.
func (r *RDM) Stop(cause error) {
	if r.cause != nil {
		return
	}
	r.become(Ended, cause)
	r.acceptor.Close()
	r.failRecvs(cause)
	r.Roster.Stop(cause)
	for p := range r.usedPeers {
		p.retire(cause)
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
	c := &request.Control
	hello := life.Hello{Data: c.Data, Swap: c.Swap, Introduced: request.Introduced, From: request.Remote, To: request.Local}
	hello.AsksWho = c.Features&wire.FeatureIntroduce != 0 && r.Policy.Agree(c) != 0
	if shown := request.Credential; shown != nil {
		hello.Credential, hello.Vouched = shown, r.TLS.Vouches(shown, hello.From.Addr())
	}
	r.Roster.Requested(request, hello)
}

// Lapsed implements conn.AcceptHandler.
func (r *RDM) Lapsed(request *conn.Request) { r.Roster.Lapsed(request) }

// AcceptFailed implements conn.AcceptHandler.
func (r *RDM) AcceptFailed(err error) { r.Log.AcceptFailed(err) }
