package fabric

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"net/netip"
	"runtime"
	"slices"

	"github.com/ringfab/ringfab/cm"
	"github.com/ringfab/ringfab/internal/netif"
	"github.com/ringfab/ringfab/msg"
	"github.com/ringfab/ringfab/op"
)

// EndpointType tells connected endpoints from connectionless ones.
type EndpointType uint8

// The types of endpoint.
const (
	AnyEndpoint EndpointType = iota // in [Hints]: either will do
	MsgEndpoint                     // an [Endpoint], libfabric's FI_EP_MSG
	RDMEndpoint                     // an [RDM], libfabric's FI_EP_RDM
)

func (t EndpointType) String() string {
	switch t {
	case AnyEndpoint:
		return "any"
	case MsgEndpoint:
		return "msg"
	case RDMEndpoint:
		return "rdm"
	}
	return fmt.Sprintf("endpoint type %d", uint8(t))
}

// Limits are the bounds that no configuration can raise. Messages and RMA
// transfers may have any length.
type Limits struct {
	_ struct{}

	Segments    int // local buffers, and remote ranges, in one operation
	Inject      int // bytes in an injected payload
	PrivateData int // bytes sent with a connect, an accept or a reject
}

// Hints narrow what [Discover] returns. The zero value accepts everything but
// link-local addresses.
type Hints struct {
	_ [0]func()

	// Listen says that node and service name a local address to listen on
	// instead of a peer, as libfabric's FI_SOURCE does.
	Listen bool
	// StockPeer asks for what holds when the peer is libfabric, not ringfab.
	StockPeer bool
	// LinkLocal admits link-local addresses that node does not name itself.
	LinkLocal bool

	Interface string // the one interface to use
	IPVersion int    // 4 or 6; either by default
	Type      EndpointType
	Caps      cm.Caps // capabilities that must be there
	Limits    Limits  // the least that will do
}

// EndpointInfo is one way to communicate.
type EndpointInfo struct {
	_ [0]func()

	Route    Route          // Route.Addr is the address to listen on or to dial from
	PeerAddr netip.AddrPort // the address to dial; zero unless a peer was named
	MTU      int            // of the interface
	Type     EndpointType
	// Caps is what such an endpoint offers beyond messages and RMA, which all have.
	Caps     cm.Caps
	Limits   Limits
	Defaults Queues // the depths and the backlog that a zero configuration gives
}

// Discover lists the ways to reach node and service, as libfabric's fi_getinfo
// does. Node is a host name or an IP address, whose IPv6 zone is kept; service
// is a port's number or name. With an empty node it lists the addresses of the
// interfaces that are up: those with a carrier, then loopback, then the rest. Only a
// name's lookup sends packets.
//
// The list is never empty, and the preferred entry comes first. If a hint rules
// everything out, the error names it and wraps [op.ErrUnsupported].
func Discover(ctx context.Context, node, service string, hints Hints) ([]EndpointInfo, error) {
	infos, err := discover(ctx, node, service, hints)
	if err != nil {
		return nil, fmt.Errorf("fabric: discover: %w", err)
	}
	return infos, nil
}

func discover(ctx context.Context, node, service string, hints Hints) ([]EndpointInfo, error) {
	if runtime.GOOS != "linux" {
		return nil, fmt.Errorf("%w: ringfab needs Linux, not %s", op.ErrUnsupported, runtime.GOOS)
	}
	offers, err := hints.offers()
	if err != nil {
		return nil, err
	}
	port, err := netif.Port(ctx, service)
	if err != nil {
		return nil, err
	}
	paths, err := hints.paths(ctx, node)
	if err != nil {
		return nil, err
	}
	var infos []EndpointInfo
	for _, path := range paths {
		for _, info := range offers {
			info.MTU = path.local.Interface.MTU
			if path.peer.IsValid() {
				info.Route, info.PeerAddr = newRoute(path.local, 0), netip.AddrPortFrom(path.peer, port)
			} else {
				info.Route = newRoute(path.local, port)
			}
			infos = append(infos, info)
		}
	}
	return infos, nil
}

// offers returns an EndpointInfo, as yet without addresses, for each fitting type of endpoint.
func (h Hints) offers() ([]EndpointInfo, error) {
	connected := EndpointInfo{
		Type:     MsgEndpoint,
		Caps:     cm.Extended | cm.Tagged | cm.Atomics,
		Limits:   Limits{Segments: op.MaxSegments, Inject: msg.MaxInject, PrivateData: cm.MaxData},
		Defaults: Queues{SendDepth: defaultSendDepth, RecvDepth: defaultRecvDepth, Backlog: defaultBacklog},
	}
	connectionless := connected
	connectionless.Type, connectionless.Limits.PrivateData = RDMEndpoint, 0
	if h.StockPeer {
		connected.Caps, connected.Limits.PrivateData = 0, cm.MaxStockData
		connectionless.Caps = cm.Tagged
	}
	return narrow([]EndpointInfo{connected, connectionless}, []hintCheck[EndpointInfo]{
		{"Type", h.Type, func(i EndpointInfo) (any, bool) {
			return i.Type, h.Type == AnyEndpoint || h.Type == i.Type
		}},
		{"Caps", h.Caps, func(i EndpointInfo) (any, bool) { return i.Caps, h.Caps&^i.Caps == 0 }},
		{"Limits.Segments", h.Limits.Segments, func(i EndpointInfo) (any, bool) {
			return i.Limits.Segments, h.Limits.Segments <= i.Limits.Segments
		}},
		{"Limits.Inject", h.Limits.Inject, func(i EndpointInfo) (any, bool) {
			return i.Limits.Inject, h.Limits.Inject <= i.Limits.Inject
		}},
		{"Limits.PrivateData", h.Limits.PrivateData, func(i EndpointInfo) (any, bool) {
			return i.Limits.PrivateData, h.Limits.PrivateData <= i.Limits.PrivateData
		}},
	})
}

// netPath is a local address, and the peer that it reaches if one was named.
type netPath struct {
	local netif.Local
	peer  netip.Addr
	asked bool // the node itself is link-local
}

// reach is how far an interface gets, the best first.
type reach uint8

const (
	otherHosts reach = iota
	thisHost
	noCarrier
)

func (p netPath) reach() reach {
	switch flags := p.local.Interface.Flags; {
	case flags&net.FlagLoopback != 0:
		return thisHost
	case flags&net.FlagRunning == 0:
		return noCarrier
	}
	return otherHosts
}

func (h Hints) paths(ctx context.Context, node string) ([]netPath, error) {
	hosts, err := netif.Hosts(ctx, node)
	if err != nil {
		return nil, err
	}
	var paths []netPath
	var firstErr error
	for _, host := range hosts {
		found, err := pathsFor(host, h.Listen)
		paths, firstErr = append(paths, found...), cmp.Or(firstErr, err)
	}
	if paths == nil {
		return nil, cmp.Or(firstErr, fmt.Errorf("%w: no interface that is up has an address", op.ErrUnreachable))
	}
	if hosts[0].IsUnspecified() {
		slices.SortStableFunc(paths, func(a, b netPath) int { return cmp.Compare(a.reach(), b.reach()) })
	}
	return narrow(paths, []hintCheck[netPath]{
		{"Interface", h.Interface, func(p netPath) (any, bool) {
			return p.local.Interface.Name, h.Interface == "" || h.Interface == p.local.Interface.Name
		}},
		{"IPVersion", h.IPVersion, func(p netPath) (any, bool) {
			version := 6
			if p.local.Addr.Is4() {
				version = 4
			}
			return version, h.IPVersion == 0 || h.IPVersion == version
		}},
		{"LinkLocal", h.LinkLocal, func(p netPath) (any, bool) {
			return p.local.Addr, h.LinkLocal || p.asked || !p.local.Addr.IsLinkLocalUnicast()
		}},
	})
}

func pathsFor(host netip.Addr, isSource bool) ([]netPath, error) {
	if host.IsUnspecified() {
		all, err := netif.All()
		var paths []netPath
		for _, local := range all {
			if local.Interface.Flags&net.FlagUp != 0 && local.Addr.Is4() == host.Is4() {
				paths = append(paths, netPath{local: local})
			}
		}
		return paths, err
	}
	path := netPath{asked: host.IsLinkLocalUnicast()}
	var err error
	if isSource {
		path.local, err = netif.Owner(host)
	} else {
		path.peer = host
		path.local, err = netif.Towards(host, netip.Addr{})
	}
	if err != nil {
		return nil, err
	}
	return []netPath{path}, nil
}

// hintCheck holds one field of Hints against a candidate.
type hintCheck[T any] struct {
	field  string
	wanted any
	test   func(T) (has any, fits bool)
}

// narrow keeps the candidates that pass every check, or blames the check that leaves none.
func narrow[T any](candidates []T, checks []hintCheck[T]) ([]T, error) {
	for _, check := range checks {
		var kept []T
		var available []any
		for _, candidate := range candidates {
			if has, fits := check.test(candidate); fits {
				kept = append(kept, candidate)
			} else if !slices.Contains(available, has) {
				available = append(available, has)
			}
		}
		if kept == nil {
			return nil, fmt.Errorf("%w: Hints.%s = %v cannot be met; available: %v",
				op.ErrUnsupported, check.field, check.wanted, available)
		}
		candidates = kept
	}
	return candidates, nil
}
