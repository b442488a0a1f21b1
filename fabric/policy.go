package fabric

import (
	"github.com/ringfab/ringfab/cm"
	"github.com/ringfab/ringfab/internal/engine"
	"github.com/ringfab/ringfab/internal/life"
)

// newPolicy splits options into those for the protocol and those for the socket.
func newPolicy(options cm.Options) (life.Policy, engine.Tuning, error) {
	policy, err := cm.NewPolicy(options)
	if err != nil {
		return nil, engine.Tuning{}, err
	}
	return policy, engine.Tuning{
		SendBuffer: options.SendBuffer, RecvBuffer: options.RecvBuffer,
		SYNRetries: options.SYNRetries, PeerTimeout: policy.PeerTimeout(), Control: options.Control,
	}, nil
}
