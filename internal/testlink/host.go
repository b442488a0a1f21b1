// Package testlink joins real links in memory, so that a test of a protocol decides
// when each byte arrives and when time passes.
package testlink

import (
	"math/rand/v2"
	"testing"

	"github.com/ringfab/ringfab/internal/cq"
	"github.com/ringfab/ringfab/internal/life"
	"github.com/ringfab/ringfab/internal/wire"
	"github.com/ringfab/ringfab/internal/xfer"
	"github.com/ringfab/ringfab/mr"
	"github.com/ringfab/ringfab/msg"
	"github.com/ringfab/ringfab/op"
	"github.com/ringfab/ringfab/rma"
)

const depth = 1 << 12

// Roomy are limits that a test does not reach by accident.
var Roomy = xfer.RecvLimits{MaxHeld: 64 << 20, MaxStock: 16 << 20}

// Ringfab returns the terms between two ringfab ends that grant each other the same.
func Ringfab(window int, announcements uint32) xfer.Terms {
	grant := xfer.Grant{Window: window, Announcements: announcements}
	features := wire.FeatureExtended | wire.FeatureTagged | wire.FeatureAtomics | wire.FeatureLanes | wire.FeatureFiles | wire.FeatureVectors
	return xfer.Terms{Features: features, Ours: grant, Theirs: grant}
}

// Stock returns the terms on which each end takes the other for libfabric.
func Stock() xfer.Terms {
	return xfer.Terms{Features: wire.FeatureTagged, Ours: xfer.Grant{Window: life.MinWindow}}
}

// Host is a domain with one endpoint and one CQ.
type Host struct {
	Peer    op.Peer // what the others call it
	Pool    xfer.Pool
	Clock   Clock
	Stats   cq.Stats
	Queue   xfer.RecvQueue
	Regions xfer.Regions
	Memory  xfer.Memory
	Device  Device

	t     testing.TB
	cq    cq.CQ
	quota cq.Quota
}

// NewHost returns a host whose receive queue is audited when the test ends.
func NewHost(t testing.TB, limits xfer.RecvLimits) *Host {
	h := &Host{t: t, Peer: life.NewPeer(0), Regions: mr.NewTable()}
	h.Stats.Totals, h.cq.Size = new(cq.Totals), depth
	h.quota = cq.Quota{CQ: &h.cq, Depth: depth, Total: new(int)}
	h.Queue, h.Memory = msg.NewQueues(&h.Pool).New(&h.quota, limits), rma.NewMemory(h.Regions)
	h.Memory.Disk().Attach(&h.Device, &h.Pool.Bytes)
	t.Cleanup(func() {
		if err := h.Queue.Audit(); err != nil {
			t.Error(err)
		}
	})
	return h
}

// Op returns an operation that is admitted, and ready to be posted.
func (h *Host) Op(role xfer.Role, id uint64, bufs ...[]byte) *xfer.Op {
	h.t.Helper()
	o := h.Pool.Get(role)
	o.ID = id
	for _, p := range bufs {
		o.Bufs.Add(p)
		o.Len += len(p)
	}
	h.Admit(o)
	return o
}

// Admit is the last step of Op.
func (h *Host) Admit(o *xfer.Op) {
	h.t.Helper()
	if err := o.Admit(&h.quota, &h.Stats); err != nil {
		h.t.Fatal(err)
	}
}

// Completions reads all that there are, and fails the test unless that is so many.
func (h *Host) Completions(want int) []op.Completion {
	h.t.Helper()
	all := make([]op.Completion, h.cq.Len())
	if h.cq.Read(all); len(all) != want {
		h.t.Fatalf("%d completions, want %d: %+v", len(all), want, all)
	}
	return all
}

// Pattern returns n bytes that differ with the seed and do not repeat.
func Pattern(seed byte, n int) []byte {
	p := make([]byte, n)
	_, _ = rand.NewChaCha8([32]byte{seed}).Read(p) // it cannot fail
	return p
}
