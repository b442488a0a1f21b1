package load

import (
	"errors"

	"github.com/ringfab/ringfab/bench/internal/pattern"
	"github.com/ringfab/ringfab/bench/internal/plan"
	"github.com/ringfab/ringfab/fabric"
	"github.com/ringfab/ringfab/mr"
)

// memory is a side's buffers. Its own transfers use the sources; the peer's
// land in the targets, or read from them.
type memory struct {
	buffers          []*mr.Buffer
	sources, targets []byte
	offered, peer    mr.Remote

	sourceSize, targetSize int
	// A slot's buffer is at link*linkStride + slot*slotStride. Both are zero
	// when all slots share one.
	linkStride, slotStride int
}

func (m *memory) allocate(domain *fabric.Domain, p plan.Plan) (err error) {
	m.sourceSize, m.targetSize = int(p.Size), int(p.Size)
	if p.Test.Verb == plan.Call {
		m.targetSize = plan.RequestSize
	}
	largest := max(m.sourceSize, m.targetSize, 1)
	if p.Buffers() > 1 {
		m.slotStride, m.linkStride = largest, largest*p.Window
	}
	var access mr.Access
	if m.sources, _, err = m.register(domain, largest*p.Buffers(), access, p.Pin); err != nil {
		return err
	}
	access = mr.RemoteRead | mr.RemoteWrite | mr.RemoteAtomic
	m.targets, m.offered, err = m.register(domain, largest*p.Buffers(), access, p.Pin)
	return err
}

func (m *memory) register(domain *fabric.Domain, size int, access mr.Access, pin bool) ([]byte, mr.Remote, error) {
	buffer, err := mr.Alloc(size)
	if err != nil {
		return nil, mr.Remote{}, err
	}
	m.buffers = append(m.buffers, buffer)
	// Untouched pages all map one page of zeros, which would flatter the cache.
	pattern.Key{Conn: -1}.Fill(buffer.Bytes())
	region, err := domain.RegisterWith(buffer.Bytes(), access, mr.Options{Pin: pin})
	if err != nil {
		return nil, mr.Remote{}, err
	}
	if pin && !region.Pinned() {
		return nil, mr.Remote{}, errors.New("--pin: the kernel declined to pin the buffers; see ringbench doctor")
	}
	return buffer.Bytes(), region.Remote(), nil
}

// Remote returns the memory that the peer may reach.
func (m *memory) Remote() mr.Remote { return m.offered }

// Free gives the memory back. The domain must be closed.
func (m *memory) Free() {
	for _, buffer := range m.buffers {
		_ = buffer.Free() // unmapping a whole mapping does not fail
	}
}

func (m *memory) offset(t ticket) int { return t.link()*m.linkStride + t.slot()*m.slotStride }

func (m *memory) source(t ticket) []byte { return m.sources[m.offset(t):][:m.sourceSize] }

func (m *memory) target(t ticket) []byte { return m.targets[m.offset(t):][:m.targetSize] }

func (m *memory) remote(t ticket) mr.Remote {
	return mr.Remote{Addr: m.peer.Addr + uint64(m.offset(t)), Len: uint64(m.sourceSize), Key: m.peer.Key}
}
