package fabric

import (
	"cmp"
	"fmt"
	"math"
	"reflect"

	"github.com/ringfab/ringfab/cm"
	"github.com/ringfab/ringfab/internal/endpoint"
	"github.com/ringfab/ringfab/internal/life"
)

// maxContexts is what the handshake can name.
const maxContexts = math.MaxUint16 + 1

// ScalableContext is one context of a scalable endpoint: its domain, and what it has of that domain's.
type ScalableContext struct {
	_ struct{}

	Domain *Domain
	Queues
	EQ *EQ // as in [RDMConfig]
}

// OpenScalable opens a scalable endpoint: one address that several domains serve, usually one for each
// core. It returns an [RDM] for each of the contexts, which share config but nothing on the data path.
// Each has its own address table, connections, queues and regions.
//
// A peer names a context with [RDM.InsertScalable]. One that names none, as libfabric, reaches context 0, and
// sees the others as clients that it cannot dial. Context 0 also has the listening socket: close it last, and with ManualProgress keep driving it.
func OpenScalable(addr string, config RDMConfig, contexts []ScalableContext) ([]*RDM, error) {
	all, err := openContexts(addr, config, contexts)
	if err == nil {
		err = all[0].domain.locked(func() error {
			var further []*endpoint.RDM
			for _, r := range all[1:] {
				further = append(further, &r.core)
			}
			all[0].core.Accept(further...)
			return nil
		})
	}
	if err != nil {
		for _, r := range all {
			r.domain.closeMember(r)
		}
		return nil, fmt.Errorf("open a scalable endpoint on %s: %w", addr, err)
	}
	return all, nil
}

// openContexts returns those that it has opened, also after an error.
func openContexts(addr string, config RDMConfig, contexts []ScalableContext) (all []*RDM, err error) {
	addrs, err := listenAddrs(addr)
	if err = cmp.Or(err, checkContexts(&config, contexts)); err != nil {
		return nil, err
	}
	var at life.Address
	for i, c := range contexts {
		r := new(RDM)
		config.Queues, config.EQ, at.Context = c.Queues, c.EQ, uint16(i)
		if err := c.Domain.locked(func() error { return r.open(c.Domain, config, addrs, at) }); err != nil {
			return all, fmt.Errorf("context %d: %w", i, err)
		}
		all, at.AddrPort = append(all, r), r.Addr()
	}
	return all, nil
}

func checkContexts(config *RDMConfig, contexts []ScalableContext) error {
	switch {
	case len(contexts) == 0 || len(contexts) > maxContexts:
		return invalid("%d contexts, want 1 to %d", len(contexts), maxContexts)
	case config.EQ != nil || !reflect.ValueOf(config.Queues).IsZero():
		return invalid("Queues and EQ belong to one domain, so set them in each ScalableContext")
	case config.Conn.Withhold&cm.Extended != 0:
		return invalid("a scalable endpoint cannot withhold the extensions")
	}
	for i, c := range contexts {
		if c.Domain == nil {
			return invalid("context %d has no Domain", i)
		}
	}
	return nil
}
