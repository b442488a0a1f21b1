package fabric

import (
	"github.com/ringfab/ringfab/cm"
	"github.com/ringfab/ringfab/internal/conn"
	"github.com/ringfab/ringfab/internal/engine"
	"github.com/ringfab/ringfab/internal/record"
)

// newSetup splits options into those for the protocol, for the socket and for TLS.
func (d *Domain) newSetup(options cm.Options) (conn.Setup, error) {
	policy, err := cm.NewPolicy(options)
	if err != nil {
		return conn.Setup{}, err
	}
	tls, err := record.NewConfig(options.TLS)
	return conn.Setup{Env: &d.env, Policy: policy, TLS: tls, Tuning: engine.Tuning{
		SendBuffer: int32(options.SendBuffer), RecvBuffer: int32(options.RecvBuffer),
		SYNRetries: options.SYNRetries, PeerTimeout: policy.PeerTimeout(), Control: options.Control,
	}}, err
}
