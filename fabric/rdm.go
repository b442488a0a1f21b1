package fabric

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"

	"github.com/ringfab/ringfab/cm"
	"github.com/ringfab/ringfab/internal/conn"
	"github.com/ringfab/ringfab/internal/life"
	"github.com/ringfab/ringfab/internal/progress"
	"github.com/ringfab/ringfab/internal/wire"
	"github.com/ringfab/ringfab/internal/xfer"
	"github.com/ringfab/ringfab/op"
)

const defaultMaxPeers = 1 << 16

var errPeerRemoved = fmt.Errorf("%w: %w: it was removed", op.ErrCanceled, op.ErrUnknownPeer)

// RDMConfig configures an [RDM]. The zero value serves blocking calls.
type RDMConfig struct {
	_ struct{}

	Queues
	// Conn governs each connection. Attempts to reach a peer are repeated until
	// its ConnectTimeout. Confirmation does not apply.
	Conn cm.Options
	// MaxPeers bounds the address table: 65,536 by default. When it is full, a
	// sender that was never inserted and has gone gives up its place.
	MaxPeers int
	// Undialable tells peers that they cannot connect to this endpoint, as behind
	// a NAT. They answer only on the connections that it makes.
	Undialable bool
}

// RDM is a connectionless endpoint, libfabric's FI_EP_RDM. It connects to a peer
// when an operation first names it, a directed receive included, and accepts
// whoever connects. When a connection ends, the operations that name its peer
// fail, and the next one connects anew.
type RDM struct {
	port
	acceptor *conn.Acceptor
	roster   life.Roster

	listening bool
	stopping  error // set once it takes no more sends
	failure   error // the first, during a shutdown
	changed   progress.Signal
}

// OpenRDM returns a connectionless endpoint that listens on "host:port". Peers
// know it by the address that they see it connect from, with its listening port.
// So on a host with several addresses, name the one that peers insert: with a
// wildcard they may take it for two endpoints, and fail to reach one.
func (d *Domain) OpenRDM(addr string, config RDMConfig) (*RDM, error) {
	addrs, err := listenAddrs(addr)
	if err != nil {
		return nil, fmt.Errorf("open a connectionless endpoint: %w", err)
	}
	r := &RDM{listening: true}
	if err := d.locked(func() error { return r.open(d, addrs, config) }); err != nil {
		return nil, fmt.Errorf("open a connectionless endpoint on %s: %w", addr, err)
	}
	return r, nil
}

func (r *RDM) open(d *Domain, addrs []netip.AddrPort, config RDMConfig) error {
	if config.MaxPeers < 0 || config.MaxPeers > life.MaxPeers {
		return invalid("a MaxPeers of %d, at most %d allowed", config.MaxPeers, life.MaxPeers)
	}
	config.Conn.AwaitConfirm, config.Conn.ManualConfirm = false, false
	config.Conn.Require &^= cm.Tagged
	if err := r.init(d, config.Queues, config.Conn); err != nil {
		return err
	}
	socket, err := d.bind(addrs, 0, r.setup.Tuning)
	if err != nil {
		return err
	}
	r.setup.Implied, r.outboxFor, r.direct = wire.FeatureTagged, r.peerOutbox, r.checkSource
	r.acceptor = conn.NewAcceptor(&d.env, socket, r.setup.Policy, defaultListenLimits, (*rdmDoorman)(r))
	r.roster = cm.NewRoster(life.RosterConfig{
		Port: r.Addr().Port(), Undialable: config.Undialable,
		MaxPeers: cmp.Or(config.MaxPeers, defaultMaxPeers), ConnectTimeout: r.setup.Policy.ConnectTimeout(),
		Evict: r.remove,
	})
	r.enlist(r)
	return nil
}

// Addr returns the address that the endpoint listens on. Unless its host is a
// wildcard, that is what peers insert.
func (r *RDM) Addr() netip.AddrPort { return r.acceptor.Addr }

// Insert adds an address to the table, or finds it there. It does not connect.
func (r *RDM) Insert(addr netip.AddrPort) (op.Peer, error) {
	r.domain.driver.Lock()
	defer r.domain.driver.Unlock()
	if r.closed {
		return op.AnyPeer, errEndpointClosed
	}
	e, err := r.roster.Insert(addr)
	if err != nil {
		return op.AnyPeer, err
	}
	e.Inserted = true
	return e.Peer, nil
}

// Remove aborts the connection to a peer, cancels the operations that name it,
// and takes it out of the table.
func (r *RDM) Remove(peer op.Peer) error {
	return r.domain.locked(func() error {
		r.domain.env.Mux.Flush()
		e := r.roster.Lookup(peer)
		if e == nil {
			return op.ErrUnknownPeer
		}
		r.remove(e)
		r.domain.awaitStranded(func(o *xfer.Op) bool { return o.Peer == peer })
		return nil
	})
}

func (r *RDM) remove(e *life.Entry) {
	r.peerOf(e).abandon(errPeerRemoved)
	r.roster.Remove(e)
}

// Lookup returns a peer's address. That names a sender who was never inserted.
func (r *RDM) Lookup(peer op.Peer) (netip.AddrPort, bool) {
	r.domain.driver.Lock()
	defer r.domain.driver.Unlock()
	if e := r.roster.Lookup(peer); e != nil {
		return e.Addr, true
	}
	return netip.AddrPort{}, false
}

// Find returns the peer that has an address.
func (r *RDM) Find(addr netip.AddrPort) (op.Peer, bool) {
	r.domain.driver.Lock()
	defer r.domain.driver.Unlock()
	if e := r.roster.Find(addr); e != nil {
		return e.Peer, true
	}
	return op.AnyPeer, false
}

func (r *RDM) peerOutbox(to op.Peer) (*outbox, error) {
	if r.stopping != nil {
		return nil, r.stopping
	}
	e := r.roster.Lookup(to)
	if e == nil {
		return nil, op.ErrUnknownPeer
	}
	return &r.peerOf(e).outbox, nil
}

// checkSource connects for a directed receive, which would otherwise never learn
// that its peer is dead.
func (r *RDM) checkSource(o *xfer.Op) error {
	if r.refusal != nil {
		return nil
	}
	e := r.roster.Lookup(o.Peer)
	if e == nil {
		return op.ErrUnknownPeer
	}
	if e.State != life.Idle {
		return nil
	}
	if _, held := r.inbox.queue.Peek(o); held && o.Kind == op.Recv {
		return nil
	}
	if r.stopping != nil {
		return r.stopping
	}
	return r.peerOf(e).dial()
}

// Shutdown refuses further sends, and ends every connection in order once its
// operations are done. It returns the first failure, or a loss that no Flush has
// reported. If ctx ends first, it aborts. Messages that arrived before can be received until Close.
func (r *RDM) Shutdown(ctx context.Context) error {
	return r.domain.locked(func() error {
		if r.closed {
			return errEndpointClosed
		}
		r.stopping = op.ErrShutdown
		r.wakeSenders()
		for _, p := range r.allPeers() {
			p.shutdown()
		}
		err := r.domain.driver.Await(ctx, &r.changed, true, func() bool {
			return !slices.ContainsFunc(r.allPeers(), func(p *rdmPeer) bool { return p.entry.State != life.Idle })
		})
		if r.closed {
			return errEndpointClosed
		}
		r.stop(cmp.Or(err, op.ErrShutdown))
		r.domain.awaitStranded(r.owns)
		for _, p := range r.allPeers() {
			r.failure = cmp.Or(r.failure, p.lost)
		}
		return cmp.Or(err, r.failure)
	})
}

// noteEnd keeps what Shutdown must report.
func (r *RDM) noteEnd(cause error) {
	if r.stopping != nil && r.failure == nil && !errors.Is(cause, op.ErrShutdown) {
		r.failure = cause
	}
	r.changed.Raise()
}

// stop frees the port and aborts whatever is left.
func (r *RDM) stop(cause error) {
	r.stopping, r.refusal = cause, cause
	if r.listening {
		r.listening = false
		r.acceptor.Close()
	}
	r.inbox.queue.Fail(r.owns, cause)
	for _, p := range r.allPeers() {
		p.abandon(cause)
	}
	r.resign(r)
}

// Close is [Endpoint.Close] for every connection, and frees the port.
func (r *RDM) Close() error {
	r.domain.closeMember(r)
	return nil
}

func (r *RDM) close() {
	if !r.closed {
		r.stop(errEndpointClosed)
		r.closeInbox()
	}
}

func (r *RDM) fail(cause error) { r.stop(cause) }

func (r *RDM) gauge(s *Stats) {
	r.gaugeInbox(s)
	for _, p := range r.allPeers() {
		s.SendsPending += p.account.Pending
		if p.entry.State == life.Connected {
			s.Connections++
		}
	}
}
