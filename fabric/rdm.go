package fabric

import (
	"cmp"
	"context"
	"fmt"
	"net/netip"

	"github.com/ringfab/ringfab/cm"
	"github.com/ringfab/ringfab/internal/endpoint"
	"github.com/ringfab/ringfab/internal/engine"
	"github.com/ringfab/ringfab/internal/life"
	"github.com/ringfab/ringfab/internal/progress"
	"github.com/ringfab/ringfab/op"
)

const (
	defaultMaxPeers = 1 << 16
	// minRendezvousFrom is the least that libfabric's own setting can be.
	minRendezvousFrom = 16 << 10
)

// RDMConfig configures an [RDM]. The zero value serves blocking calls.
type RDMConfig struct {
	_ struct{}

	Queues
	// EQ, if set, hears of peers that connect and are lost.
	EQ *EQ
	// Conn governs each connection. Attempts to reach a peer are repeated until
	// its ConnectTimeout. Confirmation does not apply.
	Conn cm.Options
	// MaxPeers bounds the address table: 65,536 by default. When it is full, a
	// sender that was never inserted and has gone gives up its place.
	MaxPeers int
	// Undialable tells peers that they cannot connect to this endpoint, as behind
	// a NAT. They answer only on the connections that it makes.
	Undialable bool
	// RendezvousFrom, if set, is the least size at which a tagged message to a libfabric
	// peer waits here until a receive has matched it. Set it to that peer's
	// FI_TCP_MAX_SAVED_SIZE: a larger message that it does not expect stops its
	// connection. Less than 16 KiB counts as that. Between ringfab ends it has no effect.
	RendezvousFrom int
}

// RDM is a connectionless endpoint, libfabric's FI_EP_RDM. It connects to a peer
// when an operation first names it, a directed receive included, and accepts
// whoever connects. When a connection ends, the operations that name its peer
// fail, and the next one connects anew.
type RDM struct {
	receiver
	core endpoint.RDM
	eq   *EQ
}

// OpenRDM returns a connectionless endpoint that listens on "host:port". Peers may
// reach it under several addresses. But libfabric and release 9e01acb know it only by
// the one that they see it connect from: for them, name that instead of a wildcard.
func (d *Domain) OpenRDM(addr string, config RDMConfig) (*RDM, error) {
	addrs, err := listenAddrs(addr)
	if err != nil {
		return nil, fmt.Errorf("open a connectionless endpoint: %w", err)
	}
	r := new(RDM)
	err = d.locked(func() error {
		err := r.open(d, config, addrs, life.Address{})
		if err == nil {
			r.core.Accept()
		}
		return err
	})
	if err != nil {
		return nil, fmt.Errorf("open a connectionless endpoint on %s: %w", addr, err)
	}
	return r, nil
}

// open listens on one of addrs, unless it is a further context at an address that is bound already.
func (r *RDM) open(d *Domain, config RDMConfig, addrs []netip.AddrPort, at life.Address) error {
	if config.MaxPeers < 0 || config.MaxPeers > life.MaxPeers {
		return invalid("a MaxPeers of %d, at most %d allowed", config.MaxPeers, life.MaxPeers)
	}
	if config.EQ.foreignTo(d) {
		return invalid("an EQ of another domain")
	}
	if config.RendezvousFrom < 0 {
		return invalid("a RendezvousFrom of %d", config.RendezvousFrom)
	}
	if config.RendezvousFrom > 0 {
		config.RendezvousFrom = max(config.RendezvousFrom, minRendezvousFrom)
	}
	config.Conn.AwaitConfirm, config.Conn.ManualConfirm = false, false
	config.Conn.Require &^= cm.Tagged
	checked, err := d.configure(config.Queues, config.Conn)
	if err == nil {
		err = prepareRDMTLS(checked.TLS, &config.Conn)
	}
	if err != nil {
		return err
	}
	var socket *engine.Socket
	if at.Context == 0 {
		if socket, err = d.bind(addrs, 0, checked.Tuning); err != nil {
			return err
		}
		if err := checked.Rx.Err(); err != nil { // a shared queue may have closed while bind ran a hook
			d.env.Engine.CloseSocket(socket)
			return err
		}
	}
	r.core.Init(checked, endpoint.RDMConfig{
		Socket: socket, Addr: at, Limits: defaultListenLimits, MaxPeers: cmp.Or(config.MaxPeers, defaultMaxPeers),
		Undialable: config.Undialable, RendezvousFrom: config.RendezvousFrom, Regions: d.regions, Observer: (*peerObserver)(r),
	})
	r.receiver, r.eq = receiver{d, &r.core.Base}, config.EQ
	r.enlist(r)
	return nil
}

// Addr returns the address that the endpoint listens on. Unless its host is a
// wildcard, that is what peers insert.
func (r *RDM) Addr() netip.AddrPort { return r.core.Addr() }

// Drain is [Endpoint.Drain] for all peers: once they have obeyed or gone, receives take the
// messages that are held, and then end with [op.ErrDraining]. From its start no connection
// is made, by either side, so an operation for a peer that has none fails with that error too.
//
// If some peers cannot be told, it waits for the others and returns [op.ErrUnsupported].
// Receives then go on until those have gone.
func (r *RDM) Drain(ctx context.Context) error {
	wait := progress.NewContext(ctx)
	return r.domain.locked(func() error {
		r.core.Drain()
		if err := r.domain.await(wait, &r.core.Changed, r.core.IsDrained); err != nil {
			return err
		}
		if cause := r.core.Cause(); cause != nil && !life.Orderly(cause) {
			return cause
		}
		return r.core.DrainOutcome()
	})
}

// Shutdown refuses further sends and newcomers, and ends every connection in order once its
// operations are done. It returns the first failure, or a loss that no Flush has
// reported. If ctx ends first, it aborts. Messages that arrived before can be received until Close.
// Keep receiving meanwhile if a peer may have more to send than its backlog holds.
func (r *RDM) Shutdown(ctx context.Context) error {
	wait := progress.NewContext(ctx)
	return r.domain.locked(func() error {
		r.core.Shutdown()
		err := r.domain.driver.Await(wait, &r.core.Changed, true, r.core.Roster.Idle)
		if r.core.State() == endpoint.Closed {
			return endpoint.ErrClosed
		}
		r.stop(cmp.Or(err, op.ErrShutdown))
		r.domain.awaitStranded(r.core.Owns)
		return cmp.Or(progress.Cause(err), r.core.Outcome())
	})
}

func (r *RDM) stop(cause error) {
	r.core.Stop(cause)
	r.resign(r)
}

// Close is [Endpoint.Close] for every connection. It frees the port, and removes the unread events.
func (r *RDM) Close() error {
	r.domain.closeMember(r)
	return nil
}

func (r *RDM) close() {
	r.stop(endpoint.ErrClosed)
	r.core.Close()
	r.eq.retract(bySource, r)
}

func (r *RDM) fail(cause error) { r.stop(cause) }
