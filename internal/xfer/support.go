package xfer

import (
	"fmt"

	"github.com/ringfab/ringfab/internal/wire"
	"github.com/ringfab/ringfab/op"
)

// This file refuses the operations that a peer has no frames for.

var lacks = []struct {
	feature wire.Features
	err     error
}{
	{wire.FeatureTagged, unsupported("lacks the capability \"tagged\"")},
	{wire.FeatureAtomics, unsupported("lacks the capability \"atomics\"")},
	{wire.FeatureVectors, unsupported("has no atomics on vectors, and no Multiply")},
	{wire.FeatureFiles, unsupported("has no file regions, and so no durable writes")},
	{wire.FeatureExtended, unsupported("speaks as libfabric does, and cannot say when a message has matched")},
}

func unsupported(why string) error { return fmt.Errorf("%w: this peer %s", op.ErrUnsupported, why) }

// needs returns the features that o takes.
func (o *Op) needs() (features wire.Features) {
	if o.Tagged {
		features |= wire.FeatureTagged
	}
	if o.AwaitsMatch {
		features |= wire.FeatureExtended
	}
	if o.Durable {
		features |= wire.FeatureFiles
	}
	if o.AtomicOp != 0 {
		features |= wire.FeatureAtomics
	}
	if o.Element != 0 || o.AtomicOp == wire.Multiply {
		features |= wire.FeatureVectors
	}
	return features
}

// Supports reports whether an open link can carry o. If not, WhyNot says why.
func (l *Link) Supports(o *Op) bool { return o.needs()&^l.Features == 0 }

// WhyNot follows Supports.
func (l *Link) WhyNot(o *Op) error {
	for _, lack := range lacks {
		if o.needs()&^l.Features&lack.feature != 0 {
			return lack.err
		}
	}
	return nil
}
