package cm

import (
	"cmp"
	"fmt"
	"math"
	"time"

	"github.com/ringfab/ringfab/internal/life"
	"github.com/ringfab/ringfab/internal/wire"
	"github.com/ringfab/ringfab/op"
)

const (
	defaultTimeout = 30 * time.Second
	minPeerTimeout = 3 * time.Second // keepalive counts in whole seconds
	maxSYNRetries  = 127
)

type policy struct {
	options Options
	offered wire.Features
}

// NewPolicy is for package fabric. Programs put Options in its configurations.
func NewPolicy(o Options) (life.Policy, error) {
	offered := allCaps &^ o.Withhold
	if offered&Extended == 0 {
		offered = 0
	}
	var problem string
	switch {
	case o.Require&^offered != 0:
		problem = fmt.Sprintf("Require has %v, which this end does not offer", o.Require&^offered)
	case o.PeerTimeout > 0 && o.PeerTimeout < minPeerTimeout:
		problem = fmt.Sprintf("PeerTimeout %v is under %v", o.PeerTimeout, minPeerTimeout)
	case o.Heartbeat > 0 && o.Heartbeat < life.MinHeartbeat:
		problem = fmt.Sprintf("Heartbeat %v is under %v", o.Heartbeat, life.MinHeartbeat)
	case min(o.SendBuffer, o.RecvBuffer) < 0 || max(o.SendBuffer, o.RecvBuffer) > math.MaxInt32:
		problem = fmt.Sprintf("socket buffers of %d and %d bytes", o.SendBuffer, o.RecvBuffer)
	case o.SYNRetries < 0 || o.SYNRetries > maxSYNRetries:
		problem = fmt.Sprintf("SYNRetries %d is not from 0 to %d", o.SYNRetries, maxSYNRetries)
	default:
		o.ConnectTimeout = cmp.Or(o.ConnectTimeout, defaultTimeout)
		o.ShutdownTimeout = cmp.Or(o.ShutdownTimeout, defaultTimeout)
		o.PeerTimeout = cmp.Or(o.PeerTimeout, defaultTimeout)
		p := &policy{options: o, offered: wire.Features(offered)}
		if offered != 0 {
			p.offered |= wire.FeatureUpkeep | wire.FeatureLanes | wire.FeatureFiles
		}
		if offered&Atomics != 0 {
			p.offered |= wire.FeatureVectors
		}
		return p, nil
	}
	return nil, fmt.Errorf("%w: %s", op.ErrInvalid, problem)
}

func (p *policy) ConnectTimeout() time.Duration { return max(p.options.ConnectTimeout, 0) }
func (p *policy) PeerTimeout() time.Duration    { return max(p.options.PeerTimeout, 0) }
func (p *policy) Heartbeat() time.Duration      { return max(p.options.Heartbeat, 0) }

func (p *policy) Extended() bool { return p.offered != 0 }

func (p *policy) Agree(request *wire.Control) wire.Features { return request.Features & p.offered }

// missing returns the required capabilities that are not among features.
func (p *policy) missing(features wire.Features) Caps { return p.options.Require &^ Caps(features) }

func (p *policy) Screen(request *wire.Control) *wire.Control {
	agreed := p.Agree(request)
	unusable := (agreed == 0 && len(request.Data) > MaxStockData) || (agreed != 0 && request.Window < life.MinWindow)
	if !unusable && p.missing(agreed) == 0 {
		return nil
	}
	// A client that offered the extensions can read the reason, whatever we withhold.
	return &wire.Control{Type: wire.Nack, Features: request.Features & wire.FeatureExtended, Reason: wire.NotOffered}
}

func (p *policy) Nack(request *wire.Control, reason wire.Reason, data []byte) *wire.Control {
	return &wire.Control{Type: wire.Nack, Features: p.Agree(request), Reason: reason, Data: data}
}

func (p *policy) CheckData(request *wire.Control, data []byte) error {
	limit := MaxData
	if p.offered == 0 || (request != nil && p.Agree(request) == 0) {
		limit = MaxStockData
	}
	if len(data) > limit {
		return fmt.Errorf("%w: %d bytes of private data, but this connection takes %d", op.ErrInvalid, len(data), limit)
	}
	return nil
}
